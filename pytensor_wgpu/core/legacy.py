"""Names that ordinary PyTorch programs use, and that new code has no need of."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, ClassVar

from ..ir.dtypes import DType, float32, int32
from .ops.creation import tensor, zeros


class _TypedTensor:
    _dtype: ClassVar[DType]

    def __new__(cls, *data: Any) -> Any:
        if all(isinstance(each, int) for each in data):
            return zeros(data or 0, dtype=cls._dtype)
        return tensor(data[0] if len(data) == 1 else data, dtype=cls._dtype)


class FloatTensor(_TypedTensor):
    """A float32 tensor of the given data, or of zeros in the given sizes."""

    _dtype = float32


class LongTensor(_TypedTensor):
    """An int32 tensor of the given data, or of zeros in the given sizes."""

    _dtype = int32


# As in a PyTorch built without CUDA: it is not available, and seeding it does nothing.
cuda = SimpleNamespace(
    is_available=lambda: False,
    device_count=lambda: 0,
    empty_cache=lambda: None,
    manual_seed=lambda seed: None,
    manual_seed_all=lambda seed: None,
)
