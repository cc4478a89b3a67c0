"""`torch.save`, which unlike `pw.save` writes PyTorch's own format, and `torch.serialization`."""

from __future__ import annotations

from typing import BinaryIO, NoReturn

import numpy as np

from ...core import Tensor
from ...core.objects import as_instance
from ...core.ops.creation import tensor
from ...errors import ArgumentError
from ...files.arrays import tensor_from_file
from ...files.atomic import StrPath
from ...ir.dtypes import DType
from ...serialization import add_safe_globals, clear_safe_globals, get_safe_globals, load, safe_globals
from ...serialization.loading import is_torch_file, opened
from ...serialization.storages import ARRAY_TYPES
from ...serialization.torch_writer import save

__all__ = [
    "save", "load", "add_safe_globals", "clear_safe_globals", "get_safe_globals", "safe_globals",
    "get_unsafe_globals_in_checkpoint", "DEFAULT_PROTOCOL", "SourceChangeWarning",
]  # fmt: skip

DEFAULT_PROTOCOL = 2


class SourceChangeWarning(Warning):
    """Programs filter it out. It is never given, since whole modules are not loaded."""


class _FileBytes(Tensor):
    """Unlike other tensors, it can be viewed as a wider dtype, since nothing else sees its memory."""

    def view(self, dtype: DType) -> Tensor:  # type: ignore[override]
        return tensor_from_file(self.numpy().view(ARRAY_TYPES[dtype.name]), "cpu")


class UntypedStorage:
    """Only as much as `safetensors.safe_open` uses, to slice a file's bytes."""

    _bytes: np.ndarray

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise ArgumentError("UntypedStorage: pytensor-wgpu has no storages apart from tensors; use a tensor")

    @classmethod
    def from_file(cls, filename: StrPath, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        if shared:
            raise ArgumentError("from_file: a tensor never shares memory with a file")
        storage = object.__new__(cls)
        storage._bytes = np.memmap(filename, np.uint8, "r", shape=nbytes)
        return storage

    def data_ptr(self) -> NoReturn:
        raise ArgumentError("safe_open: tensors here have no address. Leave `device` out, or use load_file")

    def untyped(self) -> UntypedStorage:
        return self

    def __getitem__(self, part: slice) -> Tensor:
        return as_instance(_FileBytes, tensor(self._bytes[part], device="cpu"))


def get_unsafe_globals_in_checkpoint(f: StrPath | BinaryIO) -> list[str]:
    """The names in the file `f` for which `load` would refuse it."""
    from ...serialization.torch_reader import unlisted_names

    with opened("get_unsafe_globals_in_checkpoint", f) as (file, name):
        if not is_torch_file(file):
            raise ArgumentError(f"{name} is not a file of torch.save")
        return unlisted_names(file, name)
