"""The op table: one entry for each primitive that a graph may hold.

Backends, saved graphs and ONNX key their rules on these names. Where one has no rule for an op, the op's
composed form stands in. That form is written in tensor ops, so it is registered beside the op's derivative.
Saved graphs name these ops, so an entry that one can hold keeps its name and its meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import shape_rules as rules
from .dtypes import DType, bool_, float32, int8, int16, int32, int64, uint8
from .graph import Input, Node, Scalar
from .layout import Layout, Shape
from .quantization import Packing
from .shape_rules import INDICES, TensorType

FLOAT, BOOL, INTEGERS = (float32,), (bool_,), (int64, int32, int16, int8, uint8)
NUMERIC, LOGICAL, ANY = (*FLOAT, *INTEGERS), (*INTEGERS, *BOOL), (*FLOAT, *INTEGERS, *BOOL)


@dataclass
class Primitive:
    arity: int | None  # None for one or more inputs
    dtypes: tuple[DType, ...]  # of the first input; the shape rule relates the others to it
    shape_rule: Callable[..., Any]
    attrs: Mapping[str, type] = field(default_factory=dict)
    outputs: int | None = 1  # None if the attributes decide
    is_elementwise: bool = False  # a function of numbers, with no attributes, which kernels can fuse
    keeps_float16: bool = False  # it takes halves as they are; other ops get them as float32
    ufunc: np.ufunc | None = None  # NumPy's function, if it does exactly this
    composed_form: Callable[..., Any] | None = None  # set by `core.dispatch.composed_form`


def _elementwise(arity: int, dtypes: tuple[DType, ...], ufunc: np.ufunc | None = None) -> Primitive:
    return Primitive(arity, dtypes, rules.elementwise, is_elementwise=True, ufunc=ufunc)


def _predicate(arity: int, dtypes: tuple[DType, ...], ufunc: np.ufunc | None = None) -> Primitive:
    return Primitive(arity, dtypes, rules.predicate, is_elementwise=True, ufunc=ufunc)


_HEAD = {"smoothing": float, "packing": object}
_CONV = {"geometry": tuple, "groups": int}
_AVERAGE = {"geometry": tuple, "count_include_pad": bool, "divisor": int}
_ATTENTION = {"scale": float, "causal": bool, "window": object, "dropout": float}

OPS: dict[str, Primitive] = {
    "add": _elementwise(2, ANY, np.add),
    "sub": _elementwise(2, NUMERIC, np.subtract),
    "mul": _elementwise(2, ANY, np.multiply),
    "div": _elementwise(2, FLOAT, np.divide),
    "floor_divide": _elementwise(2, NUMERIC, np.floor_divide),
    "trunc_divide": _elementwise(2, NUMERIC),
    "remainder": _elementwise(2, NUMERIC, np.remainder),
    "fmod": _elementwise(2, NUMERIC, np.fmod),
    "pow": _elementwise(2, NUMERIC),
    "maximum": _elementwise(2, ANY, np.maximum),
    "minimum": _elementwise(2, ANY, np.minimum),
    "atan2": _elementwise(2, FLOAT, np.arctan2),
    "and": _elementwise(2, LOGICAL, np.bitwise_and),
    "or": _elementwise(2, LOGICAL, np.bitwise_or),
    "xor": _elementwise(2, LOGICAL, np.bitwise_xor),
    "not": _elementwise(1, LOGICAL, np.invert),
    "neg": _elementwise(1, NUMERIC, np.negative),
    "abs": _elementwise(1, ANY, np.abs),
    "sign": _elementwise(1, ANY),
    "floor": _elementwise(1, FLOAT, np.floor),
    "ceil": _elementwise(1, FLOAT, np.ceil),
    "round": _elementwise(1, FLOAT, np.rint),
    "trunc": _elementwise(1, FLOAT, np.trunc),
    "exp": _elementwise(1, FLOAT, np.exp),
    "expm1": _elementwise(1, FLOAT, np.expm1),
    "log": _elementwise(1, FLOAT, np.log),
    "log1p": _elementwise(1, FLOAT, np.log1p),
    "sqrt": _elementwise(1, FLOAT, np.sqrt),
    "rsqrt": _elementwise(1, FLOAT),
    "sin": _elementwise(1, FLOAT, np.sin),
    "cos": _elementwise(1, FLOAT, np.cos),
    "tanh": _elementwise(1, FLOAT, np.tanh),
    "sigmoid": _elementwise(1, FLOAT),
    "erf": _elementwise(1, FLOAT),
    "gelu": _elementwise(1, FLOAT),
    "gelu_slope": _elementwise(1, FLOAT),
    "gelu_tanh": _elementwise(1, FLOAT),
    "gelu_tanh_slope": _elementwise(1, FLOAT),
    "hardswish": _elementwise(1, FLOAT),
    "eq": _predicate(2, ANY, np.equal),
    "ne": _predicate(2, ANY, np.not_equal),
    "lt": _predicate(2, ANY, np.less),
    "le": _predicate(2, ANY, np.less_equal),
    "isnan": _predicate(1, FLOAT, np.isnan),
    "isinf": _predicate(1, FLOAT, np.isinf),
    "copy": Primitive(1, ANY, rules.elementwise, is_elementwise=True, keeps_float16=True),
    "cast": Primitive(1, ANY, lambda x, out: x.shape == out.shape, is_elementwise=True, keeps_float16=True),
    "where": Primitive(3, BOOL, rules.where, is_elementwise=True),
    # Checks, which raise for a wrong value.
    "require": Primitive(3, BOOL, rules.require, {"message": str, "is_index": bool}),
    "in_range": Primitive(1, INDICES, lambda x, out, **_: x == out, {"name": str, "size": int, "wrap": bool}),
    # Making and moving elements. The last input of an `_at` op shifts its view when the graph runs.
    "iota": Primitive(0, (), lambda out: out.dtype in INDICES),
    "random": Primitive(3, (int32,), rules.random, {"kind": str}),
    "barrier": Primitive(1, ANY, rules.elementwise),
    "bitcast": Primitive(1, ANY, lambda x, out: x.shape == out.shape, keeps_float16=True),
    "copy_at": Primitive(2, ANY, lambda x, shift, out: x == out),
    "assign": Primitive(2, ANY, rules.assign, {"layout": Layout}, keeps_float16=True),
    "assign_at": Primitive(3, ANY, rules.assign, {"layout": Layout}),
    "write_rows": Primitive(3, ANY, rules.write_rows),
    "gather": Primitive(2, ANY, rules.gather, {"dim": int}, keeps_float16=True),
    "scatter": Primitive(3, ANY, rules.scatter, {"dim": int, "accumulate": bool}),
    "cat": Primitive(None, ANY, rules.cat, {"dim": int}, keeps_float16=True),
    "overlap_add": Primitive(1, NUMERIC, rules.overlap_add, {"dim": int, "step": int, "dilation": int}),
    # Reductions, which keep the reduced dimensions, and ops along the last dimension.
    "sum": Primitive(1, NUMERIC, rules.reduction, {"dims": tuple}),
    "prod": Primitive(1, NUMERIC, rules.reduction, {"dims": tuple}),
    "amax": Primitive(1, ANY, rules.reduction, {"dims": tuple}),
    "amin": Primitive(1, ANY, rules.reduction, {"dims": tuple}),
    "argmax": Primitive(1, ANY, rules.arg_extreme),
    "argmin": Primitive(1, ANY, rules.arg_extreme),
    "argsort": Primitive(1, ANY, rules.argsort, {"descending": bool}),
    "keep_top": Primitive(3, FLOAT, rules.keep_top),
    "cumsum": Primitive(1, NUMERIC, rules.by_row),
    "dft": Primitive(
        1, FLOAT, lambda x, out, **_: x == out and x.shape[-2:] == (x.shape[-2], 2), {"inverse": bool}
    ),
    "softmax": Primitive(1, FLOAT, rules.by_row),
    "log_softmax": Primitive(1, FLOAT, rules.by_row),
    "softmax_backward": Primitive(2, FLOAT, rules.by_row),
    "attention_weights": Primitive(
        1,
        FLOAT,
        lambda x, out, **_: x == out and len(x.shape) > 1 and x.shape[-1],
        {"scale": float, "causal": bool},
    ),
    # Layers. The second output of max_pool numbers the winning tap of each window, and that of
    # adaptive_max_pool the winning place of each plane.
    "matmul": Primitive(2, NUMERIC, rules.matmul),
    "quantized_matmul": Primitive(2, FLOAT, rules.quantized_matmul, {"packing": Packing, "transposed": bool}),
    "dequantize": Primitive(1, (int32,), rules.dequantize, {"packing": Packing}),
    "conv": Primitive(2, FLOAT, rules.conv, _CONV),
    "conv_input_grad": Primitive(2, FLOAT, rules.conv_input_grad, {**_CONV, "size": tuple}),
    "conv_weight_grad": Primitive(2, FLOAT, rules.conv_weight_grad, _CONV),
    "relu_backward": Primitive(2, FLOAT, rules.elementwise),
    "max_pool": Primitive(1, ANY, rules.pool, {"geometry": tuple}, outputs=2, keeps_float16=True),
    "max_pool_backward": Primitive(2, FLOAT, rules.pool_backward, {"geometry": tuple, "size": tuple}),
    "avg_pool": Primitive(1, FLOAT, rules.pool, _AVERAGE),
    "avg_pool_backward": Primitive(1, FLOAT, rules.pool_backward, {**_AVERAGE, "size": tuple}),
    "adaptive_avg_pool": Primitive(1, FLOAT, rules.adaptive_pool, {"size": tuple, "transposed": bool}),
    "adaptive_max_pool": Primitive(1, FLOAT, rules.adaptive_pool, {"size": tuple}, outputs=2),
    "adaptive_max_pool_backward": Primitive(2, FLOAT, rules.adaptive_max_pool_backward, {"size": tuple}),
    "layer_norm": Primitive(3, FLOAT, rules.layer_norm, {"eps": float, "centred": bool}, outputs=3),
    "layer_norm_backward": Primitive(5, FLOAT, rules.layer_norm_backward, {"centred": bool}),
    "batch_norm": Primitive(3, FLOAT, rules.batch_norm, {"eps": float}, outputs=3),
    "batch_norm_backward": Primitive(5, FLOAT, rules.batch_norm_backward, {"eps": float}, outputs=3),
    "batch_norm_eval": Primitive(6, FLOAT, rules.batch_norm_eval),
    "attention": Primitive(6, FLOAT, rules.attention, _ATTENTION, outputs=2),
    "attention_backward": Primitive(9, FLOAT, rules.attention, {**_ATTENTION, "wanted": tuple}, outputs=None),
    "cached_attention": Primitive(
        6, FLOAT, rules.cached_attention, {"normalises": bool, "eps": float}, outputs=2
    ),
    # Losses.
    "cross_entropy": Primitive(2, FLOAT, rules.cross_entropy, outputs=3),
    "cross_entropy_backward": Primitive(5, FLOAT, rules.cross_entropy_backward),
    "linear_cross_entropy": Primitive(
        4, FLOAT, rules.linear_cross_entropy, _HEAD, outputs=2, keeps_float16=True
    ),
    "linear_cross_entropy_backward": Primitive(
        6, FLOAT, rules.linear_cross_entropy, {**_HEAD, "wanted": tuple}, outputs=None, keeps_float16=True
    ),
    "counted_labels": Primitive(
        1, INTEGERS, lambda x, *out, ignored: out == (x, (x.shape, bool_)), {"ignored": int}, outputs=2
    ),
    "counted_mean": Primitive(
        2,
        FLOAT,
        lambda x, counts, *out: counts == (x.shape, bool_) and set(out) == {((), float32)},
        outputs=2,
    ),
    # Optimizers.
    "sum_of_squares": Primitive(None, FLOAT, rules.total),
    "total_norm": Primitive(None, FLOAT, rules.total, {"order": float}),
    "step_coefficients": Primitive(None, FLOAT, rules.step_coefficients, {"rows": object}, outputs=2),
    "foreach": Primitive(
        None, FLOAT, rules.foreach, {"update": object, "rows": tuple, "is_gated": bool}, outputs=None
    ),
    # A user's kernel, whose own function gives its shape.
    "custom": Primitive(
        None,
        ANY,
        lambda *_, **__: True,
        {"name": str, "source": str, "parameters": tuple, "reference": object},
    ),
}


def is_depthwise(op: str, second: Shape, groups: int) -> bool:
    """Whether each of a convolution's filters sees one channel. `second` is the shape of its second input."""
    return groups > 1 and second[1] == (groups if op == "conv_weight_grad" else 1)


def is_well_formed(node: Node) -> bool:
    """Whether a node's inputs, attributes and outputs fit its entry. The attributes may hold anything."""
    op = OPS.get(node.op)
    if op is None or node.attrs.keys() != op.attrs.keys():
        return False
    inputs, outputs = list(map(_type_of, node.inputs)), [_type_of(each.whole()) for each in node.outputs]
    try:
        return bool(
            op.arity in (None, len(inputs))
            and op.outputs in (None, len(outputs))
            and (op.arity == 0 or inputs[0].dtype in op.dtypes)
            and all(kind in (object, type(node.attrs[name])) for name, kind in op.attrs.items())
            and op.shape_rule(*inputs, *outputs, **node.attrs)
        )
    except (IndexError, TypeError, ValueError):
        return False


def _type_of(thing: Input) -> TensorType:
    shape = None if isinstance(thing, Scalar) else tuple(thing.layout.shape)
    return TensorType(shape, float32 if thing.dtype.is_floating_point else thing.dtype)
