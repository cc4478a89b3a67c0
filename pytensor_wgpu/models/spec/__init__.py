"""A model as data: the JSON spec, and the registry of layers that it may name."""
