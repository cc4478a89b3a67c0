"""Checks and times a device: `pytensor-wgpu bench`, and the site's benchmark page."""

from .suite import tune
from .summary import report

__all__ = ["report", "tune"]
