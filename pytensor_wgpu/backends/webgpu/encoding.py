"""How the elements of each dtype lie in a buffer's 32-bit words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import INT_MAX, INT_MIN, DType, bool_, int64, overflow_message, uint8
from ...ir.layout import Shape
from .target import WORD
from .tasks import WGSL_TYPES


def expect_storable(dtype: DType) -> None:
    if dtype not in WGSL_TYPES:
        raise DTypeError(f"WebGPU has no {dtype}; use float32, or the device 'cpu'")


def _stored_as(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.int32) if dtype in (bool_, uint8, int64) else dtype.numpy


def to_words(array: np.ndarray, dtype: DType) -> np.ndarray:
    if dtype is int64 and array.size:
        for extreme in (array.min().item(), array.max().item()):
            if not INT_MIN <= extreme <= INT_MAX:
                raise ArgumentError(overflow_message("tensor", str(extreme)))
    elements = np.ascontiguousarray(np.asarray(array, dtype.numpy), _stored_as(dtype)).reshape(-1)
    if elements.nbytes % WORD:
        elements = np.pad(elements, (0, 1))
    return elements.view(np.uint32)


def from_words(data: bytearray, shape: Shape, dtype: DType) -> np.ndarray:
    words = np.frombuffer(data, _stored_as(dtype), math.prod(shape))
    return words.astype(dtype.numpy, copy=False).reshape(shape)
