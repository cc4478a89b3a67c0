"""Element types."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..errors import DTypeError

INT_MIN, INT_MAX = -(2**31), 2**31 - 1


class DType:
    """An element type. There is one instance of each, so compare with `is` or `==`."""

    def __init__(self, name: str, rank: int) -> None:
        self.name = name
        self.rank = rank  # of two dtypes, an op computes in the one of higher rank
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.is_floating_point = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"

    def __repr__(self) -> str:
        return f"pw.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "bool_" if self.name == "bool" else self.name


bool_ = DType("bool", 0)
uint8 = DType("uint8", 1)
int32 = DType("int32", 2)
int64 = DType("int64", 3)  # WebGPU holds it in 32 bits, and raises where a result needs more
float16 = DType("float16", 4)  # a way to store: ops compute in float32, and round their results
float32 = DType("float32", 5)
float64 = DType("float64", 6)  # NumPy backend only, for gradcheck


def summed_as(dtype: DType) -> DType:
    return float32 if dtype is float16 else dtype


def overflow_message(op: str, what: str = "an int64 result") -> str:
    return (
        f"{op}: {what} does not fit the 32 bits in which WebGPU holds integers; "
        "use .float(), or compute it on the device 'cpu'"
    )


class FloatInfo(NamedTuple):
    min: float
    max: float
    eps: float
    tiny: float


def finfo(dtype: DType = float32) -> FloatInfo:
    """The range and precision of a floating point type."""
    if not getattr(dtype, "is_floating_point", False):
        raise DTypeError(f"finfo: expected a floating point dtype, got {dtype!r}")
    info = np.finfo(dtype.numpy)
    return FloatInfo(float(info.min), float(info.max), float(info.eps), float(info.tiny))
