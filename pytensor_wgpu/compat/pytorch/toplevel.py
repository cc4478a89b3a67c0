"""Names directly under `torch`."""

__all__ = ["__version__"]

__version__ = "2.9.0"
