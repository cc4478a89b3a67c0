"""Layers that pad their input. A negative amount crops it."""

from __future__ import annotations

from typing import ClassVar

from .. import functional as F
from ..core import Tensor
from ..functional.convolution import PerDim, per_dim
from .module import Module

__all__ = [
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
    "ReplicationPad3d", "CircularPad1d", "CircularPad2d", "CircularPad3d",
]  # fmt: skip


class _Pad(Module):
    _repr_fields = "padding"
    _spatial_dims: ClassVar[int]
    _pad_mode: ClassVar[str] = "constant"
    value: float = 0.0

    def __init__(self, padding: PerDim) -> None:
        super().__init__()
        # As in PyTorch, a list may have the amounts of more or fewer dimensions.
        count = (
            len(padding) if isinstance(padding, tuple | list) and len(padding) > 1 else 2 * self._spatial_dims
        )
        self.padding = per_dim(type(self).__name__, "padding", padding, count, minimum=None)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._pad_mode, self.value)


class _ConstantPad(_Pad):
    _repr_fields = "padding= value="

    def __init__(self, padding: PerDim, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Adds zeros to a signal: one amount for both ends, or `(before, after)`."""

    _spatial_dims = 1


class ZeroPad2d(_Pad):
    """Adds zeros around an image: one amount for all sides, or `(left, right, top, bottom)`."""

    _spatial_dims = 2


class ZeroPad3d(_Pad):
    """Adds zeros around a volume: one amount for all sides, or a pair each for W, H and D."""

    _spatial_dims = 3


class ConstantPad1d(_ConstantPad):
    """Adds `value` around a signal: one amount for both ends, or `(before, after)`."""

    _spatial_dims = 1


class ConstantPad2d(_ConstantPad):
    """Adds `value` around an image: one amount for all sides, or `(left, right, top, bottom)`."""

    _spatial_dims = 2


class ConstantPad3d(_ConstantPad):
    """Adds `value` around a volume: one amount for all sides, or a pair each for W, H and D."""

    _spatial_dims = 3


class ReflectionPad1d(_Pad):
    """Mirrors a signal past its edges: one amount for both ends, or `(before, after)`."""

    _spatial_dims, _pad_mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Mirrors an image past its edges: one amount for all sides, or `(left, right, top, bottom)`."""

    _spatial_dims, _pad_mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Mirrors a volume past its edges: one amount for all sides, or a pair each for W, H and D."""

    _spatial_dims, _pad_mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Repeats the edges of a signal: one amount for both ends, or `(before, after)`."""

    _spatial_dims, _pad_mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Repeats the edges of an image: one amount for all sides, or `(left, right, top, bottom)`."""

    _spatial_dims, _pad_mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Repeats the edges of a volume: one amount for all sides, or a pair each for W, H and D."""

    _spatial_dims, _pad_mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Wraps a signal round: one amount for both ends, or `(before, after)`."""

    _spatial_dims, _pad_mode = 1, "circular"


class CircularPad2d(_Pad):
    """Wraps an image round: one amount for all sides, or `(left, right, top, bottom)`."""

    _spatial_dims, _pad_mode = 2, "circular"


class CircularPad3d(_Pad):
    """Wraps a volume round: one amount for all sides, or a pair each for W, H and D."""

    _spatial_dims, _pad_mode = 3, "circular"
