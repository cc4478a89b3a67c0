"""Adamax, NAdam and RAdam. Their `g`, `m`, `v` and most of their arguments are `Adam`'s."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..core import Tensor
from ..core.ops.arithmetic import where
from .adam import MomentOptimizer
from .fused import UpdateRule, add_penalties, ending_in, settings_of
from .optimizer import Params


class Adamax(MomentOptimizer):
    """`Adam` with a decaying maximum in place of the mean square (Kingma and Ba). At step t:

    u = max(β2 * u, |g| + eps)
    p = p - lr * (m / (1 - β1^t)) / u
    """

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        l1: float = 0,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_adamax, ("exp_avg", "exp_inf"))


def _adamax(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, mean: Tensor, largest: Tensor
) -> tuple[Tensor, ...]:
    lr, l2, l1, _, one_minus_beta1, one_minus_beta2, eps, correction1, _ = coefficients
    grad = add_penalties(grad, param, l2, l1)
    mean = mean + one_minus_beta1 * (grad - mean)
    largest = (largest - one_minus_beta2 * largest).maximum(grad.abs() + eps)
    return param - lr * mean / (correction1 * largest), mean, largest


class NAdam(MomentOptimizer):
    """`Adam` with Nesterov's momentum (Dozat), which rises at a pace that `momentum_decay` sets. At step t:

    μ(t) = β1 * (1 - 0.96^(t * momentum_decay) / 2),    P(t) = μ(1) * ... * μ(t)
    n = μ(t + 1) * m / (1 - P(t + 1)) + (1 - μ(t)) * g / (1 - P(t))
    p = p - lr * n / (sqrt(v / (1 - β2^t)) + eps)
    """

    NOT_NEGATIVE = (*MomentOptimizer.NOT_NEGATIVE, "momentum_decay")
    SCALAR_STATE = ("mu_product",)

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        l1: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _initial_value(self, name: str, group: Mapping[str, Any]) -> float:
        return int(name == "mu_product")

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        *shared, _, log_beta2 = super()._settings(group)
        return *shared, log_beta2, group["betas"][0], math.log(0.96) * group["momentum_decay"]

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        log_beta2, beta1, pace = settings[-3:]
        now, then = (beta1 * (1 - (pace * each).exp() / 2) for each in (steps, steps + 1))
        return ending_in(settings, -(steps * log_beta2).expm1(), now, then)

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_nadam, ("mu_product", "exp_avg", "exp_avg_sq"), is_elementwise=False)


def _nadam(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, product: Tensor, mean: Tensor, square: Tensor
) -> tuple[Tensor, ...]:
    lr, l2, l1, decay, one_minus_beta1, one_minus_beta2, eps, correction2, mu, next_mu = coefficients
    grad, product = add_penalties(grad, param, l2, l1), product * mu
    mean = mean + one_minus_beta1 * (grad - mean)
    square = square + one_minus_beta2 * (grad * grad - square)
    ahead = next_mu / (1 - product * next_mu) * mean + (1 - mu) / (1 - product) * grad
    return param * decay - lr * ahead / ((square / correction2).sqrt() + eps), product, mean, square


class RAdam(MomentOptimizer):
    """Rectified `Adam` (Liu and others), which needs no warm-up.

    While `v` is the mean of too few gradients to be trusted, it steps by `lr * m / (1 - β1^t)` alone. Then it
    takes Adam's step, times a factor that rises to 1.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        l1: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        *shared, log_beta1, log_beta2 = super()._settings(group)
        longest = 2 / (1 - group["betas"][1]) - 1
        scale = longest / ((longest - 4) * (longest - 2)) if longest > 5 else 0
        return *shared, longest + 2 / log_beta2, scale, log_beta1, log_beta2

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        offset, scale, log_beta1, log_beta2 = settings[-4:]
        # The length of the average is `longest - 2 t β^t / (1 - β^t)`, which cancels badly in early steps.
        # With x = -t log β, it is also `offset - 2 / log β * (1 - x / expm1(x))`, and that has a series.
        x = (-steps * log_beta2).clamp(max=80)
        series = x / 2 - x**2 / 12 * (1 - x**2 / 60 * (1 - x**2 / 42 * (1 - x**2 / 40)))
        length = offset - 2 / log_beta2 * where(x < 0.25, series, 1 - x / x.expm1())
        trusted = length.clamp(min=5)
        factor = (scale * (trusted - 4) * (trusted - 2) / trusted * -(-x).expm1()).sqrt()
        return ending_in(settings, -(steps * log_beta1).expm1(), where(length > 5, factor, 0.0))

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_radam, ("exp_avg", "exp_avg_sq"))


def _radam(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, mean: Tensor, square: Tensor
) -> tuple[Tensor, ...]:
    lr, l2, l1, decay, one_minus_beta1, one_minus_beta2, eps, _, _, correction1, factor = coefficients
    grad = add_penalties(grad, param, l2, l1)
    mean = mean + one_minus_beta1 * (grad - mean)
    square = square + one_minus_beta2 * (grad * grad - square)
    change = where(factor > 0, mean * factor / (square.sqrt() + eps), mean)
    return param * decay - lr / correction1 * change, mean, square
