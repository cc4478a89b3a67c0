"""The right column: scores, what the model makes of its task, curves and earlier runs."""

from .panel import ResultsPanel

__all__ = ["ResultsPanel"]
