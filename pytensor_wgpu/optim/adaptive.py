"""RMSprop and Adadelta. In both, `g = grad + weight_decay * p + l1 * sign(p)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core import Tensor
from .on_device import DeviceOptimizer, Rule, has_momentum, penalised
from .optimizer import Params


class RMSprop(DeviceOptimizer):
    """Divides each gradient by its running root mean square (Hinton).

        v = alpha * v + (1 - alpha) * g²
        b = momentum * b + g / (sqrt(v) + eps)
        p = p - lr * b

    `centered` takes the square of the running mean from `v`.
    """

    NOT_NEGATIVE = (*DeviceOptimizer.NOT_NEGATIVE, "alpha", "eps", "momentum")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        l1: float = 0,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "l1": l1}
        super().__init__(
            params, settings | {"momentum": momentum, "centered": centered, "maximize": maximize}
        )

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return *(group[name] for name in ("lr", "weight_decay", "l1", "eps", "momentum")), 1 - group["alpha"]

    def _rule(self, group: Mapping[str, Any]) -> Rule:
        centered = bool(group["centered"])
        buffers = ("square_avg", *["grad_avg"] * centered, *["momentum_buffer"] * has_momentum(group))
        return Rule(_rmsprop, buffers, (("centered", centered),))


def _rmsprop(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, square: Tensor, *more: Tensor, centered: bool
) -> tuple[Tensor, ...]:
    lr, l2, l1, eps, momentum, intake = coefficients
    grad = penalised(grad, param, l2, l1)
    buffers = [square.lerp(grad * grad, intake), *(mean.lerp(grad, intake) for mean in more[:centered])]
    spread = buffers[0] - buffers[1].square() if centered else buffers[0]
    change = grad / (spread.sqrt() + eps)
    if more[centered:]:
        change = more[-1] * momentum + change
        buffers.append(change)
    return param - lr * change, *buffers


class Adadelta(DeviceOptimizer):
    """Sizes each change by the earlier ones (Zeiler).

    v = rho * v + (1 - rho) * g²
    d = g * sqrt(u + eps) / sqrt(v + eps)
    u = rho * u + (1 - rho) * d²
    p = p - lr * d
    """

    NOT_NEGATIVE = (*DeviceOptimizer.NOT_NEGATIVE, "rho", "eps")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        l1: float = 0,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "l1": l1}
        super().__init__(params, settings | {"maximize": maximize})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return *(group[name] for name in ("lr", "weight_decay", "l1", "eps")), 1 - group["rho"]

    def _rule(self, group: Mapping[str, Any]) -> Rule:
        return Rule(_adadelta, ("square_avg", "acc_delta"))


def _adadelta(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, squares: Tensor, earlier: Tensor
) -> tuple[Tensor, ...]:
    lr, l2, l1, eps, intake = coefficients
    grad = penalised(grad, param, l2, l1)
    squares = squares.lerp(grad * grad, intake)
    change = grad * (earlier + eps).sqrt() / (squares + eps).sqrt()
    return param - lr * change, squares, earlier.lerp(change * change, intake)
