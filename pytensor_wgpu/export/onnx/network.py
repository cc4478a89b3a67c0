"""Translates a portable graph's forward pass, op by op."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.windows import Window
from ..graphs.formulas import Fitter, evaluated
from ..graphs.program import Number, Op, Portable, Ref, Slot, View
from ..graphs.subject import Refusal, Subject
from ..graphs.vocabulary import BOOL, BYTE, FLOAT, INT, LONG
from .builder import Builder
from .elementwise import Elementwise
from .pooling import compared_taps, gathered_taps
from .views import Held, Views

_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "amax": "ReduceMax", "amin": "ReduceMin"}


class Network:
    """An op that is not elementwise has a method of its own name, which gives its outputs."""

    def __init__(self, builder: Builder, graph: Portable, subject: Subject) -> None:
        self._b, self._graph, self._subject = builder, graph, subject
        self._views = Views(builder, Fitter(graph.points))
        self.program = graph.programs["eval"]
        self._held: dict[Ref, Held] = {}
        self._dtypes: dict[Ref, str] = {name: array.dtype.name for name, array in graph.arrays.items()}
        self._makers: dict[Ref, Op] = {numbers[0]: op for op, numbers in self.program.numbered()}
        self._readers = Counter(source for op in self.program.ops for source in op.sources())
        self._readers.update(view.source for view in self.program.results)

    def __call__(self, inputs: Sequence[str]) -> list[tuple[str, Slot]]:
        b, program = self._b, self.program
        b.free_sizes = [b("Shape", inputs[n], start=dim, end=dim + 1) for n, dim in self._graph.free]
        for n, (name, slot) in enumerate(zip(inputs, program.arguments, strict=True)):
            self._held[n], self._dtypes[n] = Held(name, slot.shape), slot.dtype
        for op, numbers in program.numbered():
            b.layer = op.layer
            if any(0 in slot.shape for slot in op.outputs):
                made: Any = [self._zeros(slot) for slot in op.outputs]
            else:
                made = self._translated(op)
            for number, slot, value in zip(
                numbers, op.outputs, made if isinstance(made, list) else [made], strict=True
            ):
                self._held[number] = value if isinstance(value, Held) else Held(value, slot.shape)
                self._dtypes[number] = slot.dtype
        b.layer = ""
        return [(self._whole(view), Slot(view.shape, self._dtype(view))) for view in program.results]

    def _translated(self, op: Op) -> Any:
        if op.name in _REDUCTIONS:
            return self._reduction(op, *op.inputs)
        method: Callable[..., Any] | None = getattr(self, f"_{op.name}", None)
        return self._elementwise(op) if method is None else method(op, *op.inputs, **op.attrs)

    # Operands

    def _dtype(self, thing: View | Number) -> str:
        return thing.dtype if isinstance(thing, Number) else self._dtypes[thing.source]

    def _narrow(self, thing: View | Number) -> Held:
        """Of a shape that broadcasts to the operand's."""
        if isinstance(thing, Number):
            return Held(self._b.scalar(*thing), ())
        if 0 in thing.shape:
            return Held(self._zeros(Slot(thing.shape, self._dtype(thing))), thing.shape)
        if thing.source not in self._held:
            assert isinstance(thing.source, str)
            array = self._graph.arrays[thing.source]
            self._held[thing.source] = Held(self._b.weight(thing.source, array), array.shape)
        source = self._held[thing.source]
        spread = 0  # leading dimensions that broadcasting will put back
        while spread < len(thing.shape) and thing.strides[spread] == 0:
            spread += 1
        return self._views.seen(source, thing.shape[spread:], thing.strides[spread:], thing.offset)

    def _whole(self, thing: View | Number, shape: Sequence[Any] = ()) -> str:
        return self._as_large_as(self._narrow(thing), thing.shape if isinstance(thing, View) else shape)

    def _as_large_as(self, held: Held, shape: Sequence[Any]) -> str:
        is_all_there = [n for n in held.shape if n != 1] == [n for n in shape if n != 1]
        return (self._views.reshaped if is_all_there else self._views.expanded)(held, shape).name

    def _zeros(self, slot: Slot) -> str:
        return self._b("Expand", self._b.constant(0, slot.dtype), self._b.sizes(slot.shape))

    def _numeric(self, x: View) -> str:
        return self._b.cast(self._whole(x), INT) if self._dtype(x) in (BOOL, BYTE) else self._whole(x)

    def _like(self, value: str, slot: Slot) -> str:
        return self._b.cast(value, slot.dtype) if slot.dtype in (BOOL, BYTE) else value

    # Elementwise

    def _broadcast(self, op: Op, make: Callable[..., str], *inputs: View | Number) -> str:
        parts, shape = list(map(self._narrow, inputs)), op.outputs[0].shape
        rank = max(len(part.shape) for part in parts)
        padded = [(1,) * (rank - len(part.shape)) + part.shape for part in parts]
        joint = tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*padded, strict=True))
        return self._as_large_as(Held(make(*(part.name for part in parts)), joint), shape)

    def _elementwise(self, op: Op) -> str:
        first, *_ = op.inputs
        if op.name == "maximum" and op.inputs[1] == Number(0.0, FLOAT):
            return self._broadcast(op, lambda x: self._b("Relu", x), first)
        maths = Elementwise(self._b, self._dtype(first))
        return self._broadcast(op, lambda *inputs: maths.apply(op.name, *inputs), *op.inputs)

    def _add(self, op: Op, x: View | Number, bias: View | Number) -> Held | str:
        """A bias joins the Gemm or the Conv that it follows."""
        if isinstance(x, View) and isinstance(bias, View) and self._readers[x.source] == 1:
            product = self._held.get(x.source)
            maker = product and self._b.makers.get(product.name)
            if product and maker and maker.op in ("Gemm", "Conv", "ConvTranspose") and len(maker.inputs) == 2:
                dim = len(x.shape) - 1 if maker.op == "Gemm" else 1
                varies = [
                    d
                    for d, (n, s) in enumerate(zip(bias.shape, bias.strides, strict=True))
                    if n != 1 and s != 0
                ]
                is_aligned = (
                    x.shape[-1] == product.shape[-1] if maker.op == "Gemm" else x.shape == product.shape
                )
                if varies == [dim] and is_aligned and self._views.is_whole(product, *x[1:]):
                    vector = self._whole(
                        View(bias.source, (x.shape[dim],), (bias.strides[dim],), bias.offset)
                    )
                    return Held(self._b(maker.op, *maker.inputs, vector, **maker.attrs), product.shape)
        return self._elementwise(op)

    def _copy(self, op: Op, x: View | Number) -> str:
        return self._whole(x, op.outputs[0].shape)

    def _cast(self, op: Op, x: View) -> str:
        b, dtype = self._b, op.outputs[0].dtype
        wraps = dtype == BYTE and self._dtype(x) == FLOAT  # which is defined only from an integer
        return self._broadcast(op, lambda value: b.cast(b.cast(value, LONG) if wraps else value, dtype), x)

    def _where(self, op: Op, *inputs: View | Number) -> str:
        b = self._b
        if op.outputs[0].dtype == FLOAT and (pooling := compared_taps(op, self._makers, self._graph.points)):
            return b("MaxPool", self._whole(pooling.image), **pooling.attrs)
        if op.outputs[0].dtype == BOOL:
            return self._broadcast(
                op, lambda c, x, y: b("Or", b("And", c, x), b("And", b("Not", c), y)), *inputs
            )
        return self._broadcast(op, lambda *values: b("Where", *values), *inputs)

    def _require(self, op: Op, holds: View, value: View | Number, fallback: Number, **_: Any) -> str:
        """ONNX cannot raise, but its Gather refuses an index that is too large."""
        return self._copy(op, value)

    def _iota(self, op: Op) -> Held:
        (length,) = op.outputs[0].shape
        return Held(self._views.range(length, op.outputs[0].dtype), (length,))

    def _random(self, op: Op, *stream: View, kind: str) -> str:
        layer = self._subject.layer_at(op.layer)
        raise Refusal(f"{layer} draws random numbers even in evaluation mode, and ONNX's would be other ones")

    # Along dimensions

    def _reduction(self, op: Op, x: Any) -> str:
        if not op.attrs["dims"]:
            return self._whole(x)
        reduced = self._b(_REDUCTIONS[op.name], self._numeric(x), self._b.constant(op.attrs["dims"]))
        return self._like(reduced, op.outputs[0])

    def _argmax(self, op: Op, x: View) -> str:
        return self._b.cast(self._b("ArgMax", self._numeric(x), axis=-1, keepdims=0), op.outputs[0].dtype)

    def _argmin(self, op: Op, x: View) -> str:
        return self._b.cast(self._b("ArgMin", self._numeric(x), axis=-1, keepdims=0), op.outputs[0].dtype)

    def _cumsum(self, op: Op, x: View) -> str:
        return self._like(self._b("CumSum", self._numeric(x), self._b.constant(-1)), op.outputs[0])

    def _argsort(self, op: Op, x: View, descending: bool) -> str:
        b = self._b  # of equal elements TopK takes the first, as a stable sort does
        _, order = b.many(2, "TopK", self._numeric(x), b.sizes(x.shape[-1:]), largest=int(descending))
        return b.cast(order, op.outputs[0].dtype)

    def _softmax(self, op: Op, x: View) -> str:
        return self._b("Softmax", self._whole(x))

    def _log_softmax(self, op: Op, x: View) -> str:
        return self._b("LogSoftmax", self._whole(x))

    def _attention_weights(self, op: Op, x: View, scale: Any, causal: bool) -> str:
        b, scores = self._b, self._whole(x)
        hidden = b.constant(-math.inf, FLOAT)
        scores = scores if scale == 1 else b("Mul", scores, b.scalar(scale, FLOAT))
        if causal:
            queries, keys = map(self._views.range, x.shape[-2:])
            scores = b("Where", b("Greater", keys, b("Unsqueeze", queries, b.constant([1]))), hidden, scores)
        sees_nothing = b("Equal", b("ReduceMax", scores, b.constant([-1])), hidden)
        return b("Where", sees_nothing, b.constant(0, FLOAT), b("Softmax", scores))

    def _layer_norm(self, op: Op, x: View, weight: Any, bias: Any, eps: float, centred: bool) -> list[str]:
        b, rows = self._b, self._whole(x)
        gain, shift = (self._whole(each, x.shape[1:]) for each in (weight, bias))
        has_bias = bias != Number(0.0, FLOAT)
        if centred:
            return b.many(3, "LayerNormalization", rows, gain, *[shift] * has_bias, epsilon=eps)
        squares = b("ReduceMean", b("Mul", rows, rows), b.constant([-1]))
        root = b("Sqrt", b("Add", squares, b.constant(eps, FLOAT)))
        scaled = b("Mul", b("Div", rows, root), gain)
        return [
            b("Add", scaled, shift) if has_bias else scaled,
            self._zeros(op.outputs[1]),
            b("Reciprocal", root),
        ]

    # Moving elements

    def _gather(self, op: Op, x: View, index: View, dim: int) -> Held | str:
        if self._dtype(x) == FLOAT and (pooling := gathered_taps(op, self._makers, self._graph.points)):
            return Held(self._b("MaxPool", self._whole(pooling.image), **pooling.attrs), x.shape[:-1])
        others = (pair for d, pair in enumerate(zip(index.shape, index.strides, strict=True)) if d != dim)
        if all(n == 1 or stride == 0 for n, stride in others):  # whole slices, as for an embedding
            vector = View(index.source, (index.shape[dim],), (index.strides[dim],), index.offset)
            return self._b("Gather", self._whole(x), self._whole(vector), axis=dim)
        return self._b("GatherElements", self._whole(x), self._whole(index), axis=dim)

    def _scatter(self, op: Op, base: View, index: View, source: View, dim: int, accumulate: bool) -> str:
        inputs = self._numeric(base), self._whole(index), self._numeric(source)
        mode = "add" if accumulate else "none"
        return self._like(self._b("ScatterElements", *inputs, axis=dim, reduction=mode), op.outputs[0])

    def _assign(self, op: Op, base: View, source: Any, shape: Any, strides: Any, offset: Any) -> Held | str:
        b, views, (out,) = self._b, self._views, op.outputs
        if 0 in shape:
            return self._whole(base)
        values, margins = self._whole(source, shape), views.margins(out.shape, shape, strides, offset)
        maker = self._makers.get(base.source)
        if margins and maker and maker.name == "copy" and isinstance(fill := maker.inputs[0], Number):
            return b("Pad", values, b.sizes(margins), b.scalar(*fill))
        flat = map(views.flat, (self._whole(base), views.positions(shape, strides, offset), values))
        return b("Reshape", b("ScatterElements", *flat), b.sizes(out.shape))

    def _cat(self, op: Op, *parts: View, dim: int) -> str:
        return self._b("Concat", *(self._whole(part) for part in parts if 0 not in part.shape), axis=dim)

    def _overlap_add(self, op: Op, x: View, dim: int, step: int, dilation: int) -> str:
        b, (out,) = self._b, op.outputs
        *outer, taps = x.shape  # the taps of a window go beside its place, and the two become one dimension
        order = [*range(dim + 1), len(outer), *range(dim + 1, len(outer))]
        shape = b.sizes([*outer[:dim], -1, *outer[dim + 1 :]])
        parts = b("Reshape", b("Transpose", self._whole(x), perm=order), shape)
        places = self._views.positions([outer[dim], taps], [step, dilation], 0)
        places = b("Reshape", places, b.constant([-1] + [1] * (len(outer) - dim - 1)))
        index = b("Expand", places, b("Shape", parts))
        return b("ScatterElements", self._zeros(out), index, parts, axis=dim, reduction="add")

    # Products

    def _matmul(self, op: Op, x: View, y: View) -> str:
        if len(x.shape) > 2 or op.outputs[0].dtype != FLOAT:
            return self._like(self._b("MatMul", self._numeric(x), self._numeric(y)), op.outputs[0])
        if y.strides[0] == 1:  # as a Linear's weight is read
            transposed = View(y.source, y.shape[::-1], y.strides[::-1], y.offset)
            return self._b("Gemm", self._whole(x), self._whole(transposed), transB=1)
        return self._b("Gemm", self._whole(x), self._whole(y))

    def _conv(self, op: Op, x: View, weight: View, windows: Any, groups: int) -> str:
        return self._b("Conv", self._whole(x), self._whole(weight), group=groups, **_geometry(windows))

    def _conv_input_grad(self, op: Op, x: View, weight: View, windows: Any, groups: int) -> str:
        lengths = evaluated(op.outputs[0].shape[2:], self._graph.points[0])
        geometry = zip((Window(*each) for each in windows), lengths, strict=True)
        extras = [(w.before + length + w.after - w.reach) % w.stride for w, length in geometry]
        inputs = self._whole(x), self._whole(weight)
        return self._b("ConvTranspose", *inputs, group=groups, output_padding=extras, **_geometry(windows))

    def _conv_weight_grad(self, op: Op, *inputs: View, **_: Any) -> str:
        raise Refusal(f"{self._subject.layer_at(op.layer)} takes a convolution's gradient, which ONNX cannot")


def _geometry(windows: Sequence[Sequence[int]]) -> dict[str, list[int]]:
    sizes, strides, dilations, before, after = map(list, zip(*windows, strict=True))
    return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": before + after}
