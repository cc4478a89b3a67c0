"""Adam, AdamW and Adam-mini."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int
from ..core.ops.creation import arange
from ..core.ops.joining import cat
from ..errors import ArgumentError
from .fused import DeviceOptimizer, UpdateRule, add_penalties, settings_of
from .optimizer import Params

_QUERIES_OR_KEYS = re.compile(r"(^|\.)(q|k|wq|wk|q_proj|k_proj|query|key)[._]weight$")
_PACKED_QKV = re.compile(r"(^|\.)(c_attn|qkv|in_proj)[._]weight$")  # queries, then keys, then values


class MomentOptimizer(DeviceOptimizer):
    """Keeps running means of the gradient and of its size, which decay by the two `betas`."""

    NOT_NEGATIVE: ClassVar[tuple[str, ...]] = (*DeviceOptimizer.NOT_NEGATIVE, "eps")
    PAIRS = ("betas",)

    def _check_numbers(self, group: Mapping[str, Any]) -> None:
        super()._check_numbers(group)
        betas = group["betas"]
        is_pair = isinstance(betas, tuple | np.ndarray | Sequence) and len(betas) == 2
        if not (is_pair and all(isinstance(beta, Real) and 0 <= float(beta) < 1 for beta in betas)):
            raise ArgumentError(f"{type(self).__name__}: betas must be two numbers in [0, 1), got {betas!r}")

    def _is_decoupled(self, group: Mapping[str, Any]) -> bool:
        return bool(group.get("decoupled_weight_decay"))

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        lr, weight_decay, betas = group["lr"], group["weight_decay"], group["betas"]
        l2, decay = (0, 1 - lr * weight_decay) if self._is_decoupled(group) else (weight_decay, 1)
        # 1 - β and log β are formed here, in double precision: float32 keeps few digits of 1 - 0.999.
        logs = [math.log(beta) if beta else -1e3 for beta in betas]
        return lr, l2, group["l1"], decay, 1 - betas[0], 1 - betas[1], group["eps"], *logs

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        is_correction = arange(len(settings), device=steps.device).expand(len(steps), -1) >= len(settings) - 2
        return where(is_correction, -(steps.unsqueeze(1) * settings).expm1(), settings)  # 1 - β^t


class Adam(MomentOptimizer):
    """Adam (Kingma and Ba). At step t:

        g = grad + weight_decay * p + l1 * sign(p)
        m = β1 * m + (1 - β1) * g
        v = β2 * v + (1 - β2) * g²
        p = p - lr * (m / (1 - β1^t)) / (sqrt(v / (1 - β2^t)) + eps)

    `amsgrad` uses the largest `v` so far, and `decoupled_weight_decay` makes it `AdamW`. PyTorch has no `l1`.
    Every update is fused and can be compiled, whatever `foreach`, `fused` and `capturable` say.
    `differentiable` must be False.
    """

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
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_adam, ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group.get("amsgrad"))))


class AdamW(Adam):
    """`Adam` with decoupled weight decay: `p = p * (1 - lr * weight_decay)`. It has the same arguments."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        l1: float = 0,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, **settings_of(locals()), decoupled_weight_decay=True)

    def _is_decoupled(self, group: Mapping[str, Any]) -> bool:
        return True  # also after it has loaded Adam's groups


def _adam(
    coefficients: Sequence[Tensor],
    grad: Tensor,
    param: Tensor,
    mean: Tensor,
    square: Tensor,
    *largest: Tensor,
) -> tuple[Tensor, ...]:
    lr, l2, l1, decay, one_minus_beta1, one_minus_beta2, eps, correction1, correction2 = coefficients
    grad = add_penalties(grad, param, l2, l1)
    mean = mean + one_minus_beta1 * (grad - mean)
    square = square + one_minus_beta2 * (grad * grad - square)
    maxima = [each.maximum(square) for each in largest]
    denominator = ((maxima[0] if maxima else square) / correction2).sqrt() + eps
    return param * decay - lr * mean / (correction1 * denominator), mean, square, *maxima


class AdamMini(AdamW):
    """Adam-mini (Zhang and others, 2024): AdamW with half the state, for the same settings.

    A block of weights shares one `v`, the running mean of its `g²`. A block is one row of a matrix, so one
    neuron or one token. With `head_size`, and `model.named_parameters()` as `params`, each head's rows of a
    query or key projection are one block. Vectors are small, and are treated as in AdamW.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        head_size: int | None = None,
        l1: float = 0,
        maximize: bool = False,
    ) -> None:
        self._head_size = None if head_size is None else as_int("AdamMini", "head_size", head_size, 1)
        self._head_rows: dict[Tensor, int] = {}  # how many of a matrix's first rows are in heads
        super().__init__(params, lr, betas, eps, weight_decay, l1=l1, maximize=maximize)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        for name, param in zip(param_group.get("param_names", ()), param_group["params"], strict=False):
            rows = _rows_of_queries_and_keys(name, param)
            if self._head_size and 0 < rows <= len(param) and rows % self._head_size == 0:
                self._head_rows[param] = rows

    def _state_shape(self, param: Tensor, name: str) -> tuple[int, ...]:
        if name == "exp_avg_sq" and param.ndim > 1:
            return len(param), *[1] * (param.ndim - 1)
        return super()._state_shape(param, name)

    def _rule_for(self, param: Tensor, default: UpdateRule) -> UpdateRule:
        if param.ndim < 2 or not param.numel():
            return default
        heads = ("head_rows", self._head_rows.get(param, 0)), ("head_size", self._head_size)
        return UpdateRule(_adam_mini, ("exp_avg", "exp_avg_sq"), heads, is_elementwise=False)


def _adam_mini(
    coefficients: Sequence[Tensor],
    grad: Tensor,
    param: Tensor,
    mean: Tensor,
    square: Tensor,
    *,
    head_rows: int,
    head_size: int,
) -> tuple[Tensor, ...]:
    lr, l2, l1, decay, one_minus_beta1, one_minus_beta2, eps, correction1, correction2 = coefficients
    grad = add_penalties(grad, param, l2, l1)
    blocks = grad.square().mean(tuple(range(1, param.ndim)), keepdim=True)
    if head_rows:
        heads = blocks[:head_rows].view(-1, head_size)
        blocks = cat([heads.mean(1, keepdim=True).expand_as(heads).reshape(head_rows, 1), blocks[head_rows:]])
    mean, square = mean.lerp(grad, one_minus_beta1), square.lerp(blocks, one_minus_beta2)
    rates = lr / (correction1 * ((square / correction2).sqrt() + eps))
    return param * decay - rates * mean, mean, square


def _rows_of_queries_and_keys(name: str, param: Tensor) -> int:
    if param.ndim != 2:
        return 0
    rows, width = param.shape
    if _PACKED_QKV.search(name):
        return (rows + width) // 2  # there are `width` queries, and as many keys as values
    return rows if _QUERIES_OR_KEYS.search(name) else 0
