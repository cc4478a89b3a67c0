"""The part of torchvision that tutorials use. `compat.layout` gives it its names."""
