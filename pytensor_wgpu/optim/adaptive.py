"""RMSprop and Adadelta. In both, `g = grad + weight_decay * p + l1 * sign(p)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..core import Tensor
from ..core.recording import watch
from .on_device import DeviceOptimizer, penalised
from .optimizer import Params


class _SameEveryStep(DeviceOptimizer):
    def _coefficients(self, settings: Tensor, steps: Tensor) -> Tensor:
        return settings.expand(len(steps), -1)


class RMSprop(_SameEveryStep):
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

    def _update(
        self, group: dict[str, Any], param: Tensor, grad: Tensor, coefficients: Sequence[Tensor]
    ) -> None:
        lr, l2, l1, eps, momentum, intake = coefficients
        grad = penalised(grad, param, l2, l1)
        spread = self._buffer(param, "square_avg").lerp_(grad * grad, intake)
        if group["centered"]:
            spread = spread - self._buffer(param, "grad_avg").lerp_(grad, intake).square()
        change = grad / (spread.sqrt() + eps)
        watch(group, "has momentum", lambda group, _: bool(group.get("momentum")))
        if group.get("momentum"):
            change = self._buffer(param, "momentum_buffer").mul_(momentum).add_(change)
        param.sub_(lr * change)


class Adadelta(_SameEveryStep):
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

    def _update(
        self, group: dict[str, Any], param: Tensor, grad: Tensor, coefficients: Sequence[Tensor]
    ) -> None:
        lr, l2, l1, eps, intake = coefficients
        grad, earlier = penalised(grad, param, l2, l1), self._buffer(param, "acc_delta")
        squares = self._buffer(param, "square_avg").lerp_(grad * grad, intake)
        change = grad * (earlier + eps).sqrt() / (squares + eps).sqrt()
        earlier.lerp_(change * change, intake)
        param.sub_(lr * change)
