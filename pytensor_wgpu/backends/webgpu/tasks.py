"""What lowering works on. A task is a kernel over logical values; a call is one with its memory settled."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, wraps
from typing import Any, ClassVar, NamedTuple, TypeGuard, TypeVar

from ...ir.dtypes import bfloat16, bool_, float16, float32, int8, int16, int32, int64, uint8
from ...ir.graph import Input, Operand, Scalar, Value, Variable
from ...ir.layout import Layout, Shape, coordinate
from .target import Target

# In registers.
WGSL_TYPES = {
    **dict.fromkeys((float32, float16, bfloat16), "f32"),
    **dict.fromkeys((int64, int32, int16, int8, uint8), "i32"),
    bool_: "u32",
}
ROUNDINGS = {float16: "half_f32", bfloat16: "bfloat_f32"}  # to the nearest value that the dtype holds
CHECKED = ("add", "sub", "mul", "neg", "abs", "pow", "floor_divide", "trunc_divide")  # may overflow int64
FAILING = frozenset(["require_i32", "checked_cast_f32", *(f"checked_{op}_i32" for op in CHECKED)])

POSITION = Value((), int32)  # takes no memory: each element equals its own position
T = TypeVar("T")
Relayout = Callable[[Layout], Layout]


def index_along(shape: Shape, dim: int) -> Operand:
    """An operand that tells a kernel where it is, however its work is cut up later."""
    return Operand(POSITION, coordinate(shape, dim))


def in_memory(source: Input) -> TypeGuard[Operand]:
    return isinstance(source, Operand) and source.value is not POSITION


def relaid(source: Any, change: Relayout) -> Any:
    return source if isinstance(source, Scalar) else Operand(source.value, change(source.layout))


class FusedOp(NamedTuple):
    """One elementwise op: a function of the WGSL library."""

    function: str
    inputs: tuple[Input, ...]
    output: Operand

    def relaid(self, change: Relayout) -> FusedOp:
        return FusedOp(
            self.function, tuple(relaid(x, change) for x in self.inputs), relaid(self.output, change)
        )


def _remembered(method: Callable[[Task], T]) -> Callable[[Task], T]:
    """Every pass asks a task the same things. Callers must not change the answer."""

    @wraps(method)
    def ask(task: Task) -> T:
        if method not in task._answers:
            task._answers[method] = method(task)
        return task._answers[method]

    return ask


@dataclass(eq=False, slots=True)
class Task:
    """Every layout has the task's `shape`, with stride 0 where an operand does not vary.

    A kernel with a `result` hands it to its `epilogue`, in registers. A contraction (a reduction or a matmul)
    combines terms along the last dimensions, which its result and epilogue lack; a `prologue` computes each
    term. An elementwise task is an epilogue and nothing else.
    """

    kernel: Kernel
    shape: Shape
    reads: Mapping[str, Input] = field(default_factory=dict)
    writes: Mapping[str, Operand] = field(default_factory=dict)
    prologue: tuple[FusedOp, ...] = ()
    result: Operand | None = None
    epilogue: tuple[FusedOp, ...] = ()
    path: str = ""
    _answers: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def with_steps(self, prologue: tuple[FusedOp, ...], epilogue: tuple[FusedOp, ...]) -> Task:
        return Task(
            self.kernel, self.shape, self.reads, self.writes, prologue, self.result, epilogue, self.path
        )

    @property
    def space(self) -> Shape:
        """The shape that the epilogue works in."""
        return self.shape[: len(self.shape) - self.kernel.axes.count("term")]

    @_remembered
    def products(self) -> list[Operand]:
        """What the epilogue holds in registers. Only those that another task reads are stored."""
        return ([self.result] if self.result else []) + [step.output for step in self.epilogue]

    def outputs(self) -> list[Operand]:
        return [*self.writes.values(), *self.products()]

    @_remembered
    def term_inputs(self) -> list[Operand]:
        """The memory that the kernel itself and its prologue read."""
        return [each for each in self.reads.values() if in_memory(each)] + _loaded(self.prologue, None)

    @_remembered
    def epilogue_inputs(self) -> list[Operand]:
        return _loaded(self.epilogue, self.result)

    @_remembered
    def values_read(self) -> set[Value]:
        return {each.value for each in [*self.term_inputs(), *self.epilogue_inputs()]}

    def with_operands(self, change: Callable[[Operand], Operand]) -> Task:
        def changed(x: Input) -> Input:
            return change(x) if isinstance(x, Operand) else x

        def steps(old: tuple[FusedOp, ...]) -> tuple[FusedOp, ...]:
            return tuple(FusedOp(x.function, tuple(map(changed, x.inputs)), change(x.output)) for x in old)

        return replace(
            self,
            reads={name: changed(x) for name, x in self.reads.items()},
            writes={name: change(x) for name, x in self.writes.items()},
            prologue=steps(self.prologue),
            result=self.result and change(self.result),
            epilogue=steps(self.epilogue),
        )

    def with_terms(self, shape: Shape, change: Relayout) -> Task:
        reads = {name: relaid(each, change) for name, each in self.reads.items()}
        return replace(
            self, shape=shape, reads=reads, prologue=tuple(s.relaid(change) for s in self.prologue)
        )


def _loaded(steps: tuple[FusedOp, ...], given: Operand | None) -> list[Operand]:
    if not steps:
        return []
    held = {POSITION, given and given.value, *[step.output.value for step in steps]}
    return [x for step in steps for x in step.inputs if isinstance(x, Operand) and x.value not in held]


class Body(NamedTuple):
    """A prologue or an epilogue, by name: it loads operands, computes registers and hands some on."""

    loads: tuple[str, ...]
    lines: tuple[tuple[str, str, tuple[str, ...]], ...]  # register, function, arguments
    stores: tuple[tuple[str, str], ...]  # operand, register

    def operands(self) -> list[str]:
        return [*self.loads, *(name for name, _ in self.stores)]


NO_BODY = Body((), (), ())


@dataclass(frozen=True, eq=False)
class Call:
    """The last dimensions of `shape` are the kernel's `axes`. Threads share out the outer ones.

    Neighbouring dimensions with one name make up one axis, which counts through them in row-major order.
    """

    kernel: Kernel
    shape: Shape
    operands: Mapping[str, Input]
    written: frozenset[str]
    prologue: Body = NO_BODY
    epilogue: Body = NO_BODY
    path: str = ""

    @property
    def outer(self) -> Shape:
        return self.shape[: len(self.shape) - len(self.kernel.axes)]

    @property
    def last_outer(self) -> int:
        return len(self.outer) - 1

    @property
    def can_fail(self) -> bool:
        return any(function in FAILING for _, function, _ in self.prologue.lines + self.epilogue.lines)

    def length(self, axis: str) -> int:
        sizes = zip(self.kernel.axes, self.shape[len(self.outer) :], strict=True)
        return math.prod(n for name, n in sizes if name == axis)

    def innermost(self, axis: str) -> int:
        return max(dim for dim, name in enumerate(self.kernel.axes, len(self.outer)) if name == axis)

    def strided(self) -> list[tuple[str, Operand]]:
        return [(name, each) for name, each in self.operands.items() if isinstance(each, Operand)]

    def with_operands(self, shape: Shape, operands: Mapping[str, Input]) -> Call:
        return Call(self.kernel, shape, operands, self.written, self.prologue, self.epilogue, self.path)

    def stride(self, name: str, dim: int) -> int:
        source = self.operands[name]
        return source.layout.strides[dim] if isinstance(source, Operand) else 0

    def packs(self, name: str, dim: int, is_decoded: bool = False) -> bool:
        """Whether an operand can be read along `dim` as aligned `vec4`s. A decoded one is only positions."""
        source = self.operands[name]
        if not isinstance(source, Operand) or not (is_decoded or in_memory(source)):
            return False
        return not self.shape[dim] % 4 and _is_in_fours(source.layout, dim)

    def narrowed(self, dim: int, start: int, length: int) -> Call:
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        operands = {
            n: relaid(x, lambda at: at.narrowed(dim, start, length)) for n, x in self.operands.items()
        }
        return self.with_operands(shape, operands)


@lru_cache(maxsize=4096)
def _is_in_fours(layout: Layout, dim: int) -> bool:
    shape, strides, offset = layout
    others = (strides[d] for d, n in enumerate(shape) if d != dim % len(shape) and n > 1)
    return strides[dim] == 1 and not any(each % 4 for each in (offset, *others))


class Setup(NamedTuple):
    """What a kernel decides for one call."""

    template: str
    workgroups: int
    options: Mapping[str, Any]  # of the template; each combination is another shader
    wide: Mapping[str, int]  # operands that are handled four elements at a time, along this dimension
    uniforms: Mapping[str, float | Variable] = {}
    rereads: Mapping[str, int] = {}  # how often each element of these operands is loaded
    raw: tuple[str, ...] = ()  # operands that the kernel takes 16 bytes at a time, and unpacks itself
    vectors: tuple[str, ...] = ()  # operands that every thread reads whole, so that their loads are many
    touched: Mapping[str, int] = {}  # the elements of operands that the kernel visits only in part


class Kernel(ABC):
    name: ClassVar[str]
    axes: tuple[str, ...] = ()
    whole_axes: ClassVar[tuple[str, ...]] = ()  # those along which a call cannot be cut in two
    reads_tiles: ClassVar[bool] = False  # it can be cut wherever a weight's textures end
    needs_memory: ClassVar[tuple[str, ...]] = ()  # operands for which no number can stand
    optional_writes: ClassVar[tuple[str, ...]] = ()  # operands that it leaves out if nothing reads them
    reads_output: ClassVar[bool] = False
    reads_in_step: ClassVar[bool] = False  # each element is last read by the thread that writes its place

    @abstractmethod
    def setup(self, call: Call, target: Target) -> Setup: ...

    def tilings(self, call: Call, target: Target) -> Sequence[Any]:
        """What the tuner may put in `target.tiling`, the default first. All give the same bits."""
        return ()

    def work(self, shape: Shape) -> int:
        """Roughly, in multiply-adds. Moving an element takes as long as sixteen."""
        return 16 * math.prod(shape)

    def flops(self, shape: Shape) -> int:
        """For the profiler. Most kernels only move memory, and count one for each element."""
        return self.work(shape) // 16


class Contraction(Kernel):
    whole_axes = ("term",)
    reads_tiles = True

    @property
    @abstractmethod
    def combine(self) -> str:
        """The elementwise op that joins two partial results."""

    @abstractmethod
    def block_length(self, shape: Shape, target: Target) -> int:
        """The most terms that one pass should combine."""


def as_float(setting: float | Variable, then: Callable[[float], float] = float) -> float | Variable:
    """An op's setting as a uniform. A kernel may not branch on it, since it may be given at run time."""
    return Variable(setting.index, then) if isinstance(setting, Variable) else then(setting)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
