"""Stochastic gradient descent, plain and averaged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..errors import ArgumentError
from .fused import DeviceOptimizer, UpdateRule, add_penalties, ending_in, has_momentum, settings_of
from .optimizer import Params


class SGD(DeviceOptimizer):
    """Gradient descent with momentum, and L2 and L1 penalties.

        g = grad + weight_decay * p + l1 * sign(p)
        b = momentum * b + (1 - dampening) * g        (b = g on the first step)
        p = p - lr * (g + momentum * b if nesterov else b)

    The penalties are the gradient of `weight_decay / 2 * sum(p²) + l1 * sum(|p|)`. PyTorch has no `l1`.
    Every update is fused, whatever `foreach` and `fused` say, and `differentiable` must be False.
    """

    NOT_NEGATIVE = (*DeviceOptimizer.NOT_NEGATIVE, "momentum", "dampening")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        l1: float = 0,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings_of(locals()))
        if nesterov and (not momentum or dampening):
            raise ArgumentError("SGD: nesterov needs a momentum and no dampening")

    def _install_state(self, state: dict[Any, Any]) -> None:
        for entries in state.values():  # PyTorch saves no step count; a buffer implies one
            if isinstance(entries, dict) and isinstance(entries.get("momentum_buffer"), Tensor):
                entries.setdefault("step", 1)
        super()._install_state(state)

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], group["l1"], group["momentum"], 1 - group["dampening"]

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        return ending_in(settings, where(steps == 1, 1.0, settings[-1]))  # the gradient's weight

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        buffers = ("momentum_buffer",) if has_momentum(group) else ()
        return UpdateRule(_sgd, buffers, (("nesterov", bool(group["nesterov"])),))


def _sgd(
    coefficients: Sequence[Tensor],
    grad: Tensor,
    param: Tensor,
    velocity: Tensor | None = None,
    *,
    nesterov: bool,
) -> tuple[Tensor, ...]:
    lr, l2, l1, momentum, grad_weight = coefficients
    grad = add_penalties(grad, param, l2, l1)
    if velocity is None:
        return (param - lr * grad,)
    velocity = momentum * velocity + grad_weight * grad
    return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity


class ASGD(DeviceOptimizer):
    """Averaged gradient descent (Polyak and Juditsky). `state[p]["ax"]` is the mean of `p` after step `t0`.

        p = p * (1 - lambd * eta) - eta * g
        eta = lr / (1 + lambd * lr * t) ** alpha

    `g` and the other arguments are as in `Adam`.
    """

    NOT_NEGATIVE = (*DeviceOptimizer.NOT_NEGATIVE, "lambd", "alpha", "t0")
    SCALAR_STATE = ("eta", "mu")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        *,
        l1: float = 0,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _initial_value(self, name: str, group: Mapping[str, Any]) -> float:
        return float(group["lr"]) if name == "eta" else int(name == "mu")

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return tuple(group[name] for name in ("weight_decay", "l1", "lambd", "lr", "alpha", "t0"))

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        lambd, lr, alpha, start = settings[-4:]
        return ending_in(settings, lr / (1 + lambd * lr * steps) ** alpha, 1 / (steps - start).clamp(min=1))

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_asgd, ("eta", "mu", "ax"), is_elementwise=False)


def _asgd(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, eta: Tensor, mu: Tensor, mean: Tensor
) -> tuple[Tensor, ...]:
    l2, l1, lambd, _, next_eta, next_mu = coefficients
    param = param * (1 - lambd * eta) - eta * add_penalties(grad, param, l2, l1)
    return param, next_eta, next_mu, where(mu == 1, param, mean + mu * (param - mean))
