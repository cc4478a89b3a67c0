"""The left column: choosing, drawing or uploading data, and how it was read."""

from .opening import OpenDialog, take_files
from .panel import DataPanel

__all__ = ["DataPanel", "OpenDialog", "take_files"]
