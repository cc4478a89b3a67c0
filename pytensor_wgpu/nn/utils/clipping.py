"""Gradient clipping. It runs on the device, so it can be compiled."""

from __future__ import annotations

from collections.abc import Iterable

from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.grad_mode import no_grad
from ...core.ops.creation import zeros
from ...core.ops.joining import stack
from ...core.ops.pointwise import require
from ...errors import ArgumentError


def _gradients(op: str, parameters: Tensor | Iterable[Tensor], limit: float | Tensor) -> list[Tensor]:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ArgumentError(f"{op}: the limit must not be negative, got {limit}")
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    expect_tensors(op, *listed)
    return [param.grad for param in dict.fromkeys(listed) if param.grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float | Tensor,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales all gradients by `min(1, max_norm / (norm + 1e-6))`, and returns their norm before that."""
    grads = [grad for grad in _gradients("clip_grad_norm_", parameters, max_norm) if grad.numel()]
    if not grads:
        return zeros(())
    order = float(norm_type)
    if order == 2:  # one root in all, not one for each gradient
        total = stack([grad.float().square().sum() for grad in grads]).sum().sqrt()
    else:
        total = stack([grad.float().norm(order) for grad in grads]).norm(order)
    if error_if_nonfinite:
        message = "clip_grad_norm_: the gradients' norm is not finite"
        total = total + require(total.isfinite(), total.isnan().long(), message)
    factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.mul_(factor)
    return total


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float | Tensor, foreach: bool | None = None
) -> None:
    """Clamps every element of every gradient to `±clip_value`."""
    for grad in _gradients("clip_grad_value_", parameters, clip_value):
        grad.clamp_(-clip_value, clip_value)
