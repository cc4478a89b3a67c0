"""What the tensor core asks of a backend, and how one reports its kernels' times to `pw.profile`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..errors import ArgumentError, Error, OutOfRangeError
from ..ir.dtypes import DType
from ..ir.graph import Attrs, Graph, Input, Operand, Spec, Value
from ..ir.layout import Shape
from .scope import MemoryCounter

shares_submits = ContextVar("shares_submits", default=False)  # whether replays may wait for one another


def nothing() -> None:
    pass


class Memory(Value):
    """A value that a backend holds. Dropping the last reference frees it."""

    __slots__ = ()


class Plan(Protocol):
    """A graph lowered for one backend, with its state bound."""

    def run(self, arguments: Sequence[Operand]) -> list[Memory]:
        """Copies the contiguous arguments in, updates the state in place, and returns new results."""


class SharedPlan(Protocol):
    """A graph lowered for one backend. It holds no tensor, so it serves all work of its structure."""

    size: int  # in dispatches

    def run(
        self, arguments: Sequence[Operand], state: Sequence[Memory], numbers: Sequence[float]
    ) -> list[Memory]:
        """Like `Plan.run`, with a number for each `Variable`. It queues all of its work, or none."""


@dataclass(frozen=True)
class Stats:
    """Totals for one device since it was opened."""

    dispatches: int
    submits: int
    readbacks: int
    live_bytes: int
    peak_bytes: int


class Shard(NamedTuple):
    """A part of a matrix that lies in one piece of memory."""

    storage: str  # "buffer", "texture", or on NumPy "array"
    rows: range
    columns: range
    nbytes: int

    @classmethod
    def of_runs(cls, storage: str, value: Value, length: int, element_bytes: int) -> list[Shard]:
        """For memory that is cut every `length` elements. Leading dimensions count as rows."""
        width, shards = value.shape[-1] if value.shape else 1, []
        for start in range(0, value.size, length):
            last = min(start + length, value.size) - 1
            rows = range(start // width, last // width + 1)
            columns = range(start % width, last % width + 1) if len(rows) == 1 else range(width)
            shards.append(cls(storage, rows, columns, (last + 1 - start) * element_bytes))
        return shards


class Backend(ABC):
    name: str  # "cpu" or "webgpu"
    adapter: str
    kernels = ""  # which of its sets of kernels it uses, if it has several
    denied: tuple[str, ...] = ()  # what it does without because of the self-check, such as "subgroups"
    defers = False  # whether it is a `DeferringBackend`
    has_int64 = False  # without it, int64 is held in 32 bits, and a result that needs more is an error
    has_float64 = False

    def __init__(self) -> None:
        self.memory_counter = MemoryCounter()
        self.dispatches = self.submits = self.readbacks = 0

    def stats(self) -> Stats:
        return Stats(
            self.dispatches, self.submits, self.readbacks, self.memory_counter.live, self.memory_counter.peak
        )

    @property
    def is_lost(self) -> bool:
        return False

    def __deepcopy__(self, memo: object) -> Backend:
        return self

    @abstractmethod
    def supports(self, op: str, inputs: Sequence[Input], attrs: Attrs) -> bool:
        """Whether `run` takes this op. If not, the core falls back on the op's composed form."""

    @abstractmethod
    def allocate(self, shape: Shape, dtype: DType) -> Memory:
        """Memory with undefined contents."""

    @abstractmethod
    def upload(self, array: np.ndarray, dtype: DType) -> Memory: ...

    @abstractmethod
    def overwrite(self, memory: Memory, array: np.ndarray) -> None:
        """Uploads into existing memory, after the work that was given so far."""

    def stored(self, matrix: Operand, storage: str) -> Memory | None:
        """A copy in "buffer", "texture" or "auto" storage, or None if the matrix can stay where it is.

        "read-only" is "auto" for a matrix that is never updated.
        """
        return None

    def shards(self, memory: Memory) -> list[Shard]:
        return Shard.of_runs("array", memory, max(memory.size, 1), memory.dtype.itemsize)

    @abstractmethod
    def run(
        self, op: str, inputs: Sequence[Input], attrs: Attrs, results: Sequence[Spec]
    ) -> list[Memory]: ...

    @abstractmethod
    def assign(self, target: Operand, source: Input) -> None:
        """Copies in place. The two have one shape and dtype, and may overlap."""

    @abstractmethod
    def read(self, source: Operand, meanwhile: Callable[[], None] = nothing) -> np.ndarray:
        """A copy of a contiguous operand. Raises any error that earlier ops deferred.

        `meanwhile` is called before the wait. The read neither sees nor waits for the work that it starts.
        """

    @abstractmethod
    async def read_async(self, source: Operand, meanwhile: Callable[[], None] = nothing) -> np.ndarray: ...

    def tune(self) -> list[Tuned]:
        """See `pw.tune`."""
        return []

    async def tune_async(self) -> list[Tuned]:
        return []

    @abstractmethod
    def lower(self, graph: Graph, state: Sequence[Memory]) -> Plan: ...


