"""Files that survive a crash and run no code when they are read: safetensors and JSON."""

from .state import load, save

__all__ = ["load", "save"]
