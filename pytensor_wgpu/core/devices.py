"""Where tensors live: the choice of a device, each run's scope, and a weight's buffers or textures."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..backends.base import Backend, DeferringBackend, Shard, Stats, shares_submits
from ..backends.meta import META
from ..backends.scope import Scope, active_scope, current_scope
from ..backends.select import (
    CPU,
    PLACEMENT,
    PYTORCH_DEVICES,
    Limits,
    backend_named,
    default_backend,
    find_adapters,
    open_backend,
    with_kernels,
)
from ..errors import ArgumentError
from ..ir.dtypes import float32
from ..ir.quantization import packing_of
from .dispatch import expect_tensors, operand, owns_storage
from .modes import Mode, host_examples, setting
from .ops.checks import expect_choice
from .pending import flush
from .recording import outside_recording
from .storage import Storage

if TYPE_CHECKING:
    from .tensor import Tensor

# Inside `with Device("meta")`. The scope keeps its device, so that `cuda.is_available()` stays true.
_is_on_meta = ContextVar("is_on_meta", default=False)

STORAGES = ("auto", "buffer", "texture")


class _WebGpuType(str):
    """Passes the test `device.type == "cuda"`, by which PyTorch programs ask for a GPU."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and str(other) in ("webgpu", "cuda")

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Device(str):
    """Where a tensor lives. It equals "cpu" or "webgpu". The `name` "cuda", with `index` 0, is WebGPU too.

    On "meta", tensors have shapes and dtypes but no values.
    """

    def __new__(cls, name: str | Backend, index: int | None = None) -> Device:
        if index is not None and name not in ("cpu", "webgpu"):
            name = f"{name}:{index}"
        if PLACEMENT.choose and type(name) is str and name.partition(":")[0] in PYTORCH_DEVICES:
            # PyTorch's programs name devices that they never use, as in a default argument.
            is_cuda = name in ("cuda", "cuda:0")
            return super().__new__(cls, "webgpu" if is_cuda else name)
        backend = name if isinstance(name, Backend) else backend_for(name)
        device = super().__new__(cls, backend.name)
        device._backend = backend
        return device

    @cached_property
    def _backend(self) -> Backend:
        return backend_named("cuda" if self == "webgpu" else str(self))

    @property
    def type(self) -> str:
        name = str.__str__(self).partition(":")[0]
        return _WebGpuType("cuda" if PLACEMENT.choose else name) if name == "webgpu" else name

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """0 for WebGPU, as for PyTorch's first GPU, and None for NumPy."""
        return 0 if self == "webgpu" else None

    @property
    def adapter(self) -> str:
        """The adapter's own name, or "NumPy"."""
        return self._backend.adapter

    @property
    def kernels(self) -> str:
        """Which set of kernels it uses, such as "gpu/large-tiles". Empty for NumPy."""
        return self._backend.kernels

    @property
    def is_lost(self) -> bool:
        """Whether the GPU has been reset or removed, and its tensors with it."""
        return self._backend.is_lost

    def __deepcopy__(self, memo: Any) -> Device:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)

    def __enter__(self) -> Device:
        """In a `with` block, new tensors are made on this device."""
        vars(self).setdefault("_outer", []).append((current_scope().backend, _is_on_meta.get()))
        if self._backend is not META:
            current_scope().backend = self._backend
        _is_on_meta.set(self._backend is META)
        return self

    def __exit__(self, *exception: object) -> None:
        backend, was_on_meta = vars(self)["_outer"].pop()
        if self._backend is not META:
            current_scope().backend = backend
        _is_on_meta.set(was_on_meta)


def backend_for(device: str | None) -> Backend:
    if device is None:
        return CPU if host_examples.get() else META if _is_on_meta.get() else default_backend()
    return device._backend if isinstance(device, Device) else backend_named(device)


def cuda_device(device: str | int | None) -> Device:
    """The device that `.cuda(device)` means."""
    found = Device(device) if isinstance(device, str) else Device("cuda", device)
    if found != "webgpu":
        raise ArgumentError(f"expected a GPU, such as 'cuda' or 0, got the device {device!r}")
    return found


