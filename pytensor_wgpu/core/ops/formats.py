"""Memory formats: the order in which a tensor's dimensions lie in its storage."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

from ...errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from ..tensor import Tensor


class _Named(Enum):
    def __repr__(self) -> str:
        return f"pw.{self.name}"

    __str__ = __repr__


class MemoryFormat(_Named):
    """An order of dimensions in memory. It changes strides, never values."""

    contiguous_format = "contiguous"
    preserve_format = "preserve"
    channels_last = "channels last"
    channels_last_3d = "channels last, for volumes"


class StorageLayout(_Named):
    """How elements are stored. Every tensor here is `strided`; none is sparse."""

    strided = "strided"


contiguous_format, preserve_format, channels_last, channels_last_3d = MemoryFormat
strided = StorageLayout.strided

_RANKS = {channels_last: 4, channels_last_3d: 5}


def _expect_format(op: str, memory_format: object) -> None:
    if not isinstance(memory_format, MemoryFormat):
        raise DTypeError(f"{op}: memory_format must be one like pw.contiguous_format, got {memory_format!r}")


def is_in_format(input: Tensor, memory_format: MemoryFormat) -> bool:
    _expect_format("is_contiguous", memory_format)
    if memory_format not in _RANKS:
        return input.is_contiguous() if input._pairs is not None else input._layout.is_contiguous
    return input.ndim == _RANKS[memory_format] and input._layout.moved_last(1).is_contiguous


def in_format(op: str, input: Tensor, memory_format: MemoryFormat | None) -> Tensor:
    """`input` itself if it lies in this order already, or else a copy that does."""
    if memory_format is None or memory_format is preserve_format:
        return input
    _expect_format(op, memory_format)
    if is_in_format(input, memory_format):
        return input
    if memory_format is contiguous_format:
        return input.clone()
    if input.ndim != (rank := _RANKS[memory_format]):
        raise ShapeError(f"{op}: {memory_format} needs {rank} dimensions, got shape {input.shape}")
    out = input.movedim(1, -1).clone().movedim(-1, 1)
    out._base = None  # nothing else holds the copy
    return out
