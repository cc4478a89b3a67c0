"""Files that survive a crash and run no code when they are read: safetensors and JSON."""

from .state import save

__all__ = ["save"]
