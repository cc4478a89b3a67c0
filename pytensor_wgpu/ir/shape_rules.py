"""The shape rules of the op table, each as `rule(*inputs, *outputs, **attrs)`: whether these fit together.

A rule may also refuse by raising IndexError, TypeError or ValueError, as unpacking a wrong shape does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .dtypes import DType, bool_, float32, int32, int64
from .layout import Layout, Window
from .quantization import Packing

INDICES = (int64, int32)


class TensorType(NamedTuple):
    """What a rule sees of an input or an output. All floating point types count as float32."""

    shape: Any  # None for a Python number
    dtype: DType


def _same_dtype(*things: TensorType) -> bool:
    return len({each.dtype for each in things}) == 1


def _span(out: TensorType, *inputs: TensorType) -> bool:
    return all(each.shape in (None, out.shape) for each in inputs)


def _without(shape: tuple[int, ...], dim: int) -> tuple[int, ...]:
    if not 0 <= dim < len(shape):
        raise IndexError
    return shape[:dim] + shape[dim + 1 :]


def _places(image: Sequence[int], geometry: Sequence[Window]) -> tuple[int, ...]:
    """How often each window fits along the last one or two dimensions."""
    numbers = [each for window in geometry for each in zip(window, (1, 1, 1, 0, 0), strict=True)]
    are_windows = len(geometry) in (1, 2) and all(isinstance(each, Window) for each in geometry)
    if not are_windows or not all(type(n) is int and n >= least for n, least in numbers):
        raise ValueError
    places = tuple(w.places(n) for w, n in zip(geometry, image[-len(geometry) :], strict=True))
    if min(places) < 1:
        raise ValueError
    return places


def elementwise(*things: TensorType) -> bool:
    return _same_dtype(*things) and _span(things[-1], *things)


def predicate(*things: TensorType) -> bool:
    *inputs, out = things
    return _same_dtype(*inputs) and out.dtype is bool_ and _span(out, *inputs)


def where(condition: TensorType, a: TensorType, b: TensorType, out: TensorType) -> bool:
    return elementwise(a, b, out) and _span(out, condition)


def require(holds: TensorType, value: TensorType, fallback: TensorType, out: TensorType, **_: Any) -> bool:
    return where(holds, value, fallback, out) and out.dtype.is_integer and holds.shape is not None


def random(*things: TensorType, kind: str) -> bool:
    *stream, out = things
    dtype = {"uniform": float32, "normal": float32, "bits": int32}.get(kind)
    return set(stream) == {((), int32)} and out.dtype is dtype


def reduction(x: TensorType, out: TensorType, dims: tuple[int, ...]) -> bool:
    kept = tuple(1 if d in dims else n for d, n in enumerate(x.shape))
    are_valid = len(set(dims)) == len(dims) and all(type(d) is int and d >= 0 and x.shape[d] for d in dims)
    return are_valid and out == (kept, x.dtype)


def total(*things: TensorType, **_: Any) -> bool:
    return _same_dtype(*things) and things[-1].shape == ()


def by_row(*things: TensorType, **_: Any) -> bool:
    return len(set(things)) == 1 and len(things[0].shape) > 0


def argsort(x: TensorType, out: TensorType, descending: bool) -> bool:
    return len(x.shape) > 0 and out.shape == x.shape and out.dtype in INDICES


def keep_top(x: TensorType, weight: TensorType, limit: TensorType, out: TensorType) -> bool:
    return by_row(x, weight, out) and limit == ((*x.shape[:-1], 1), x.dtype)


def arg_extreme(x: TensorType, out: TensorType) -> bool:
    return x.shape[-1] > 0 and out.shape == x.shape[:-1] and out.dtype in INDICES


def gather(x: TensorType, index: TensorType, out: TensorType, dim: int) -> bool:
    is_aligned = _without(x.shape, dim) == _without(index.shape, dim)
    return is_aligned and index.dtype in INDICES and out == (index.shape, x.dtype)


def scatter(
    base: TensorType, index: TensorType, source: TensorType, out: TensorType, dim: int, accumulate: bool
) -> bool:
    return gather(base, index, source, dim) and out == base


def assign(base: TensorType, source: TensorType, *rest: TensorType, layout: Layout) -> bool:
    is_source = source.dtype is base.dtype and source.shape in (None, layout.shape)
    return is_source and layout.lies_within(math.prod(base.shape)) and rest[-1] == base


def write_rows(base: TensorType, source: TensorType, start: TensorType, out: TensorType) -> bool:
    """The source replaces the rows of each of the base's matrices from `start` on."""
    dim = len(base.shape) - 2
    fits = _without(source.shape, dim) == _without(base.shape, dim) and source.shape[-2] <= base.shape[-2]
    return fits and _same_dtype(base, source) and start.dtype in INDICES and not start.shape and out == base