class DeferringBackend(Backend):
    """One on which ops wait in a pending graph, and run many at a time."""

    defers = True
    capacity: int  # elements that are sure to fit one piece of memory

    def __init__(self) -> None:
        super().__init__()
        self.plans: dict[Any, Any] = {}  # the tensor core's cache, by the structure of a pending graph

    @abstractmethod
    def expect_not_lost(self) -> None: ...

    @abstractmethod
    def check(self, op: str, inputs: Sequence[Input], attrs: Attrs, results: Sequence[Spec]) -> None:
        """Raises what lowering the op would raise. Only its operands' sizes and kinds of memory count."""

    @abstractmethod
    def lower_shared(self, graph: Graph, state: Sequence[Memory]) -> SharedPlan:
        """`state` shows only the kinds of memory."""

    @abstractmethod
    def submit(self, least_work: int = 0) -> None:
        """Starts the queued work, unless it is fewer multiply-adds than that, or may share a submit."""

    @abstractmethod
    def release_idle(self) -> None:
        """Gives back the memory that is kept for reuse."""


def failed_requirement(attrs: Attrs, offender: int) -> Error:
    """The error for a `require` op whose condition was false at the value `offender`."""
    kind = OutOfRangeError if attrs["is_index"] else ArgumentError
    return kind(attrs["message"].replace("{}", str(offender)))


class KernelTime(NamedTuple):
    """One kernel's run. On NumPy, that is one op, with no source."""

    name: str
    layer: str  # the module's path, inside a compiled function
    ms: float  # 0 if shorter than the clock's tick; NaN if a timestamp was lost
    source: str = ""
    workgroups: int = 0
    flops: int = 0
    bytes: int = 0  # of its operands, each counted once
    is_host_timed: bool = False  # a WebGPU kernel whose time includes a round trip to the device


class Tuned(NamedTuple):
    """One matrix product, as `pw.tune` left it."""

    kernel: str
    sizes: tuple[int, int, int, int]  # matrices, rows, columns and terms
    share: float  # of the multiply-adds in all products
    tiling: str  # "default", or such as "64x64 prefetch"
    default_ms: float
    ms: float

    def __str__(self) -> str:
        matrices, *sides = self.sizes
        shape = f"{matrices} of " * (matrices > 1) + "x".join(map(str, sides))
        outcome = (
            ", and the default stays"
            if self.tiling == "default"
            else f" -> {self.ms:.3g} ms with {self.tiling}"
        )
        return f"{self.kernel} {shape}: {self.default_ms:.3g} ms{outcome}"


class Timing(Protocol):
    """Some kernels' times, which may still be on the device."""

    def wait(self) -> list[KernelTime]: ...

    async def wait_async(self) -> list[KernelTime]: ...


class HostTiming(NamedTuple):
    """A `Timing` whose times are already on the host."""

    kernels: list[KernelTime]

    def wait(self) -> list[KernelTime]:
        return self.kernels

    async def wait_async(self) -> list[KernelTime]:
        return self.kernels


timings: ContextVar[list[Timing] | None] = ContextVar("timings", default=None)
active_timings = timings.get
