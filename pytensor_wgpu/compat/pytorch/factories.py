"""The functions that make tensors, with PyTorch's rules for float64."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.devices import backend_for
from ...core.ops import creation
from ...core.tensor import Tensor
from ...ir.dtypes import DType, complex128, float64
from ..placement import float64_device

_SIZED = ("zeros", "ones", "empty", "full", "arange", "linspace", "logspace", "eye", "rand", "randn")
__all__ = ["tensor", "as_tensor", "from_numpy", *_SIZED]

_library = importlib.import_module(__name__.partition(".")[0])


def _wide_dtype(data: Any) -> DType | None:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    name = data.dtype.name if isinstance(data, np.ndarray | np.generic) else ""
    return {"float64": float64, "complex128": complex128}.get(name)


def _placed(data: Any, dtype: Any, device: str | None) -> dict[str, Any]:
    """An array's float64 is rarely meant, so on WebGPU it becomes float32. One that is named stays."""
    dtype = float64 if dtype is float else dtype
    if dtype in (float64, complex128) and device is None and not isinstance(data, Tensor):
        device = float64_device()
    elif dtype is None and (wide := _wide_dtype(data)) and backend_for(device).name == "cpu":
        dtype = wide
    return {"dtype": dtype, "device": device}


def tensor(data: Any, *, dtype: DType | None = None, device: str | None = None, **options: Any) -> Tensor:
    return _library.tensor(data, **_placed(data, dtype, device), **options)


def as_tensor(data: Any, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return creation.as_tensor(data, **_placed(data, dtype, device))


def from_numpy(array: np.ndarray) -> Tensor:
    return as_tensor(array)


def _sized(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(factory)
    def make(*args: Any, **options: Any) -> Tensor:
        if options.get("dtype") is float:
            options["dtype"] = float64
        if options.get("dtype") in (float64, complex128) and options.get("device") is None:
            options["device"] = float64_device()
        return factory(*args, **options)

    return make


globals().update({name: _sized(getattr(_library, name, _library.zeros)) for name in _SIZED})
