"""`torch.distributed`, `torch.multiprocessing` and `torch.nn.parallel`, for one process and one device."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import cpu_count as cpu_count
from multiprocessing import current_process as current_process
from multiprocessing import get_start_method as get_start_method
from multiprocessing import set_start_method as set_start_method
from types import SimpleNamespace
from typing import Any

from ...core.modes import no_grad
from ...core.tensor import Tensor
from ...errors import ArgumentError
from ...nn import Module
from ..missing import UnsupportedError

__all__ = [
    "Backend", "ProcessGroup", "ReduceOp", "Work", "group", "is_available", "is_initialized",
    "is_nccl_available", "is_gloo_available", "is_mpi_available", "is_torchelastic_launched",
    "init_process_group", "destroy_process_group", "new_group", "get_rank", "get_world_size", "get_backend",
    "barrier", "all_reduce", "reduce", "broadcast", "broadcast_object_list", "all_gather", "gather",
    "all_gather_object", "all_gather_into_tensor", "reduce_scatter_tensor", "scatter", "all_to_all",
    "all_to_all_single",
]  # fmt: skip

ReduceOp = enum.Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX BAND BOR BXOR")
ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]
Backend = SimpleNamespace(GLOO="gloo", NCCL="nccl", MPI="mpi")
group = SimpleNamespace(WORLD=None)


class ProcessGroup:
    def __init__(self, backend: str) -> None:
        self.backend = backend

    def rank(self) -> int:
        return 0

    def size(self) -> int:
        return 1


class Work:
    """What a collective gives with `async_op`. It is done already."""

    def wait(self, timeout: Any = None) -> bool:
        return True

    is_completed = wait

    def get_future(self) -> Work:
        return self


def _expect_one(op: str, count: int) -> None:
    if count > 1:
        raise UnsupportedError(
            f"{op}: pytensor-wgpu runs one process on one device, and {count} were asked for. Start the "
            "script without torchrun, or with a world size of 1."
        )


def is_available() -> bool:
    return True


is_gloo_available = is_nccl_available = is_available


def is_mpi_available() -> bool:
    return False


is_torchelastic_launched = is_mpi_available


def is_initialized() -> bool:
    return group.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: Any = None,
    timeout: Any = None,
    world_size: int = -1,
    **others: Any,
) -> None:
    _expect_one("init_process_group", world_size if world_size > 0 else int(os.environ.get("WORLD_SIZE", 1)))
    if is_initialized():
        raise ArgumentError("init_process_group: the process group is initialised already")
    group.WORLD = ProcessGroup(backend or "gloo")


def _world() -> ProcessGroup:
    if group.WORLD is None:
        raise ArgumentError("there is no process group yet; call torch.distributed.init_process_group first")
    return group.WORLD


def destroy_process_group(subgroup: ProcessGroup | None = None) -> None:
    if subgroup in (None, _world()):
        group.WORLD = None


def new_group(ranks: Sequence[int] | None = None, *args: Any, **kwargs: Any) -> ProcessGroup:
    _expect_one("new_group", len(ranks or ()))
    return ProcessGroup(_world().backend)


def get_rank(group: ProcessGroup | None = None) -> int:
    return _world().rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    return _world().size()


def get_backend(group: ProcessGroup | None = None) -> str:
    return _world().backend


def barrier(*args: Any, async_op: bool = False, **kwargs: Any) -> Work | None:
    _world()
    return Work() if async_op else None


all_reduce = reduce = broadcast = broadcast_object_list = barrier  # one process's values are the result


def all_gather_into_tensor(output: Tensor, input: Tensor, *args: Any, **kwargs: Any) -> Work | None:
    with no_grad():
        output.copy_(input.reshape(output.shape))
    return barrier(**kwargs)


reduce_scatter_tensor = all_to_all_single = all_gather_into_tensor


def all_gather(tensor_list: list[Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Work | None:
    _expect_one("all_gather", len(tensor_list))
    return all_gather_into_tensor(tensor_list[0], tensor, **kwargs)


def gather(tensor: Tensor, gather_list: list[Tensor], *args: Any, **kwargs: Any) -> Work | None:
    return all_gather(gather_list, tensor, **kwargs)


def scatter(tensor: Tensor, scatter_list: list[Tensor], *args: Any, **kwargs: Any) -> Work | None:
    return all_gather([tensor], scatter_list[0], **kwargs)


def all_to_all(outputs: list[Tensor], inputs: list[Tensor], *args: Any, **kwargs: Any) -> Work | None:
    return all_gather(outputs, inputs[0], **kwargs)


def all_gather_object(object_list: list[Any], obj: Any, group: ProcessGroup | None = None) -> None:
    _world()
    object_list[0] = obj


# torch.multiprocessing


def spawn(fn: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = 1, **others: Any) -> None:
    _expect_one("spawn", nprocs)
    fn(0, *args)


def set_sharing_strategy(new_strategy: str) -> None:
    """Tensors are never shared between processes."""


# torch.nn.parallel


class DataParallel(Module):
    """Calls `module`. As in PyTorch, the keys of its `state_dict` start with "module."."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        _expect_one(type(self).__name__, len(device_ids or ()))
        self.module, self.device_ids, self.dim = module, list(device_ids or [0]), dim

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class DistributedDataParallel(Module):
    """Calls `module`. One process has no gradients to exchange, so the options for that change nothing."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, *args: Any, **options: Any
    ) -> None:
        super().__init__()
        _expect_one("DistributedDataParallel", len(device_ids or ()))
        self.module, self.device_ids, self.process_group = module, device_ids, _world()
        self.require_backward_grad_sync = True

    forward = DataParallel.forward

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        yield


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    module_kwargs: Any = None,
    **others: Any,
) -> Any:
    arguments = inputs if isinstance(inputs, tuple) else (inputs,)
    return DataParallel(module, device_ids)(*arguments, **module_kwargs or {})
