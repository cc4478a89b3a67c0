"""The functions that make tensors, with PyTorch's rules for float64 and for sharing memory."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends.select import CPU
from ...core.devices import backend_for
from ...core.ops import creation
from ...core.recording import active_recording
from ...core.tensor import Tensor
from ...ir.dtypes import ALL_DTYPES, DType, bfloat16, complex128, float64
from ...utils.data.workers import get_worker_info
from ..numpy_sharing import link, on_memory_of
from ..placement import float64_device
from ..tracebacks import warn

_SIZED = ("zeros", "ones", "empty", "full", "arange", "linspace", "logspace", "eye", "rand", "randn")
__all__ = ["tensor", "as_tensor", "from_numpy", *_SIZED]

_EXACT = 2**24  # float32 has every whole number up to this
_BY_NUMPY = {each.numpy: each for each in ALL_DTYPES if each is not bfloat16 and not each.is_complex}
_library = importlib.import_module(__name__.partition(".")[0])


def _wide_dtype(data: Any) -> DType | None:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    name = data.dtype.name if isinstance(data, np.ndarray | np.generic) else ""
    return {"float64": float64, "complex128": complex128}.get(name)


def _needs_float64(array: np.ndarray) -> bool:
    """As times and serial numbers do."""
    if array.dtype != np.float64 or not array.size or -_EXACT <= array.min() <= array.max() <= _EXACT:
        return False
    large = array[(np.abs(array) > _EXACT) & (np.abs(array) < 2**53)]
    return bool((np.abs(large.astype(np.float32) - large) >= 1).any())


def _placed(data: Any, dtype: Any, device: str | None) -> dict[str, Any]:
    """An array's float64 is rarely meant, so on WebGPU it becomes float32. One that is named stays."""
    dtype = float64 if dtype is float else dtype
    if dtype in (float64, complex128) and device is None and not isinstance(data, Tensor):
        device = float64_device()
    elif dtype is None and (wide := _wide_dtype(data)) and backend_for(device).name == "cpu":
        dtype = wide
    elif dtype is None and isinstance(data, np.ndarray) and _needs_float64(data):
        warn(
            "WebGPU has no float64, and float32 rounds this array's large numbers by 1 or more. If that "
            "matters, scale them in NumPy first, or use `pytensor-wgpu run --device cpu`."
        )
    return {"dtype": dtype, "device": device}


def tensor(data: Any, *, dtype: DType | None = None, device: str | None = None, **options: Any) -> Tensor:
    return _library.tensor(data, **_placed(data, dtype, device), **options)


def as_tensor(data: Any, dtype: DType | None = None, device: str | None = None) -> Tensor:
    placed = _placed(data, dtype, device)
    # A loader's worker stands for a process, whose writes would not reach the data set's own arrays.
    if not isinstance(data, np.ndarray) or active_recording() or get_worker_info():
        return creation.as_tensor(data, **placed)
    own = _BY_NUMPY.get(data.dtype)
    if own is None or dtype not in (None, own) or (device is not None and backend_for(device).name != "cpu"):
        return creation.as_tensor(data, **placed)  # PyTorch copies too
    if backend_for(placed["device"]) is CPU and (shared := on_memory_of(data, own)) is not None:
        return shared
    made = creation.as_tensor(data, **placed)
    if made.is_cuda:
        link(made, data)
    return made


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
