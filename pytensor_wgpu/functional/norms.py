"""Normalisation. With `n = (x - mean) * rstd`, the gradient is `rstd * (g - mean(g) - n * mean(g * n))`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core import Tensor
from ..core.dispatch import composed_form, emit, emit_many
from ..core.modes import activation_dtype, in_float32, is_grad_enabled, no_grad
from ..core.ops.checks import Dims, as_int, as_shape, expect_floats
from ..core.ops.joining import pad
from ..core.ops.pointwise import mixed_floats, widened
from ..core.ops.views import broadcast_tensors, windows
from ..core.tape import constant, needs_grad, track, track_many
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import finfo, float32, summed_as
from ..ir.graph import Scalar

__all__ = [
    "layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm", "local_response_norm", "normalize",
    "cosine_similarity",
]  # fmt: skip


def _normalise_rows(
    op: str, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centred: bool
) -> Tensor:
    """`x` is (rows, width); the weight and the bias are (width,)."""
    if not x.numel():
        return x * (1 if weight is None else weight) + (0 if bias is None else bias)
    shape, dtype = tuple(x.shape), x.dtype
    gain = Scalar(1.0, dtype) if weight is None else weight
    per_row = ((len(x), 1), summed_as(dtype))
    inputs = [x, gain, Scalar(0.0, dtype) if bias is None else bias]
    out, mean, rstd = emit_many(
        "layer_norm",
        inputs,
        [(shape, activation_dtype(dtype)), per_row, per_row],
        eps=float(eps),
        centred=centred,
    )

    def statistics(x: Tensor, mean: Tensor, rstd: Tensor) -> Sequence[Tensor]:
        """A second derivative needs them as functions of `x`."""
        return (
            _layer_norm(x.to(mean.dtype), 1.0, 0.0, eps, centred)[1:] if is_grad_enabled() else (mean, rstd)
        )

    def by_weight(g: Tensor, x: Tensor, *saved: Tensor) -> Tensor:
        mean, rstd = statistics(x, *saved)
        return (g * ((x - mean) * rstd)).sum(0)

    def by_input(g: Tensor, x: Tensor, gain: Any, *saved: Tensor) -> Tensor:
        return emit(
            "layer_norm_backward", [g, x, gain, *statistics(x, *saved)], shape, dtype, centred=centred
        )

    return track(
        op,
        out,
        (weight, by_weight, x, constant(mean), constant(rstd)),
        (bias, lambda g: widened(g).sum(0)),
        (x, by_input, x, gain, mean, rstd),
    )


@composed_form("layer_norm")
def _layer_norm(
    x: Tensor, weight: Tensor | float, bias: Tensor | float, eps: float, centred: bool
) -> tuple[Tensor, ...]:
    mean = x.mean(-1, keepdim=True) if centred else x.new_zeros(len(x), 1)
    deviation = x - mean if centred else x
    rstd = (deviation.square().mean(-1, keepdim=True) + eps).rsqrt()
    return deviation * rstd * weight + bias, mean, rstd


@composed_form("layer_norm_backward")
def _layer_norm_backward(
    g: Tensor, x: Tensor, weight: Tensor | float, mean: Tensor, rstd: Tensor, centred: bool
) -> Tensor:
    g, normalised = g * weight, (x - mean) * rstd
    residual = g - normalised * (g * normalised).mean(-1, keepdim=True)
    return rstd * (residual - g.mean(-1, keepdim=True) if centred else residual)


def _over_last_dims(
    op: str,
    input: Tensor,
    trailing: int | Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    centred: bool,
) -> Tensor:
    (input, weight, bias), _ = mixed_floats(op, input, weight, bias)
    shape = as_shape(op, [trailing])
    if not shape or input.shape[-len(shape) :] != shape:
        raise ShapeError(f"{op}: an input of shape {input.shape} does not end in normalized_shape {shape}")
    _expect_shapes(op, input, shape, weight=weight, bias=bias)
    rows = input.reshape(math.prod(input.shape[: -len(shape)]), math.prod(shape))
    weight, bias = (each if each is None else each.flatten() for each in (weight, bias))
    return _normalise_rows(op, rows, weight, bias, eps, centred).view(input.shape)


def _expect_shapes(op: str, input: Tensor, shape: tuple[int, ...], **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.shape != shape:
            raise ShapeError(
                f"{op}: an input of shape {input.shape} needs a {name} of shape {shape}, got {tensor.shape}"
            )


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions."""
    return _over_last_dims("layer_norm", input, normalized_shape, weight, bias, eps, centred=True)


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight` over the last dimensions.

    `eps` defaults to the epsilon of float32, or of float64 for such an input.
    """
    expect_floats("rms_norm", input)
    eps = finfo(summed_as(input.dtype)).eps if eps is None else eps
    return _over_last_dims("rms_norm", input, normalized_shape, weight, None, eps, centred=False)


def _channels(op: str, input: Tensor, **per_channel: Tensor | None) -> int:
    if input.ndim < 2:
        raise ShapeError(f"{op}: expected (N, C, ...), got shape {input.shape}")
    _expect_shapes(op, input, (input.shape[1],), **per_channel)
    return input.shape[1]


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.view(len(values), *[1] * (like.ndim - 2))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    out = x if weight is None else x * _per_channel(weight, x)
    return (out if bias is None else out + _per_channel(bias, x)).to(activation_dtype(x.dtype))


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each example of `(N, C, ...)` over each group of its channels."""
    (input, weight, bias), _ = mixed_floats("group_norm", input, weight, bias)
    if _channels("group_norm", input, weight=weight, bias=bias) % as_int(
        "group_norm", "num_groups", num_groups, 1
    ):
        raise ShapeError(
            f"group_norm: the channels of shape {input.shape} do not divide into {num_groups} groups"
        )
    rows = input.reshape(len(input) * num_groups, math.prod(input.shape[1:]) // num_groups)
    return _affine(_normalise_rows("group_norm", rows, None, None, eps, True).view(input.shape), weight, bias)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of `(N, C, ...)`.

    Training uses the batch's statistics, and moves the running ones toward them by `momentum`.
    """
    (input, weight, bias), _ = mixed_floats("batch_norm", input, weight, bias)
    channels = _channels(
        "batch_norm", input, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("batch_norm: outside training, running_mean and running_var are needed")
        return _with_running_statistics(input, running_mean, running_var, weight, bias, eps)

    count = len(input) * math.prod(input.shape[2:])
    if count < 2:
        raise ShapeError(
            f"batch_norm: training needs more than one value per channel, got shape {input.shape}"
        )
    shape, dtype, statistic = tuple(input.shape), input.dtype, ((channels,), summed_as(input.dtype))
    gain = Scalar(1.0, statistic[1]) if weight is None else weight
    inputs = [input, gain, Scalar(0.0, statistic[1]) if bias is None else bias]
    specs = [(shape, activation_dtype(dtype)), statistic, statistic]
    out, mean, variance = emit_many("batch_norm", inputs, specs, eps=float(eps))
    with no_grad():
        for running, seen in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            if running is not None:
                running.lerp_(seen, momentum)

    def derivatives(g: Tensor, x: Tensor, gain: Any, *statistics: Tensor) -> list[Tensor]:
        if is_grad_enabled():  # a second derivative needs them as functions of `x`
            statistics = _batch_norm(x.to(statistic[1]), 1.0, 0.0, eps)[1:]
        specs = [(shape, dtype), statistic, statistic]
        return emit_many("batch_norm_backward", [g, x, gain, *statistics], specs, eps=float(eps))

    saved = input, gain, constant(mean), constant(variance)
    track_many("batch_norm", [out], [input, weight, bias], derivatives, *saved)
    return out


def _with_running_statistics(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Without gradients it is one op, which joins the kernel of the convolution before it."""
    tensors = [each for each in (x, mean, variance, weight, bias) if each is not None]
    dtype = activation_dtype(x.dtype)
    if any(needs_grad(each) or summed_as(each.dtype) is not float32 for each in tensors):
        affine = 1.0 if weight is None else weight, 0.0 if bias is None else bias
        return _batch_norm_eval(x, mean, widened(variance), *affine, eps).to(dtype)
    gain = Scalar(1.0, float32) if weight is None else weight
    inputs: list[Tensor | Scalar] = [
        x,
        mean,
        variance,
        gain,
        Scalar(0.0, float32) if bias is None else bias,
        Scalar(float(eps), float32),
    ]
    return emit("batch_norm_eval", inputs, tuple(x.shape), dtype)


@composed_form("batch_norm_eval")
def _batch_norm_eval(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | float, bias: Tensor | float, eps: float
) -> Tensor:
    """One scale and one shift for each channel, as in PyTorch."""
    scale = (variance + eps).rsqrt() * weight
    return x * _per_channel(scale, x) + _per_channel(bias - mean * scale, x)


def _other_dims(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


@composed_form("batch_norm")
def _batch_norm(x: Tensor, weight: Tensor | float, bias: Tensor | float, eps: float) -> tuple[Tensor, ...]:
    mean = x.mean(_other_dims(x))
    deviation = x - _per_channel(mean, x)
    variance = deviation.square().mean(_other_dims(x))
    scaled = deviation * _per_channel((variance + eps).rsqrt() * weight, x)
    return scaled + (_per_channel(bias, x) if isinstance(bias, Tensor) else bias), mean, variance


@composed_form("batch_norm_backward")
def _batch_norm_backward(
    g: Tensor, x: Tensor, weight: Tensor | float, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, ...]:
    rstd, count = (variance + eps).rsqrt(), x.numel() // max(x.shape[1], 1)
    deviation = x - _per_channel(mean, x)
    by_weight, by_bias = (g * deviation).sum(_other_dims(x)) * rstd, g.sum(_other_dims(x))
    residual = g - _per_channel(by_bias / count, x) - deviation * _per_channel(by_weight * rstd / count, x)
    return residual * _per_channel(rstd * weight, x), by_weight, by_bias


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each example of `(N, C, ...)`.

    With `use_input_stats`, it uses the example's statistics, and moves the running ones toward their mean.
    """
    op = "instance_norm"
    channels = _channels(op, input, running_mean=running_mean, running_var=running_var)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if input.ndim < 3:
        raise ShapeError(f"{op}: expected (N, C, L, ...), got shape {input.shape}")
    out = group_norm(input, channels, weight, bias, eps)
    with no_grad():
        if running_mean is not None:
            running_mean.lerp_(widened(input).mean(_other_dims(input)), momentum)
        if running_var is not None:
            running_var.lerp_(widened(input).flatten(2).var(2).mean(0), momentum)
    return out


@in_float32
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`x / (k + alpha * mean(x²))^beta`, with the mean over `size` neighbouring channels of `(N, C, ...)`."""
    op = "local_response_norm"
    expect_floats(op, input)
    size = as_int(op, "size", size, 1)
    if input.ndim < 3 or not input.shape[1]:
        raise ShapeError(f"{op}: expected (N, C, L, ...), got shape {input.shape}")
    squares = pad(input * input, (*[0, 0] * (input.ndim - 2), size // 2, (size - 1) // 2))
    return input / (windows(squares, 1, size, 1).mean(-1) * alpha + k) ** beta


@in_float32
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """`x / max(‖x‖ₚ, eps)` along `dim`."""
    expect_floats("normalize", input)
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """`x1 · x2 / (max(‖x1‖, eps) * max(‖x2‖, eps))` along `dim`, which is removed."""
    a, b = (normalize(x, dim=dim, eps=eps) for x in broadcast_tensors(x1, x2))
    return (a * b).sum(dim)
