"""`pw.load`, and the files of `torch.save`.

Only a user's own program comes here. Runs, uploads and pretrained models are read by `files.safetensors`,
and the import check keeps it so.
"""

from .loading import load
from .trusted_classes import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = ["load", "add_safe_globals", "clear_safe_globals", "get_safe_globals", "safe_globals"]
