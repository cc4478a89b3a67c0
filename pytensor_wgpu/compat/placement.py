"""Where a PyTorch program's tensors go.

PyTorch makes a tensor on the CPU unless told otherwise, and we make it on the best device. So two tensors
that PyTorch has in one place may be apart here, and an op on both must move one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.base import Backend
from ..backends.cpu.backend import CpuBackend
from ..backends.select import CPU, PLACEMENT
from ..core.devices import Device, backend_for
from ..core.tensor import Tensor
from ..ir.dtypes import float64

# Holds the float64 tensors for which a program names no device, since WebGPU has no float64. Programs compute
# tables that way, and then convert them.
FLOAT64_HOST = CpuBackend()
_CONVERSIONS = ("to", "type", "type_as", "float", "half", "bfloat16", "long", "int", "bool")


def _choose(tensors: Sequence[Tensor]) -> Backend:
    """A tensor is on "cpu" only if the program put it there, and then PyTorch would compute there too.

    The exception is one of shape (), which PyTorch mixes with tensors on a GPU.
    """

    def rank(tensor: Tensor) -> tuple[bool, ...]:
        backend = tensor._storage.backend
        is_single = not any(tensor._layout.strides) and tensor._storage.data.size == 1
        is_on_cpu = backend is CPU and not is_single
        return tensor.is_meta, tensor.dtype is float64, not is_single, is_on_cpu, tensor.is_cuda

    return max(tensors, key=rank)._storage.backend


def float64_device() -> Device:
    """For a float64 tensor whose device the program leaves open."""
    backend = backend_for(None)
    return Device(FLOAT64_HOST if backend.name == "webgpu" else backend)


def _returning_to_default(conversion: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(conversion)
    def convert(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = conversion(self, *args, **kwargs)
        is_converted = self.dtype is float64 and isinstance(result, Tensor) and result.dtype is not float64
        if is_converted and result._storage.backend is FLOAT64_HOST and "device" not in kwargs:
            return result.to(Device(backend_for(None)))
        return result

    return convert


def install() -> None:
    PLACEMENT.choose = _choose
    for name in _CONVERSIONS:
        if hasattr(Tensor, name):
            setattr(Tensor, name, _returning_to_default(getattr(Tensor, name)))
