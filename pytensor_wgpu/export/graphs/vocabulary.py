"""The ops that a saved graph may hold, and what makes each well formed.

Files are opened for ever, so an entry never changes its meaning and never leaves. An op of the library that
is not here is saved as its composed form. `from_library` and `to_library` are where the two may drift apart.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...ir.layout import Layout, dense
from ...ir.windows import Window
from .program import Slot

FLOAT, LONG, INT, BYTE, BOOL = "float32", "int64", "int32", "uint8", "bool"
INDICES, INTEGERS = (LONG, INT), (LONG, INT, BYTE)
NUMERIC, LOGICAL, ANY = (FLOAT, *INTEGERS), (*INTEGERS, BOOL), (FLOAT, *INTEGERS, BOOL)


class Given(NamedTuple):
    """An op's input. A plain number has no shape."""

    shape: Any
    dtype: str


class Form(NamedTuple):
    """`fits(*inputs, *outputs, **attrs)` may also refuse by raising IndexError, TypeError or ValueError."""

    inputs: int | None  # None for any number
    fits: Callable[..., Any]
    attrs: Mapping[str, type] = {}
    outputs: int = 1


def reaches_within(layout: Layout, size: int) -> bool:
    numbers = (*layout.shape, *layout.strides, layout.offset)
    return (
        len(layout.shape) == len(layout.strides)
        and all(type(each) is int and each >= 0 for each in numbers)
        and (0 in layout.shape or layout.last < size)
    )


def _same(dtypes: Sequence[str], *things: Any) -> bool:
    return things[0].dtype in dtypes and all(each.dtype == things[0].dtype for each in things)


def _spans(out: Slot, *inputs: Given) -> bool:
    return all(each.shape in (None, out.shape) for each in inputs)


def _elementwise(count: int, dtypes: Sequence[str], gives: str | None = None) -> Form:
    def fits(*things: Any) -> bool:
        *inputs, out = things
        return _same(dtypes, *inputs) and out.dtype == (gives or inputs[0].dtype) and _spans(out, *inputs)

    return Form(count, fits)


def _where(condition: Given, a: Given, b: Given, out: Slot) -> bool:
    return condition.dtype == BOOL and _same(ANY, a, b, out) and _spans(out, condition, a, b)


def _require(holds: Given, value: Given, fallback: Given, out: Slot, message: str, is_index: bool) -> bool:
    return _where(holds, value, fallback, out) and out.dtype in INTEGERS and holds.shape is not None


def _random(*things: Any, kind: str) -> bool:
    *stream, out = things
    return set(stream) == {((), INT)} and out.dtype == {"uniform": FLOAT, "normal": FLOAT, "bits": INT}.get(
        kind
    )


def _reduction(dtypes: Sequence[str]) -> Form:
    def fits(x: Given, out: Slot, dims: tuple[int, ...]) -> bool:
        kept = tuple(1 if d in dims else n for d, n in enumerate(x.shape))
        is_valid = len(set(dims)) == len(dims) and all(type(d) is int and d >= 0 and x.shape[d] for d in dims)
        return is_valid and out.shape == kept and _same(dtypes, x, out)

    return Form(1, fits, {"dims": tuple})


def _by_row(dtypes: Sequence[str], gives: Sequence[str] = (), **attrs: type) -> Form:
    def fits(x: Given, out: Slot, **_: Any) -> bool:
        return (
            x.dtype in dtypes and bool(x.shape) and out.shape == x.shape and out.dtype in (gives or [x.dtype])
        )

    return Form(1, fits, attrs)


def _attention_weights(x: Given, out: Slot, scale: float, causal: bool) -> bool:
    return len(x.shape) > 1 and x.shape[-1] > 0 and out == x and x.dtype == FLOAT


def _arg_extreme(x: Given, out: Slot) -> bool:
    return x.shape[-1] > 0 and out.shape == x.shape[:-1] and out.dtype in INDICES


def _but(shape: tuple[int, ...], dim: int) -> tuple[int, ...]:
    if not 0 <= dim < len(shape):
        raise IndexError
    return shape[:dim] + shape[dim + 1 :]


def _gather(x: Given, index: Given, out: Slot, dim: int) -> bool:
    return (
        index.dtype in INDICES
        and _but(x.shape, dim) == _but(index.shape, dim)
        and out == (index.shape, x.dtype)
    )


def _scatter(base: Given, index: Given, source: Given, out: Slot, dim: int, accumulate: bool) -> bool:
    return _gather(base, index, Slot(*source), dim) and out == base


def _assign(base: Given, source: Given, out: Slot, **place: Any) -> bool:
    layout = Layout(**place)
    return (
        reaches_within(layout, dense(out.shape).size)
        and out == base
        and source.dtype == out.dtype
        and source.shape in (None, layout.shape)
    )


def _cat(*things: Any, dim: int) -> bool:
    *parts, out = things
    return (
        bool(parts)
        and _same(ANY, *things)
        and all(_but(part.shape, dim) == _but(out.shape, dim) for part in parts)
        and sum(part.shape[dim] for part in parts) == out.shape[dim]
    )


def _overlap_add(x: Given, out: Slot, dim: int, step: int, dilation: int) -> bool:
    return (
        min(step, dilation) > 0
        and _same(NUMERIC, x, out)
        and _but(x.shape[:-1], dim) == _but(out.shape, dim)
        and (x.shape[dim] - 1) * step + (x.shape[-1] - 1) * dilation < out.shape[dim]
    )


