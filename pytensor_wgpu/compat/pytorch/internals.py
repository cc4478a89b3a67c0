"""Questions that packages put to PyTorch's private modules, and that have a plain answer here."""

from __future__ import annotations

import importlib
from contextlib import nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

from ... import amp
from ...core import Tensor
from ...core.devices import Device, get_default_device
from ...core.modes import Mode
from ...ir.dtypes import DType, bfloat16
from ..missing import UnsupportedError, message, unsupported

FakeTensor = unsupported("torch._subclasses.fake_tensor.FakeTensor")
unset_fake_temporarily = DisableTorchFunctionSubclass = nullcontext


def is_fake(*args: Any) -> bool:
    """No tensor is fake or wrapped in another, and no process is a fork with a GPU in use."""
    return False


is_traceable_wrapper_subclass = is_functorch_wrapped_tensor = is_batchedtensor = is_fake
_cuda_isInBadFork = _profiler_enabled = is_fake


def _parse_to(
    *targets: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False, **options: Any
) -> tuple[Device | None, DType | None, bool, Any]:
    """The device, dtype, `non_blocking` and memory format that the arguments of `to` name."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, bool):
            non_blocking = target
        elif isinstance(target, str | int):
            device = target
        elif target is not None:
            dtype = target
    return None if device is None else Device(device), dtype, non_blocking, options.get("memory_format")


def _get_accelerator() -> Device:
    return get_default_device()


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def _element_size(dtype: DType) -> int:
    return dtype.itemsize


def get_device_module(device: str | None = None) -> ModuleType:
    return importlib.import_module(f"torch.{Device(device or get_default_device()).type}")


def show() -> str:
    """Packages search this text for build options."""
    return "pytensor-wgpu, on NumPy and WebGPU: USE_CUDA=OFF, USE_CUDNN=OFF, USE_MKL=OFF, USE_MKLDNN=OFF"


class FlopCounterMode:
    """Trainers make one that they may never enter. Until then it has counted nothing, and entering raises."""

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def get_total_flops(self) -> int:
        return 0

    def get_flop_counts(self) -> dict[str, Any]:
        return {}

    def __enter__(self, *exception: object) -> NoReturn:
        raise UnsupportedError(message("torch.utils.flop_counter"))

    __exit__ = __enter__


# torch.cpu


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def synchronize(device: Any = None) -> None:
    """NumPy runs each op at its call."""


def autocast(enabled: bool = True, dtype: DType = bfloat16, cache_enabled: bool = True) -> Mode:
    return amp.autocast("cpu", dtype, enabled)


# How a tensor would lie on several devices. Packages keep tables of these, which one process never consults.


class Placement:
    pass


@dataclass(frozen=True)
class Replicate(Placement):
    pass


@dataclass(frozen=True)
class Shard(Placement):
    dim: int


@dataclass(frozen=True)
class Partial(Placement):
    reduce_op: str = "sum"
