"""Between tensors and the arrays of a file, with the dtype kept."""

from __future__ import annotations

import numpy as np

from ..core import Tensor
from ..core.devices import backend_for
from ..core.ops.creation import tensor
from ..ir.dtypes import bfloat16, complex128, float64, to_stored
from .safetensors import BFLOAT16, widened


def array_for_file(thing: Tensor | np.ndarray) -> np.ndarray:
    if isinstance(thing, Tensor) and thing.dtype is bfloat16:
        return to_stored(thing.numpy(), bfloat16).view(BFLOAT16)
    return np.asarray(thing)


def tensor_from_file(array: np.ndarray, device: str | None = None) -> Tensor:
    """float64 becomes float32 on a device that has none, so that any file can be loaded there."""
    if array.dtype == BFLOAT16:
        return tensor(widened(array), dtype=bfloat16, device=device)
    if array.dtype.kind == "c" and array.itemsize == 16 and backend_for(device).has_float64:
        return tensor(array, dtype=complex128, device=device)
    is_double = array.dtype.kind == "f" and array.itemsize == 8 and backend_for(device).has_float64
    return tensor(array, dtype=float64 if is_double else None, device=device)
