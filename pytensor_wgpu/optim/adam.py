"""Adam and AdamW."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange
from ..errors import ArgumentError
from .on_device import DeviceOptimizer, Rule, penalised
from .optimizer import Params


class Adam(DeviceOptimizer):
    """Adam (Kingma and Ba). At step t:

        g = grad + weight_decay * p + l1 * sign(p)
        m = β1 * m + (1 - β1) * g
        v = β2 * v + (1 - β2) * g²
        p = p - lr * (m / (1 - β1^t)) / (sqrt(v / (1 - β2^t)) + eps)

    `amsgrad` uses the largest `v` so far. `foreach` and `fused` are accepted for PyTorch's sake and change
    nothing.
    """

    NOT_NEGATIVE = (*DeviceOptimizer.NOT_NEGATIVE, "eps")
    _decoupled = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        l1: float = 0,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "l1": l1}
        super().__init__(params, settings | {"amsgrad": amsgrad, "maximize": maximize})

    def _check(self, group: Mapping[str, Any]) -> None:
        super()._check(group)
        betas = group["betas"]
        is_pair = isinstance(betas, tuple | list) and len(betas) == 2
        if not (is_pair and all(isinstance(beta, Real) and 0 <= float(beta) < 1 for beta in betas)):
            raise ArgumentError(f"{type(self).__name__}: betas must be two numbers in [0, 1), got {betas!r}")

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        lr, decay, betas = group["lr"], group["weight_decay"], group["betas"]
        l2, shrink = (0, 1 - lr * decay) if self._decoupled else (decay, 1)
        # 1 - β and log β are formed here, in double precision: float32 keeps few digits of 1 - 0.999.
        logs = [math.log(beta) if beta else -1e3 for beta in betas]
        return lr, l2, group["l1"], shrink, 1 - betas[0], 1 - betas[1], group["eps"], *logs

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        is_correction = arange(len(settings), device=steps.device).expand(len(steps), -1) >= len(settings) - 2
        return where(is_correction, -(steps.unsqueeze(1) * settings).expm1(), settings)  # 1 - β^t

    def _rule(self, group: Mapping[str, Any]) -> Rule:
        return Rule(_adam, ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group["amsgrad"])))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, `p = p * (1 - lr * weight_decay)`."""

    _decoupled = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **options)


def _adam(
    coefficients: Sequence[Tensor],
    grad: Tensor,
    param: Tensor,
    mean: Tensor,
    square: Tensor,
    *largest: Tensor,
) -> tuple[Tensor, ...]:
    lr, l2, l1, shrink, intake1, intake2, eps, correction1, correction2 = coefficients
    grad = penalised(grad, param, l2, l1)
    mean = mean + intake1 * (grad - mean)
    square = square + intake2 * (grad * grad - square)
    peak = [each.maximum(square) for each in largest]
    spread = ((peak[0] if peak else square) / correction2).sqrt() + eps
    return param * shrink - lr * mean / (correction1 * spread), mean, square, *peak