def _matmul(a: Given, b: Given, out: Slot) -> bool:
    (*batch, rows, inner), columns = a.shape, b.shape[-1]
    shapes = (*batch, inner, columns), (*batch, rows, columns)
    return inner > 0 and (b.shape, out.shape) == shapes and _same(NUMERIC, a, b, out)


def _layer_norm(x: Given, weight: Given, bias: Given, *outputs: Slot, eps: float, centred: bool) -> bool:
    rows, width = x.shape
    per_row = (rows, 1), FLOAT
    return (
        _same([FLOAT], x, weight, bias)
        and {weight.shape, bias.shape} <= {None, (width,)}
        and outputs == (x, per_row, per_row)
    )


def _convolution(arrange: Callable[..., tuple[Any, Any, Any]]) -> Form:
    """The three products relate the same three tensors: an image, a weight, and what convolution gives."""

    def fits(*things: Any, windows: tuple[tuple[int, ...], ...], groups: int) -> bool:
        image, weight, result = (each.shape for each in arrange(*things))
        geometry = [Window(*each) for each in windows]
        if not all(type(n) is int and n >= least for w in geometry for n, least in zip(w, (1, 1, 1, 0, 0))):  # noqa: B905
            return False
        places = [window.places(length) for window, length in zip(geometry, image[2:], strict=True)]
        return (
            len(geometry) in (1, 2)
            and min(groups, *weight, *places) > 0
            and weight[0] % groups == 0
            and (weight[1] * groups, *weight[2:]) == (image[1], *(window.size for window in geometry))
            and result == (image[0], weight[0], *places)
            and _same([FLOAT], *things)
        )

    return Form(2, fits, {"windows": tuple, "groups": int})


def _each(names: str, form: Form) -> dict[str, Form]:
    return dict.fromkeys(names.split(), form)


VOCABULARY: dict[str, Form] = {
    **_each("add mul maximum minimum", _elementwise(2, ANY)),
    **_each("sub pow floor_divide trunc_divide remainder fmod", _elementwise(2, NUMERIC)),
    **_each("div atan2", _elementwise(2, [FLOAT])),
    **_each("eq ne lt le", _elementwise(2, ANY, BOOL)),
    **_each("and or xor", _elementwise(2, LOGICAL)),
    "not": _elementwise(1, LOGICAL),
    **_each("copy abs sign", _elementwise(1, ANY)),
    **_each("neg floor ceil round trunc", _elementwise(1, NUMERIC)),
    **_each("exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid erf", _elementwise(1, [FLOAT])),
    **_each("gelu gelu_slope gelu_tanh gelu_tanh_slope", _elementwise(1, [FLOAT])),
    **_each("isnan isinf", _elementwise(1, [FLOAT], BOOL)),
    "cast": Form(1, lambda x, out: x.shape == out.shape),
    "where": Form(3, _where),
    "require": Form(3, _require, {"message": str, "is_index": bool}),
    "iota": Form(0, lambda out: out.dtype in INDICES),
    "random": Form(3, _random, {"kind": str}),
    **_each("sum prod", _reduction(NUMERIC)),
    **_each("amax amin", _reduction(ANY)),
    **_each("argmax argmin", Form(1, _arg_extreme)),
    "cumsum": _by_row(NUMERIC),
    "argsort": _by_row(ANY, INDICES, descending=bool),
    **_each("softmax log_softmax", _by_row([FLOAT])),
    "attention_weights": Form(1, _attention_weights, {"scale": float, "causal": bool}),
    "gather": Form(2, _gather, {"dim": int}),
    "scatter": Form(3, _scatter, {"dim": int, "accumulate": bool}),
    "assign": Form(2, _assign, {"shape": tuple, "strides": tuple, "offset": int}),
    "cat": Form(None, _cat, {"dim": int}),
    "overlap_add": Form(1, _overlap_add, {"dim": int, "step": int, "dilation": int}),
    "matmul": Form(2, _matmul),
    "layer_norm": Form(3, _layer_norm, {"eps": float, "centred": bool}, outputs=3),
    "conv": _convolution(lambda image, weight, out: (image, weight, out)),
    "conv_input_grad": _convolution(lambda result, weight, out: (out, weight, result)),
    "conv_weight_grad": _convolution(lambda result, image, out: (image, out, result)),
}


def is_well_formed(
    name: str, inputs: Sequence[Given], attrs: Mapping[str, Any], outputs: Sequence[Slot]
) -> bool:
    form = VOCABULARY[name]
    if form.inputs not in (None, len(inputs)) or form.outputs != len(outputs):
        return False
    if {key: type(value) for key, value in attrs.items()} != form.attrs:
        return False
    try:
        return bool(form.fits(*inputs, *outputs, **attrs))
    except (IndexError, TypeError, ValueError):
        return False


def from_library(name: str, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """A recorded op's attributes, as they are stored."""
    if name == "assign":
        return attrs["layout"]._asdict()
    if name.startswith("conv"):
        return {"windows": tuple(map(tuple, attrs["geometry"])), "groups": attrs["groups"]}
    return {key: VOCABULARY[name].attrs[key](value) for key, value in attrs.items()}


def to_library(name: str, attrs: dict[str, Any], out: Slot) -> dict[str, Any]:
    if name == "assign":
        return {"layout": Layout(**attrs)}
    if name.startswith("conv"):
        size = {"size": out.shape[2:]} if name == "conv_input_grad" else {}
        return {
            "geometry": tuple(Window(*each) for each in attrs["windows"]),
            "groups": attrs["groups"],
        } | size
    return attrs
