"""The left column: choosing, drawing or uploading data, and how it was read."""

from .panel import DataPanel

__all__ = ["DataPanel"]
