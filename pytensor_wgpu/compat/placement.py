"""Where a PyTorch program's tensors go.

PyTorch makes a tensor on the CPU unless told otherwise, and we make it on the best device. So two tensors
that PyTorch has in one place may be apart here, and an op on both must move one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.base import Backend
from ..backends.cpu.backend import CpuBackend
from ..backends.scope import PROCESS_SCOPE
from ..backends.select import CPU, PLACEMENT
from ..core.devices import Device, backend_for
from ..core.recording import active_recording
from ..core.tensor import Tensor
from ..ir.dtypes import float32, float64
from .numpy_sharing import is_linked, is_own_call, linked_copy, stands_for_float64

# Holds the float64 tensors for which a program names no device, since WebGPU has no float64. Programs compute
# tables that way, and then convert them.
FLOAT64_HOST = CpuBackend()
_CONVERSIONS = ("to", "cpu", "type", "type_as", "float", "half", "bfloat16", "long", "int", "bool")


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


def _as_in_pytorch(conversion: Callable[..., Any]) -> Callable[..., Any]:
    """A conversion that does nothing here may make a copy in PyTorch, and the other way round."""
    is_move = conversion.__name__ in ("to", "cpu")

    @functools.wraps(conversion)
    def convert(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if (args or kwargs) and not self.is_cuda:
            args = tuple(float64 if each is float else each for each in args)
            kwargs = {name: float64 if each is float else each for name, each in kwargs.items()}
        result = conversion(self, *args, **kwargs)
        if result is self:
            if is_linked(self) and _leaves_array(self, conversion.__name__, [*args, *kwargs.values()]):
                return self.clone()
        elif self.dtype is float64:
            is_converted = isinstance(result, Tensor) and result.dtype is not float64
            if is_converted and result._storage.backend is FLOAT64_HOST and "device" not in kwargs:
                return result.to(Device(backend_for(None)))
        elif is_move and _stays_in_pytorch(self, result) and not kwargs.get("copy") and not is_own_call():
            if not result.requires_grad:
                return linked_copy(self, result)
            # `randn(3, requires_grad=True).to("cpu")` must stay a leaf, and a parameter must stay one.
            if conversion.__name__ == "to" and self._requires_grad and self._grad is None:
                self._storage, self._layout, self._static_grad = result._storage, result._layout, None
                return self
        return result

    return convert


def _leaves_array(tensor: Tensor, conversion: str, targets: Sequence[Any]) -> bool:
    """Whether PyTorch would copy a tensor that shares an array's memory: to a GPU, or out of float64."""
    if PLACEMENT.has_named_gpu and any(
        isinstance(each, str | Tensor) or type(each) is int for each in targets
    ):
        return True
    return stands_for_float64(tensor) and (conversion != "to" or any(each is float32 for each in targets))


def _stays_in_pytorch(tensor: Tensor, result: Tensor) -> bool:
    """Whether this move to the CPU is of a tensor that PyTorch has there already, and so returns as it is."""
    if PLACEMENT.has_named_gpu or active_recording() or tensor._pairs is not None:
        return False
    return tensor.is_cuda and result._storage.backend is CPU and result.dtype is tensor.dtype


def _stay_on_numpy() -> None:
    """A forked process cannot use its parent's GPU, but can compute with the tensors that it is sent."""
    if PROCESS_SCOPE.backend is not None and PROCESS_SCOPE.backend is not CPU:
        PROCESS_SCOPE.backend = CPU
        PROCESS_SCOPE.pending = {}


def install() -> None:
    PLACEMENT.choose = _choose
    for name in _CONVERSIONS:
        setattr(Tensor, name, _as_in_pytorch(getattr(Tensor, name)))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_stay_on_numpy)
