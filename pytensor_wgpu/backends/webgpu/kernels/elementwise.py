"""Elementwise ops, and the ops that are only copies."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....ir.dtypes import bool_, float32, int32, int64, overflow_message
from ....ir.graph import Input, Node, Operand, Scalar, Value
from ....ir.layout import Layout, dense
from ....ir.ops import OPS
from ..device import fault_code
from ..target import Target, Tiled, per_texel
from ..tasks import (
    CHECKED,
    POSITION,
    ROUNDINGS,
    WGSL_TYPES,
    Call,
    FusedOp,
    Kernel,
    Setup,
    Task,
    ceil_div,
    in_memory,
    relaid,
)

FUNCTIONS = frozenset(name for name, op in OPS.items() if op.is_elementwise)  # each is in functions.wgsl
_WRAPPING = (*CHECKED, "not", "cast")  # may leave the range of a small integer


class Elementwise(Kernel):
    name = "elementwise"
    reads_tiles = True

    def setup(self, call: Call, target: Target) -> Setup:
        is_wide = call.shape[-1] % 4 == 0 and not target.is_small(call.shape)
        items = math.prod(call.shape) // (4 if is_wide else 1)
        # A software adapter pays for every load, uniforms too, so a thread keeps those for several items.
        turns = 8 if not target.cooperative and items > 4096 else 1
        threads = 128 if target.cooperative else 64
        wide = dict.fromkeys(call.operands, call.last_outer) if is_wide else {}
        options = {"threads": threads, "loops": not target.is_small(call.shape)}
        return Setup("elementwise.wgsl", ceil_div(items, threads * turns), options, wide, {"turns": turns})


ELEMENTWISE = Elementwise()


def step(op: str, inputs: Sequence[Input], output: Operand) -> FusedOp:
    """Library functions are named for the op and the type of their last argument."""
    function = f"{op}_{WGSL_TYPES[inputs[-1].dtype]}"
    if op == "cast" and inputs[0].dtype.is_floating_point and output.dtype.is_floating_point:
        function = ROUNDINGS.get(output.dtype, "copy_f32")
    elif op == "cast" and WGSL_TYPES[inputs[0].dtype] == WGSL_TYPES[output.dtype]:
        function = "copy_i32"
    elif op == "cast":
        function += f"_to_{WGSL_TYPES[output.dtype]}"
    return FusedOp(function, tuple(inputs), output)


def elementwise(op: str, inputs: Sequence[Input], output: Operand) -> Task:
    return Task(ELEMENTWISE, output.layout.shape, epilogue=(step(op, inputs, output),))


def copy(source: Input, target: Operand) -> Task:
    return elementwise("copy", [source], target)


def copy_whole(source: Value, target: Value) -> Task:
    return copy(Operand(source, dense(target.shape)), target.whole())


def plain_copy(task: Task) -> tuple[Operand, Operand] | None:
    """The source and the destination, if the task only copies memory."""
    if task.kernel is not ELEMENTWISE or len(task.epilogue) > 1:
        return None
    function, (source, *_), output = task.epilogue[0]
    return (source, output) if function.startswith("copy_") and in_memory(source) else None


def apply(node: Node, target: Target) -> list[Task]:
    """The result's dtype decides, since `simplify` lets int32 and int64 operands stand for each other."""
    op, inputs, out = node.op, node.inputs, node.outputs[0].whole()
    if out.dtype.is_small_integer and op in _WRAPPING:
        op = f"{out.dtype.name}_{op}"
    elif out.dtype is int64 and (op in CHECKED or (op == "cast" and inputs[0].dtype.is_floating_point)):
        what = "a float" if op == "cast" else "an int64 result"
        code = fault_code({"message": overflow_message(op, what), "is_index": False})
        op, inputs = f"checked_{op}", (Scalar(code, int32), *inputs)
    return [elementwise(op, inputs, out)]


def barrier(node: Node, target: Target) -> list[Task]:
    return [copy(node.inputs[0], node.outputs[0].whole())]


def batch_norm_eval(node: Node, target: Target) -> list[Task]:
    """On a GPU each element finds its own scale and shift, which spares a dispatch for each layer.

    A software adapter pays more for those loads than for the dispatch, and finds them once for each channel.
    """
    x, mean, variance, weight, bias, eps = node.inputs
    out = node.outputs[0].whole()
    shape = out.layout.shape

    def spread(vector: Layout) -> Layout:
        return Layout(shape, (0, *vector.strides, *[0] * (len(shape) - 2)), vector.offset)

    if target.cooperative:
        return [elementwise("batch_norm", [x, *(relaid(each, spread) for each in node.inputs[1:])], out)]
    scale, shift = (Value(shape[1:2], float32).whole() for _ in range(2))
    return [
        elementwise("norm_scale", [variance, weight, eps], scale),
        elementwise("norm_shift", [mean, scale, bias], shift),
        elementwise("affine", [x, relaid(scale, spread), relaid(shift, spread)], out),
    ]


