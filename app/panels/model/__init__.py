"""The middle column: building the model, and seeing it."""

from .panel import ModelPanel

__all__ = ["ModelPanel"]
