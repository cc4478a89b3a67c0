"""Translates an exported model's forward pass, op by op."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import bool_, float32, int8, int16, int32, int64
from ...ir.graph import Attrs, Input, Node, Operand, Scalar, Value
from ...ir.layout import Layout, Window
from ..graphs.capture import FixedSize
from ..graphs.formulas import Fitter, Formula, evaluated, symbolic_value
from ..graphs.program import ANY_SIZE, ExportedModel
from ..graphs.tracing import ExportError, ExportTarget
from .builder import Builder
from .elementwise import Elementwise, lacks_arithmetic
from .views import OnnxValue, Views

_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "amax": "ReduceMax", "amin": "ReduceMin"}
_ZERO = Scalar(0.0, float32)


def has_rule(op: str) -> bool:
    return op in _REDUCTIONS or hasattr(Network, op) or Elementwise.has_rule(op)


def supports(op: str, inputs: Sequence[Input], attrs: Attrs) -> bool:
    """Whether an op is translated as it is. Otherwise its composed form is."""
    if op not in ("max_pool", "avg_pool"):
        return has_rule(op)
    (x,), geometry = inputs, attrs["geometry"]
    is_batch = isinstance(x, Operand) and len(x.layout.shape) == 2 + len(geometry)
    counts_in_part = attrs.get("count_include_pad") and any(w.after != w.before for w in geometry)
    is_plain = all(w.after < w.size for w in geometry) and not (counts_in_part or attrs.get("divisor"))
    return is_batch and x.dtype.is_floating_point and is_plain


class Network:
    """Each public method is the rule of the op of that name, and gives its outputs."""

    def __init__(self, builder: Builder, model: ExportedModel, subject: ExportTarget) -> None:
        self._b, self._model, self._subject = builder, model, subject
        self._views = Views(builder, Fitter(model.points))
        self.program = program = model.programs["eval"]
        self._values: dict[Value, OnnxValue] = {}
        self._weights: dict[str, OnnxValue] = {}
        self._names = dict(zip(program.graph.state, program.names, strict=True))
        self._makers = {node.outputs[0]: node for node in program.graph.nodes}
        self._readers = Counter(each.value for node in program.graph.nodes for each in node.operands())
        self._readers.update(program.graph.results)

    def __call__(self, inputs: Sequence[str]) -> list[tuple[str, Value]]:
        b, program, inputs = self._b, self.program, list(inputs)
        for (n, dim), bounds, name in zip(self._model.free, program.bounds, b.size_names, strict=False):
            if bounds != ANY_SIZE:
                inputs[n] = self._guarded(inputs[n], dim, name, *bounds)
        b.free_sizes = [b("Shape", inputs[n], start=dim, end=dim + 1) for n, dim in self._model.free]
        for name, value in zip(inputs, program.inputs, strict=True):
            self._values[value] = OnnxValue(name, value.shape)
        for node in program.graph.nodes:
            b.layer = node.path
            made = self._translated(node)
            for value, each in zip(node.outputs, made if isinstance(made, list) else [made], strict=True):
                self._values[value] = each if isinstance(each, OnnxValue) else OnnxValue(each, value.shape)
        b.layer = ""
        return [(self._whole(x), symbolic_value(x.layout.shape, x.dtype)) for x in program.results]

    def _guarded(self, x: str, dim: int, name: str, low: int, high: int) -> str:
        """ONNX cannot raise. But any engine refuses a Reshape to twice the size, and names that node."""
        b, limit = self._b, "up" if high == ANY_SIZE[1] else f"to {high}"
        size = b("Shape", x, start=dim, end=dim + 1)
        fits = b("And", b("GreaterOrEqual", size, b.constant(low)), b("LessOrEqual", size, b.constant(high)))
        shape = b("Mul", b("Shape", x), b("Where", fits, b.constant(1), b.constant(2)))
        b.layer = f"this model takes only a {name} from {low} {limit}"
        reshaped, b.layer = b("Reshape", x, shape), ""
        return b("Identity", reshaped)  # so that a later Reshape does not take its place

    def _translated(self, node: Node) -> Any:
        if any(0 in value.shape for value in node.outputs):
            return [self._zeros(value.shape, value) for value in node.outputs]
        if node.op in _REDUCTIONS:
            return self._reduction(node, *node.operands())
        rule: Callable[..., Any] | None = getattr(self, node.op, None)
        return self._elementwise(node) if rule is None else rule(node, *node.inputs, **node.attrs)

    # Operands

    def _source(self, value: Value) -> OnnxValue:
        if value in self._values:
            return self._values[value]
        if (name := self._names[value]) not in self._weights:
            array = self._model.arrays[name]
            self._weights[name] = OnnxValue(self._b.weight(name, array), array.shape)
        return self._weights[name]

    def _narrow(self, thing: Input) -> OnnxValue:
        """Of a shape that broadcasts to the operand's."""
        if isinstance(thing, Scalar):
            return OnnxValue(self._b.scalar(*thing), ())
        shape, strides, offset = thing.layout
        if 0 in shape:
            return OnnxValue(self._zeros(shape, thing.value), shape)
        spread = 0  # leading dimensions that broadcasting will put back
        while spread < len(shape) and strides[spread] == 0:
            spread += 1
        return self._views.strided(self._source(thing.value), shape[spread:], strides[spread:], offset)

    def _whole(self, thing: Input, shape: Sequence[Any] = ()) -> str:
        wanted = shape if isinstance(thing, Scalar) else thing.layout.shape
        return self._as_large_as(self._narrow(thing), wanted)

    def _along(self, x: Operand, dim: int) -> str:
        """The vector that an operand repeats in all other dimensions."""
        shape, strides, offset = x.layout
        return self._whole(Operand(x.value, Layout((shape[dim],), (strides[dim],), offset)))

    def _as_large_as(self, value: OnnxValue, shape: Sequence[Any]) -> str:
        is_all_there = [n for n in value.shape if n != 1] == [n for n in shape if n != 1]
        return (self._views.reshaped if is_all_there else self._views.expanded)(value, shape).name

    def _zeros(self, shape: Sequence[Any], like: Value) -> str:
        return self._b("Expand", self._b.constant(0, like.dtype), self._b.sizes(shape))

    def _numeric(self, x: Operand) -> str:
        return self._b.cast(self._whole(x), int32) if lacks_arithmetic(x.dtype) else self._whole(x)

    def _as_output(self, name: str, node: Node) -> str:
        """The way back from `_numeric`."""
        dtype = node.outputs[0].dtype
        return self._b.cast(name, dtype) if lacks_arithmetic(dtype) else name

    # Elementwise

    def _broadcast(self, node: Node, make: Callable[..., str], *inputs: Input) -> str:
        parts, shape = list(map(self._narrow, inputs)), node.outputs[0].shape
        rank = max(len(part.shape) for part in parts)
        padded = [(1,) * (rank - len(part.shape)) + part.shape for part in parts]
        joint = tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*padded, strict=True))
        return self._as_large_as(OnnxValue(make(*(part.name for part in parts)), joint), shape)

    def _elementwise(self, node: Node) -> str:
        first, *_ = node.inputs
        if node.op == "maximum" and node.inputs[1] == _ZERO:
            return self._broadcast(node, lambda x: self._b("Relu", x), first)
        maths = Elementwise(self._b, first.dtype)
        return self._broadcast(node, lambda *inputs: maths.apply(node.op, *inputs), *node.inputs)

    def add(self, node: Node, x: Input, bias: Input) -> OnnxValue | str:
        """A bias joins the Gemm or the Conv that it follows."""
        if isinstance(x, Operand) and isinstance(bias, Operand) and self._readers[x.value] == 1:
            product, shape = self._values.get(x.value), x.layout.shape
            maker = product and self._b.makers.get(product.name)
            if product and maker and maker.op in ("Gemm", "Conv", "ConvTranspose") and len(maker.inputs) == 2:
                dim = len(shape) - 1 if maker.op == "Gemm" else 1
                is_aligned = (
                    shape[-1:] == product.shape[-1:] if maker.op == "Gemm" else shape == product.shape
                )
                if _varying(bias) == {dim} and is_aligned and self._views.is_whole(product, x.layout):
                    vector = self._along(bias, dim)
                    return OnnxValue(self._b(maker.op, *maker.inputs, vector, **maker.attrs), product.shape)
        return self._elementwise(node)

    def copy(self, node: Node, x: Input) -> str:
        return self._whole(x, node.outputs[0].shape)

    def cast(self, node: Node, x: Operand) -> str:
        b, dtype = self._b, node.outputs[0].dtype
        wraps = dtype.is_small_integer and x.dtype is float32  # which is defined only from an integer
        return self._broadcast(node, lambda name: b.cast(b.cast(name, int64) if wraps else name, dtype), x)

    def where(self, node: Node, *inputs: Input) -> str:
        b = self._b
        if node.outputs[0].dtype is bool_:
            return self._broadcast(
                node, lambda c, x, y: b("Or", b("And", c, x), b("And", b("Not", c), y)), *inputs
            )
        if (dtype := node.outputs[0].dtype) in (int8, int16):  # for which runtimes have no Where

            def choose(condition: str, *names: str) -> str:
                return b.cast(b("Where", condition, *(b.cast(each, int32) for each in names)), dtype)

            return self._broadcast(node, choose, *inputs)
        return self._broadcast(node, lambda *names: b("Where", *names), *inputs)

    def require(self, node: Node, holds: Operand, value: Input, fallback: Scalar, **_: Any) -> str:
        """ONNX cannot raise, but its Gather refuses an index that is too large."""
        return self.copy(node, value)

    def iota(self, node: Node) -> str:
        (length,) = node.outputs[0].shape
        return self._views.range(length, node.outputs[0].dtype)

    def random(self, node: Node, *stream: Operand, kind: str) -> str:
        layer = self._subject.layer_at(node.path)
        raise ExportError(
            f"{layer} draws random numbers even in evaluation mode, and ONNX's would be other ones"
        )

    # Along dimensions

    def _reduction(self, node: Node, x: Operand) -> str:
        if not node.attrs["dims"]:
            return self._whole(x)
        reduced = self._b(_REDUCTIONS[node.op], self._numeric(x), self._b.constant(node.attrs["dims"]))
        return self._as_output(reduced, node)

    def argmax(self, node: Node, x: Operand) -> str:
        return self._b.cast(self._b("ArgMax", self._numeric(x), axis=-1, keepdims=0), node.outputs[0].dtype)

    def argmin(self, node: Node, x: Operand) -> str:
        return self._b.cast(self._b("ArgMin", self._numeric(x), axis=-1, keepdims=0), node.outputs[0].dtype)

    def cumsum(self, node: Node, x: Operand) -> str:
        return self._as_output(self._b("CumSum", self._numeric(x), self._b.constant(-1)), node)

    def argsort(self, node: Node, x: Operand, descending: bool) -> str:
        b = self._b  # of equal elements TopK takes the first, as a stable sort does
        _, order = b.many(2, "TopK", self._numeric(x), b.sizes(x.layout.shape[-1:]), largest=int(descending))
        return b.cast(order, node.outputs[0].dtype)

    def softmax(self, node: Node, x: Operand) -> str:
        return self._b("Softmax", self._whole(x))

    def log_softmax(self, node: Node, x: Operand) -> str:
        return self._b("LogSoftmax", self._whole(x))

    def attention_weights(self, node: Node, x: Operand, scale: Any, causal: bool) -> str:
        b, scores = self._b, self._whole(x)
        hidden = b.constant(-math.inf, float32)
        scores = scores if scale == 1 else b("Mul", scores, b.scalar(scale, float32))
        if causal:
            queries, keys = map(self._views.range, x.layout.shape[-2:])
            scores = b("Where", b("Greater", keys, b("Unsqueeze", queries, b.constant([1]))), hidden, scores)
        sees_nothing = b("Equal", b("ReduceMax", scores, b.constant([-1])), hidden)
        return b("Where", sees_nothing, b.constant(0, float32), b("Softmax", scores))

    def layer_norm(
        self, node: Node, x: Operand, weight: Input, bias: Input, eps: float, centred: bool
    ) -> Any:
        b, rows = self._b, self._whole(x)
        gain, shift = (self._whole(each, x.layout.shape[1:]) for each in (weight, bias))
        has_bias, means = bias != _ZERO, node.outputs[1]
        if centred:
            return b.many(3, "LayerNormalization", rows, gain, *[shift] * has_bias, epsilon=eps)
        squares = b("ReduceMean", b("Mul", rows, rows), b.constant([-1]))
        root = b("Sqrt", b("Add", squares, b.constant(eps, float32)))
        scaled = b("Mul", b("Div", rows, root), gain)
        shifted = b("Add", scaled, shift) if has_bias else scaled
        return [shifted, self._zeros(means.shape, means), b("Reciprocal", root)]

    # Moving elements

    def gather(self, node: Node, x: Operand, index: Operand, dim: int) -> str:
        if _varying(index) <= {dim}:  # whole slices, as for an embedding
            return self._b("Gather", self._whole(x), self._along(index, dim), axis=dim)
        return self._b("GatherElements", self._whole(x), self._whole(index), axis=dim)

    def scatter(
        self, node: Node, base: Operand, index: Operand, source: Any, dim: int, accumulate: bool
    ) -> str:
        inputs = self._numeric(base), self._whole(index), self._numeric(source)
        mode = "add" if accumulate else "none"
        return self._as_output(self._b("ScatterElements", *inputs, axis=dim, reduction=mode), node)

    def assign(self, node: Node, base: Operand, source: Input, layout: Layout) -> str:
        b, views, (out,) = self._b, self._views, node.outputs
        if 0 in layout.shape:
            return self._whole(base)
        values, margins = self._whole(source, layout.shape), views.margins(out.shape, *layout)
        maker = self._makers.get(base.value)
        if margins and maker and maker.op == "copy" and isinstance(fill := maker.inputs[0], Scalar):
            return b("Pad", values, b.sizes(margins), b.scalar(*fill))
        flat = map(views.flat, (self._whole(base), views.positions(*layout), values))
        return b("Reshape", b("ScatterElements", *flat), b.sizes(out.shape))

    def cat(self, node: Node, *parts: Operand, dim: int) -> str:
        return self._b("Concat", *(self._whole(x) for x in parts if 0 not in x.layout.shape), axis=dim)

    def overlap_add(self, node: Node, x: Operand, dim: int, step: int, dilation: int) -> str:
        b, (out,) = self._b, node.outputs
        *outer, taps = x.layout.shape  # a window's taps go beside its place, and the two become one dimension
        order = [*range(dim + 1), len(outer), *range(dim + 1, len(outer))]
        shape = b.sizes([*outer[:dim], -1, *outer[dim + 1 :]])
        parts = b("Reshape", b("Transpose", self._whole(x), perm=order), shape)
        places = self._views.positions([outer[dim], taps], [step, dilation], 0)
        places = b("Reshape", places, b.constant([-1] + [1] * (len(outer) - dim - 1)))
        index = b("Expand", places, b("Shape", parts))
        return b("ScatterElements", self._zeros(out.shape, out), index, parts, axis=dim, reduction="add")

    # Products and windows

    def matmul(self, node: Node, x: Operand, y: Operand) -> str:
        if len(x.layout.shape) > 2 or x.dtype is not float32:
            return self._as_output(self._b("MatMul", self._numeric(x), self._numeric(y)), node)
        if y.layout.strides[0] == 1:  # as a Linear's weight is read
            transposed = Operand(y.value, y.layout.permuted([1, 0]))
            return self._b("Gemm", self._whole(x), self._whole(transposed), transB=1)
        return self._b("Gemm", self._whole(x), self._whole(y))

    def _windows(self, node: Node, geometry: Sequence[Window]) -> dict[str, Any]:
        if any(isinstance(n, Formula) for window in geometry for n in window):
            raise FixedSize(f"{self._subject.layer_at(node.path)} has a window that grows with its input")
        sizes, strides, dilations, before, after = map(list, zip(*geometry, strict=True))
        return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": before + after}

    def conv(self, node: Node, x: Operand, weight: Operand, geometry: Any, groups: int) -> str:
        return self._b(
            "Conv", self._whole(x), self._whole(weight), group=groups, **self._windows(node, geometry)
        )

    def conv_input_grad(self, node: Node, *inputs: Operand, geometry: Any, groups: int, size: Any) -> str:
        attrs, lengths = self._windows(node, geometry), evaluated(size, self._model.points[0])
        extras = [
            (w.before + n + w.after - w.reach) % w.stride for w, n in zip(geometry, lengths, strict=True)
        ]
        return self._b(
            "ConvTranspose", *map(self._whole, inputs), group=groups, output_padding=extras, **attrs
        )

    def conv_weight_grad(self, node: Node, *inputs: Operand, **_: Any) -> str:
        raise ExportError(
            f"{self._subject.layer_at(node.path)} takes a convolution's gradient, which ONNX cannot"
        )

    def max_pool(self, node: Node, x: Operand, geometry: Sequence[Window]) -> list[str]:
        """ONNX numbers a winner by its place in the whole input, and the op by its tap in the window."""
        b, image, attrs, chosen = self._b, self._whole(x), self._windows(node, geometry), node.outputs[1]
        (_, place), tap, later_taps = b.many(2, "MaxPool", image, **attrs), b.constant(0), 1
        for dim, window in zip((-1, -2), reversed(geometry), strict=False):
            length = b.scalar(x.layout.shape[dim], int64)
            starts = self._views.positions(chosen.shape[dim:], [window.stride, 0][:-dim], -window.before)
            step = b("Div", b("Sub", b("Mod", place, length), starts), b.constant(window.dilation))
            tap = b("Add", tap, b("Mul", step, b.constant(later_taps)))
            place, later_taps = b("Div", place, length), later_taps * window.size
        return [b("MaxPool", image, **attrs), b.cast(tap, chosen.dtype)]

    def avg_pool(self, node: Node, x: Operand, geometry: Any, count_include_pad: bool, divisor: int) -> str:
        b, image, geometry = self._b, self._whole(x), list(geometry)
        for n, (window, length) in enumerate(zip(geometry, x.layout.shape[2:], strict=True)):
            if isinstance(length, Formula) and (window.size, window.after) == (
                length,
                0,
            ):  # all of a free size
                image, geometry[n] = b("ReduceMean", image, b.constant([n + 2])), Window(1, 1, 1, 0, 0)
        attrs = self._windows(node, geometry)
        del attrs["dilations"]
        return b("AveragePool", image, count_include_pad=int(count_include_pad), **attrs)


def _varying(x: Operand) -> set[int]:
    """The dimensions along which an operand is not one element repeated."""
    pairs = zip(x.layout.shape, x.layout.strides, strict=True)
    return {dim for dim, (n, stride) in enumerate(pairs) if n != 1 and stride != 0}