def relu_backward(node: Node, target: Target) -> list[Task]:
    (g, result), out, zero = node.inputs, node.outputs[0].whole(), Scalar(0.0, float32)
    is_off = Value(out.layout.shape, bool_).whole()
    return [elementwise("le", [result, zero], is_off), elementwise("where", [is_off, zero, g], out)]


def bitcast(node: Node, target: Target) -> list[Task]:
    """Between a float and the signed integer of its size. `simplify` may let a half stand for a float32."""
    (source,), out = node.inputs, node.outputs[0].whole()
    if out.dtype.is_floating_point:
        return [elementwise(f"bits_as_{out.dtype.name}", [source], out)]
    return [elementwise(f"bits_of_{'float32' if out.dtype is int32 else source.dtype.name}", [source], out)]


def iota(node: Node, target: Target) -> list[Task]:
    return [copy_whole(POSITION, node.outputs[0])]


def random(node: Node, target: Target) -> list[Task]:
    out = node.outputs[0].whole()
    stream = [relaid(each, lambda at: at.expanded(out.layout.shape)) for each in node.inputs]
    return [elementwise(f"random_{node.attrs['kind']}", [*stream, Operand(POSITION, out.layout)], out)]


def require(node: Node, target: Target) -> list[Task]:
    code = Scalar(fault_code(node.attrs), int32)
    return [elementwise("require", [*node.inputs, code], node.outputs[0].whole())]


def assign(node: Node, target: Target) -> list[Task]:
    """The first copy vanishes when the result can take the base's memory."""
    (base, source), (out,) = node.inputs, node.outputs
    change = copy(source, Operand(out, node.attrs["layout"]))
    return [change] if node.attrs["layout"].covers(out.size) else [copy(base, out.whole()), change]


def cat(node: Node, target: Target) -> list[Task]:
    (out,), dim = node.outputs, node.attrs["dim"]
    tasks, start = [], 0
    for part in node.operands():
        length = part.layout.shape[dim]
        tasks.append(copy(part, Operand(out, dense(out.shape).narrowed(dim, start, length))))
        start += length
    return tasks


THREADS = 64
_STAYS = Scalar(0, int32)


class ShiftedCopy(Kernel):
    """For views whose offset changes between runs of a plan. Each value must fit one buffer."""

    name = "shifted_copy"

    def setup(self, call: Call, target: Target) -> Setup:
        return Setup("shifted_copy.wgsl", ceil_div(math.prod(call.shape), THREADS), {"threads": THREADS}, {})


def _shifted(source: Input, source_shift: Input, out: Operand, out_shift: Input) -> Task:
    reads = {"x": source, "x_shift": source_shift, "out_shift": out_shift}
    return Task(ShiftedCopy(), out.layout.shape, reads, {"out": out})


def copy_at(node: Node, target: Target) -> list[Task]:
    source, offset = node.inputs
    return [_shifted(source, offset, node.outputs[0].whole(), _STAYS)]


def assign_at(node: Node, target: Target) -> list[Task]:
    """The first copy vanishes when the result can take the base's memory."""
    (base, source, offset), (out,) = node.inputs, node.outputs
    return [copy(base, out.whole()), _shifted(source, _STAYS, Operand(out, node.attrs["layout"]), offset)]


class Texels(Kernel):
    """Writes a matrix into its textures, which no kernel can both read and write, so updates end here."""

    name = "storing a row in textures"
    axes = whole_axes = ("column",)

    def setup(self, call: Call, target: Target) -> Setup:
        width = per_texel(call.operands["out"].dtype)
        texels, last = math.prod(call.outer) * ceil_div(call.shape[-1], width), len(call.outer)
        wide = {"out": last, "x": last} if call.packs("x", last) else {"out": last}
        return Setup("texels.wgsl", ceil_div(texels, THREADS), {"threads": THREADS, "width": width}, wide)


def write_texels(source: Value, matrix: Tiled) -> Task:
    return Task(Texels(), matrix.shape, {"x": Operand(source, dense(matrix.shape))}, {"out": matrix.whole()})