def cat(*things: TensorType, dim: int) -> bool:
    *parts, out = things
    are_aligned = all(_without(part.shape, dim) == _without(out.shape, dim) for part in parts)
    return are_aligned and _same_dtype(*things) and sum(part.shape[dim] for part in parts) == out.shape[dim]


def overlap_add(x: TensorType, out: TensorType, dim: int, step: int, dilation: int) -> bool:
    return (
        min(step, dilation) > 0
        and _same_dtype(x, out)
        and _without(x.shape[:-1], dim) == _without(out.shape, dim)
        and (x.shape[dim] - 1) * step + (x.shape[-1] - 1) * dilation < out.shape[dim]
    )


def matmul(a: TensorType, b: TensorType, out: TensorType) -> bool:
    (*batch, rows, inner), columns = a.shape, b.shape[-1]
    shapes = (*batch, inner, columns), (*batch, rows, columns)
    return inner > 0 and (b.shape, out.shape) == shapes and _same_dtype(a, b, out)


def dequantize(words: TensorType, out: TensorType, packing: Packing) -> bool:
    rows = words.shape[0]
    return words == ((rows, packing.row_words), int32) and out == ((rows, packing.columns), float32)


def quantized_matmul(
    x: TensorType, words: TensorType, out: TensorType, packing: Packing, transposed: bool
) -> bool:
    weight = TensorType((words.shape[0], packing.columns), float32)
    seen = TensorType(weight.shape[::-1], float32) if transposed else weight
    return dequantize(words, weight, packing) and matmul(x, seen, out)


def conv(image: TensorType, weight: TensorType, result: TensorType, geometry: Any, groups: int) -> bool:
    (batch, channels, *size), (filters, per_group, *taps) = image.shape, weight.shape
    return (
        min(groups, *weight.shape) > 0
        and (filters % groups, per_group * groups, len(size)) == (0, channels, len(geometry))
        and result.shape == (batch, filters, *_places(size, geometry))
        and taps == [window.size for window in geometry]
        and _same_dtype(image, weight, result)
    )


def conv_input_grad(g: TensorType, weight: TensorType, out: TensorType, size: Any, **attrs: Any) -> bool:
    return conv(out, weight, g, **attrs) and size == out.shape[2:]


def conv_weight_grad(g: TensorType, image: TensorType, out: TensorType, **attrs: Any) -> bool:
    return conv(image, out, g, **attrs)


def pool(x: TensorType, out: TensorType, *chosen: TensorType, geometry: Any, **_: Any) -> bool:
    rank, shape = len(geometry), (*x.shape[: -len(geometry)], *_places(x.shape, geometry))
    return (
        len(x.shape) - rank in (1, 2)
        and 0 not in x.shape[-rank:]
        and all(2 * each.before <= each.size and each.before <= each.after for each in geometry)
        and out == (shape, x.dtype)
        and all(each.shape == shape and each.dtype in INDICES for each in chosen)
    )


def pool_backward(g: TensorType, *rest: TensorType, geometry: Any, size: Any, **_: Any) -> bool:
    *chosen, out = rest
    return pool(out, g, *chosen, geometry=geometry) and size == out.shape[-len(geometry) :]


def adaptive_pool(x: TensorType, out: TensorType, *places: TensorType, size: Any, **_: Any) -> bool:
    rank, shape = len(size), (*x.shape[: -len(size)], *size)
    return (
        rank in (1, 2)
        and len(x.shape) > rank
        and min(*size, *x.shape[-rank:]) > 0
        and out == (shape, x.dtype)
        and all(each.shape == shape and each.dtype in INDICES for each in places)
    )


def adaptive_max_pool_backward(g: TensorType, places: TensorType, out: TensorType, size: Any) -> bool:
    return adaptive_pool(g, out, size=size) and places.shape == g.shape and places.dtype in INDICES


def layer_norm(x: TensorType, weight: TensorType, bias: TensorType, *outputs: TensorType, **_: Any) -> bool:
    rows, width = x.shape
    per_row = (rows, 1), float32
    are_vectors = _same_dtype(x, weight, bias) and {weight.shape, bias.shape} <= {None, (width,)}
    return are_vectors and outputs == (x, per_row, per_row)


def layer_norm_backward(g: TensorType, x: TensorType, *rest: TensorType, centred: bool) -> bool:
    weight, mean, rstd, out = rest
    return g == x and layer_norm(x, weight, weight, out, mean, rstd)


