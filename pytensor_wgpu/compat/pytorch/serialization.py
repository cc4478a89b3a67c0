"""`torch.save`, which unlike `pw.save` writes PyTorch's own format, and `torch.serialization`."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np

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


class UntypedStorage:
    """Only as much as `safetensors.safe_open` uses, to slice a file's bytes."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise ArgumentError("UntypedStorage: pytensor-wgpu has no storages apart from tensors; use a tensor")

    @staticmethod
    def from_file(filename: StrPath, shared: bool = False, nbytes: int = 0) -> np.ndarray:
        if shared:
            raise ArgumentError("from_file: a tensor never shares memory with a file")
        return np.memmap(filename, np.uint8, "r", shape=nbytes)


def get_unsafe_globals_in_checkpoint(f: StrPath | BinaryIO) -> list[str]:
    """The names in the file `f` for which `load` would refuse it."""
    from ...serialization.torch_reader import unlisted_names

    with opened("get_unsafe_globals_in_checkpoint", f) as (file, name):
        if not is_torch_file(file):
            raise ArgumentError(f"{name} is not a file of torch.save")
        return unlisted_names(file, name)
