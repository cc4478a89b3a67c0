"""Older spellings of the default dtype and of autocast."""

from __future__ import annotations

from ...core.conversions import TypedTensorClass, dtype_named
from ...core.modes import get_autocast_dtype, is_autocast_enabled
from ...ir.dtypes import DType, set_default_dtype

__all__ = [
    "get_autocast_cpu_dtype", "get_autocast_gpu_dtype", "is_autocast_cpu_enabled", "set_default_tensor_type",
]  # fmt: skip


def set_default_tensor_type(t: TypedTensorClass | str) -> None:
    """`set_default_dtype`, for a class `t` such as `DoubleTensor` or its name. The device stays as it is."""
    set_default_dtype(dtype_named("set_default_tensor_type", t))


def get_autocast_cpu_dtype() -> DType:
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> DType:
    return get_autocast_dtype("cuda")


def is_autocast_cpu_enabled() -> bool:
    return is_autocast_enabled("cpu")