def batch_norm(x: TensorType, weight: TensorType, bias: TensorType, *outputs: TensorType, eps: float) -> bool:
    per_channel = (x.shape[1],), float32
    are_vectors = _same_dtype(x, weight, bias) and {weight.shape, bias.shape} <= {None, (x.shape[1],)}
    return are_vectors and outputs == (x, per_channel, per_channel)


def batch_norm_backward(g: TensorType, x: TensorType, *rest: TensorType, eps: float) -> bool:
    """Its outputs are the gradients of the input, the weight and the bias."""
    weight, mean, variance, *outputs = rest
    return batch_norm(x, weight, weight, *outputs, eps=eps) and outputs == [g, mean, variance]


def batch_norm_eval(x: TensorType, *rest: TensorType) -> bool:
    mean, variance, weight, bias, eps, out = rest
    shapes = {mean.shape, variance.shape, weight.shape or mean.shape, bias.shape or mean.shape}
    return _same_dtype(x, *rest) and shapes == {(x.shape[1],)} and eps.shape is None and out == x


def cross_entropy(logits: TensorType, labels: TensorType, *per_row: TensorType) -> bool:
    rows, _ = logits.shape
    return labels.shape == (rows, 1) and labels.dtype in INDICES and set(per_row) == {((rows, 1), float32)}


def cross_entropy_backward(g: TensorType, logits: TensorType, labels: TensorType, *rest: TensorType) -> bool:
    return cross_entropy(logits, labels, g, *rest[:-1]) and rest[-1] == logits


def linear_cross_entropy(
    *things: TensorType, smoothing: float, packing: Packing | None, wanted: Sequence[str] = ()
) -> bool:
    """With `wanted`, this is the rule of the backward op, whose outputs are those gradients."""
    x, weight, bias, labels, *rest = things
    (rows, width), (classes, _) = x.shape, weight.shape
    gradients, per_row = {"x": x, "weight": weight, "bias": bias}, ((rows, 1), float32)
    return (
        (packing.columns if packing else weight.shape[1], labels.shape) == (width, (rows,))
        and bias.shape in (None, (classes,))
        and rest == [per_row, per_row, *map(gradients.get, wanted)]
    )


def attention(*things: TensorType, wanted: Sequence[str] = (), **_: Any) -> bool:
    """With `wanted`, this is the rule of the backward op, which gives a gradient for each query head."""
    q, k, v, bias, _past, _stream, out, statistics, *backward = things
    (*batch, queries, heads, width), (keys, key_heads, value_width) = q.shape, v.shape[-3:]
    shapes = {"q": q.shape, "k": (*batch, keys, heads, width), "v": (*batch, keys, heads, value_width)}
    shapes["bias"] = (*batch, heads, queries, keys)
    return (
        (k.shape, v.shape[:-3]) == ((*batch, keys, key_heads, width), tuple(batch))
        and key_heads > 0
        and heads % key_heads == 0
        and bias.shape in (None, shapes["bias"])
        and (out.shape, statistics.shape) == ((*q.shape[:-1], value_width), (*q.shape[:-1], 2))
        and [each.shape for each in backward] == ([out.shape, *map(shapes.get, wanted)] if wanted else [])
    )


def cached_attention(qkv: TensorType, cache: TensorType, *rest: TensorType, **_: Any) -> bool:
    position, q_gain, k_gain, turns, out, extended = rest
    (count, heads, width), (key_heads, _, length, _) = out.shape, cache.shape
    return (
        (qkv.shape, cache.shape) == ((count, heads + 2 * key_heads, width), (key_heads, 2, length, width))
        and key_heads > 0
        and heads % key_heads == 0
        and position.dtype in INDICES
        and {q_gain.shape, k_gain.shape} <= {None, (width,)}
        and turns.shape in (None, (count, 2, width))
        and extended == cache
    )


def foreach(coefficients: TensorType, *rest: TensorType, update: Any, rows: Any, is_gated: bool) -> bool:
    """Each member's last `update.changed` tensors have an output like them."""
    count = update.changed * len(rows)
    tensors, width = rest[: -count - is_gated], (len(rest) - count - is_gated) // len(rows)
    changed = tuple(each for n, each in enumerate(tensors) if n % width >= width - update.changed)
    return max(rows) < coefficients.shape[0] and changed == rest[-count:]


def step_coefficients(settings: TensorType, steps: TensorType, *rest: TensorType, rows: Any) -> bool:
    return rest[-2:] == (steps, ((*steps.shape, math.prod(settings.shape)), float32))