def _open(device: str, limits: Limits, adapter: str | None) -> Backend:
    if isinstance(device, Device) and limits is None and adapter is None:
        return device._backend
    name = str.__str__(device) if isinstance(device, Device) else str(device)  # as `torch`, it prints "cuda"
    return open_backend(name, limits=limits, adapter=adapter)


def set_device(
    device: str = "auto",
    *,
    limits: Limits = None,
    adapter: str | None = None,
    memory_budget: int | None = None,
) -> None:
    """Chooses where new tensors are made.

    Args:
        device: "webgpu" takes any adapter and never falls back. "cpu" is NumPy. "auto" takes a hardware
            adapter if there is one, and otherwise NumPy, which is faster than a software adapter.
        limits: "spec" for a browser's default limits, or a dict that changes some of those. By default,
            the adapter's own.
        adapter: part of an adapter's name, as `pytensor-wgpu devices` lists it.
        memory_budget: the bytes that tensors may take on a device. By default 8 GiB, or less on a small
            machine or a phone.
    """
    if memory_budget is not None and not (isinstance(memory_budget, int | float) and memory_budget > 0):
        raise ArgumentError(f"memory_budget must be a positive number of bytes, not {memory_budget!r}")
    scope = current_scope()
    scope.backend = _open(device, limits, adapter)
    if memory_budget is not None:
        scope.budget = int(memory_budget)


async def set_device_async(
    device: str = "auto",
    *,
    limits: Limits = None,
    adapter: str | None = None,
    memory_budget: int | None = None,
) -> None:
    """`set_device(device, limits=, adapter=, memory_budget=)` that also works in a browser."""
    if device != "cpu":
        await find_adapters()
    set_device(device, limits=limits, adapter=adapter, memory_budget=memory_budget)


def get_default_device() -> Device:
    """The device on which new tensors are made. `set_device` chooses it."""
    return Device(META if _is_on_meta.get() else default_backend())


def stats() -> Stats:
    """Counts for the default device: dispatches, submits, read-backs, and live and peak bytes.

    Pending ops run first, so that they count.
    """
    flush()
    return default_backend().stats()


def release_idle(device: str) -> None:
    """Gives back the memory that a device keeps for reuse."""
    if isinstance(backend := backend_for(device), DeferringBackend):
        backend.release_idle()


def new_scope(
    device: str | None = None, *, adapter: str | None = None, budget: int | None = None, kernels: str = ""
) -> Scope:
    """A scope for one run, with its own generator, deferred errors and memory account.

    `kernels`, from `Device.kernels`, is used if it belongs to the family that the adapter runs.
    """
    backend = backend_for(device) if adapter is None else _open(device or "auto", None, adapter)
    outer = current_scope()
    return Scope(with_kernels(backend, kernels), budget or outer.budget, outer.tenant)


def one_submit() -> Mode:
    """A block whose replays share submits, as a submit can cost more than a step. Read back after it."""
    return Mode(shares_submits, True)


def inside(scope: Scope) -> AbstractContextManager[None]:
    return setting(active_scope, scope)


def shards(tensor: Tensor) -> list[Shard]:
    """The buffers or textures that hold a tensor, or the tensor that it is a view of.

    Each has `storage`, the `rows` and `columns` that it holds as ranges, and `nbytes`.
    """
    expect_tensors("shards", tensor)
    found, packing = tensor._storage.backend.shards(tensor._storage.memory), packing_of(tensor)
    return [each._replace(columns=range(packing.columns)) for each in found] if packing else found


def keep_in(op: str, weight: Tensor, storage: str) -> None:
    """Moves a matrix into the storage that its layer asks for. Its values stay, and so does its identity."""
    expect_choice(op, "storage", storage, STORAGES)
    old = weight._storage
    if old.is_symbolic or weight.ndim != 2 or weight._pairs is not None or not owns_storage(weight):
        return
    if storage == "auto" and weight._stands_for_float32 and weight.dtype is not float32:
        storage = "read-only"
    with outside_recording():
        if memory := old.backend.stored(operand(weight), storage):
            weight._storage = Storage(old.backend, memory)
