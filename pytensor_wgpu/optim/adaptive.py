"""The optimizers that adapt the size of each step without Adam's means: RMSprop, Adagrad and the like."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..errors import ArgumentError
from .fused import DeviceOptimizer, UpdateRule, add_penalties, ending_in, has_momentum, settings_of
from .optimizer import Params


class RMSprop(DeviceOptimizer):
    """Divides each gradient by its running root mean square (Hinton).

        v = alpha * v + (1 - alpha) * g²
        b = momentum * b + g / (sqrt(v) + eps)
        p = p - lr * b

    `centered` subtracts the squared running mean of `g` from `v`. `g` and the rest are as in `Adam`.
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
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        l1: float = 0,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return *(group[name] for name in ("lr", "weight_decay", "l1", "eps", "momentum")), 1 - group["alpha"]

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        centered = bool(group["centered"])
        buffers = ("square_avg", *["grad_avg"] * centered, *["momentum_buffer"] * has_momentum(group))
        return UpdateRule(_rmsprop, buffers, (("centered", centered),))


def _rmsprop(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, square: Tensor, *more: Tensor, centered: bool
) -> tuple[Tensor, ...]:
    lr, l2, l1, eps, momentum, one_minus_alpha = coefficients
    grad = add_penalties(grad, param, l2, l1)
    buffers = [
        square.lerp(grad * grad, one_minus_alpha),
        *(mean.lerp(grad, one_minus_alpha) for mean in more[:centered]),
    ]
    variance = buffers[0] - buffers[1].square() if centered else buffers[0]
    change = grad / (variance.sqrt() + eps)
    if more[centered:]:
        change = more[-1] * momentum + change
        buffers.append(change)
    return param - lr * change, *buffers


class Adadelta(DeviceOptimizer):
    """Scales each gradient by the size of earlier updates (Zeiler).

        v = rho * v + (1 - rho) * g²
        d = g * sqrt(u + eps) / sqrt(v + eps)
        u = rho * u + (1 - rho) * d²
        p = p - lr * d

    `g` and the other arguments are as in `Adam`.
    """

    NOT_NEGATIVE = (*DeviceOptimizer.NOT_NEGATIVE, "rho", "eps")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        l1: float = 0,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _check_numbers(self, group: Mapping[str, Any]) -> None:
        super()._check_numbers(group)
        if group["rho"] > 1:
            raise ArgumentError(f"Adadelta: rho must lie in [0, 1], got {group['rho']}")

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return *(group[name] for name in ("lr", "weight_decay", "l1", "eps")), 1 - group["rho"]

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_adadelta, ("square_avg", "acc_delta"))


def _adadelta(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, square_avg: Tensor, acc_delta: Tensor
) -> tuple[Tensor, ...]:
    lr, l2, l1, eps, one_minus_rho = coefficients
    grad = add_penalties(grad, param, l2, l1)
    square_avg = square_avg.lerp(grad * grad, one_minus_rho)
    delta = grad * (acc_delta + eps).sqrt() / (square_avg + eps).sqrt()
    return param - lr * delta, square_avg, acc_delta.lerp(delta * delta, one_minus_rho)


class Adagrad(DeviceOptimizer):
    """Divides each gradient by the root of the sum of all its squares so far (Duchi and others). At step t:

        s = s + g²        (s starts at initial_accumulator_value)
        p = p - lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)

    `g` and the other arguments are as in `Adam`.
    """

    NOT_NEGATIVE = (*DeviceOptimizer.NOT_NEGATIVE, "lr_decay", "initial_accumulator_value", "eps")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        l1: float = 0,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _initial_value(self, name: str, group: Mapping[str, Any]) -> float:
        return float(self.defaults["initial_accumulator_value"]) if name == "sum" else 0

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return tuple(group[name] for name in ("weight_decay", "l1", "eps", "lr_decay", "lr"))

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        return ending_in(settings, settings[-1] / (1 + (steps - 1) * settings[-2]))

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_adagrad, ("sum",))


def _adagrad(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, total: Tensor
) -> tuple[Tensor, ...]:
    l2, l1, eps, _, rate = coefficients
    grad = add_penalties(grad, param, l2, l1)
    total = total + grad * grad
    return param - rate * grad / (total.sqrt() + eps), total


class Rprop(DeviceOptimizer):
    """Resilient backpropagation (Riedmiller and Braun): each weight moves by a step of its own, first `lr`.

    The step grows by `etas[1]` while the gradient keeps its sign. When the sign changes, it shrinks by
    `etas[0]` and the weight rests once. It stays between the two `step_sizes`. The rest is as in `Adam`.
    """

    NOT_NEGATIVE = ("lr",)
    PAIRS = ("etas", "step_sizes")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, settings_of(locals()))

    def _check_numbers(self, group: Mapping[str, Any]) -> None:
        super()._check_numbers(group)
        for name in self.PAIRS:
            pair = group[name]
            if not (isinstance(pair, tuple) and len(pair) == 2 and all(isinstance(x, Real) for x in pair)):
                raise ArgumentError(f"Rprop: {name} must be two numbers, got {pair!r}")
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ArgumentError(f"Rprop: etas must lie in (0, 1) and above 1, got {group['etas']}")

    def _initial_value(self, name: str, group: Mapping[str, Any]) -> float:
        return float(group["lr"]) if name == "step_size" else 0

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return *group["etas"], *group["step_sizes"]

    def _rule(self, group: Mapping[str, Any]) -> UpdateRule:
        return UpdateRule(_rprop, ("prev", "step_size"))


def _rprop(
    coefficients: Sequence[Tensor], grad: Tensor, param: Tensor, previous: Tensor, size: Tensor
) -> tuple[Tensor, ...]:
    shrink, grow, least, most = coefficients
    agreement = grad * previous
    size = where(agreement > 0, size * grow, where(agreement < 0, size * shrink, size))
    size, grad = size.maximum(least).minimum(most), where(agreement < 0, 0.0, grad)
    return param - grad.sign() * size, grad, size
