"""`torch.save`, which unlike `pw.save` writes PyTorch's own format, and `torch.serialization`."""

from __future__ import annotations

from typing import BinaryIO

from ...errors import ArgumentError
from ...files.atomic import StrPath
from ...serialization import add_safe_globals, clear_safe_globals, get_safe_globals, load, safe_globals
from ...serialization.loading import is_torch_file, opened
from ...serialization.torch_writer import save

__all__ = [
    "save", "load", "add_safe_globals", "clear_safe_globals", "get_safe_globals", "safe_globals",
    "get_unsafe_globals_in_checkpoint", "DEFAULT_PROTOCOL", "SourceChangeWarning",
]  # fmt: skip

DEFAULT_PROTOCOL = 2


class SourceChangeWarning(Warning):
    """Programs filter it out. It is never given, since whole modules are not loaded."""


def get_unsafe_globals_in_checkpoint(f: StrPath | BinaryIO) -> list[str]:
    """The names in the file `f` for which `load` would refuse it."""
    from ...serialization.torch_reader import unlisted_names

    with opened("get_unsafe_globals_in_checkpoint", f) as (file, name):
        if not is_torch_file(file):
            raise ArgumentError(f"{name} is not a file of torch.save")
        return unlisted_names(file, name)
