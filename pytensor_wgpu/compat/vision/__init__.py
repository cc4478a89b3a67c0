"""The part of torchvision that tutorials use. `compat.layout` gives it its names."""

__all__ = ["__version__"]

__version__ = "0.24.0"
