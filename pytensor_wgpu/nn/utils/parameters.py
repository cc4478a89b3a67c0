"""Functions over all of a model's parameters: gradient clipping, and conversion to and from a vector."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ...core import Tensor
from ...core.dispatch import composed_form, emit, expect_tensors
from ...core.foreach import Update, update_each
from ...core.modes import no_grad
from ...core.ops.creation import as_tensor, zeros
from ...core.ops.joining import cat, stack
from ...core.ops.pointwise import require
from ...core.pairs import as_real
from ...errors import ArgumentError, ShapeError
from ...ir.dtypes import summed_as


def _gradients(op: str, parameters: Tensor | Iterable[Tensor], limit: float | Tensor) -> list[Tensor]:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ArgumentError(f"{op}: the limit must not be negative, got {limit}")
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    expect_tensors(op, *listed)
    return [grad for param in dict.fromkeys(listed) if (grad := param.grad) is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float | Tensor,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales all gradients by `min(1, max_norm / (norm + 1e-6))`, and returns their norm before that.

    Nothing is read back, so it can be compiled, and WebGPU reports `error_if_nonfinite` at the next read.
    `foreach` has no effect. Unlike in PyTorch, a parameter that is listed twice counts once.
    """
    grads = [grad for grad in _gradients("clip_grad_norm_", parameters, max_norm) if grad.numel()]
    if not grads:
        return zeros(())
    order, given, grads = float(norm_type), grads, list(map(as_real, grads))
    if order == 2:  # one root in all, not one for each gradient
        total = emit("sum_of_squares", grads, (), summed_as(grads[0].dtype)).sqrt()
    else:
        sizes = [grad.abs() if grad.is_complex() else grad for grad in given]
        total = emit("total_norm", sizes, (), summed_as(grads[0].dtype), order=order)
    if error_if_nonfinite:
        message = "clip_grad_norm_: the gradients' norm is not finite"
        total = total + require(total.isfinite(), total.isnan().long(), message)
    factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
    _update_gradients(_scaled, factor, grads)
    return total


@composed_form("sum_of_squares")
def _sum_of_squares(*grads: Tensor) -> Tensor:
    return stack([grad.square().sum() for grad in grads]).sum()


@composed_form("total_norm")
def _total_norm(*grads: Tensor, order: float) -> Tensor:
    return stack([grad.norm(order) for grad in grads]).norm(order)


def _update_gradients(formula: Callable[..., Sequence[Tensor]], number: Tensor, grads: list[Tensor]) -> None:
    update_each(Update(formula, 1), number.view(1, 1), [0] * len(grads), [[grad] for grad in grads])


def _scaled(factor: Sequence[Tensor], grad: Tensor) -> tuple[Tensor]:
    return (grad * factor[0],)


def _clamped(limit: Sequence[Tensor], grad: Tensor) -> tuple[Tensor]:
    return (grad.clamp(-limit[0], limit[0]),)


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float | Tensor, foreach: bool | None = None
) -> None:
    """Clamps every element of every gradient to `±clip_value`. `foreach` has no effect."""
    if grads := _gradients("clip_grad_value_", parameters, clip_value):
        _update_gradients(_clamped, as_tensor(clip_value, summed_as(grads[0].dtype), grads[0].device), grads)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and concatenated into one vector."""
    return cat([each.flatten() for each in parameters])


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copies consecutive parts of `vec` into the parameters. PyTorch makes them views of `vec` instead."""
    params = list(parameters)
    expect_tensors("vector_to_parameters", vec, *params)
    sizes = [each.numel() for each in params]
    if vec.shape != (sum(sizes),):
        raise ShapeError(f"vector_to_parameters: expected the shape ({sum(sizes)},), got {vec.shape}")
    for param, part in zip(params, vec.split(sizes), strict=True):
        param.copy_(part.reshape(param.shape))
