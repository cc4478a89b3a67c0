"""Checks and times a device: `pytensor-wgpu bench`, and the site's benchmark page."""

from .suite import report, tune

__all__ = ["report", "tune"]
