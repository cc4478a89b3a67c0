"""Learning-rate schedules, like `torch.optim.lr_scheduler`. Call `step()` after the optimizer's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ..core.ops.checks import as_int
from ..errors import ArgumentError
from .cyclic import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from .optimizer import Optimizer
from .plateau import ReduceLROnPlateau
from .scheduler import (
    ChainedScheduler,
    LRScheduler,
    SequentialLR,
    cosine,
    linear,
    restore_function,
    saved_function,
)

# fmt: off
__all__ = [
    "LRScheduler", "LambdaLR", "MultiplicativeLR", "StepLR", "MultiStepLR", "ExponentialLR", "LinearLR",
    "ConstantLR", "PolynomialLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "WarmupCosineLR",
    "CyclicLR", "OneCycleLR", "SequentialLR", "ChainedScheduler", "ReduceLROnPlateau",
]
# fmt: on

_LRScheduler = LRScheduler  # PyTorch's older name, which many schedules subclass


class _FunctionLR(LRScheduler):
    _SETTINGS = ("base_lrs", "last_epoch")

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = self._per_group(optimizer, "lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise ArgumentError(f"{type(self).__name__}: lr_lambda must be a function, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch, verbose)

    def _times_factors(self, rates: list[float]) -> list[float]:
        return [lr * factor(self.last_epoch) for lr, factor in zip(rates, self.lr_lambdas, strict=False)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(saved_function, self.lr_lambdas))}

    def _install_state(self, state: dict[str, Any]) -> None:
        for function, saved in zip(self.lr_lambdas, state.pop("lr_lambdas", ()), strict=False):
            restore_function(function, saved)
        super()._install_state(state)


class LambdaLR(_FunctionLR):
    """The initial rate times `lr_lambda(step)`. Takes one function, or one for each group."""

    def get_lr(self) -> list[float]:
        return self._times_factors(self.base_lrs)


class MultiplicativeLR(_FunctionLR):
    """Multiplies the rate by `lr_lambda(step)` at every step. Takes one function, or one for each group."""

    def get_lr(self) -> list[float]:
        return self._scaled_lrs(1) if self._is_initial else self._times_factors(self._scaled_lrs(1))


class _FactorLR(LRScheduler):
    """The initial rate times `_factor(step)`. A step scales the current rate, so that schedules multiply."""

    _factor: Callable[[float], float]

    def _change(self, step: int) -> float:
        if step and self._is_initial:  # resumed: the optimizer has the rate already
            return 1
        before = self._factor(step - 1) if step else 1
        return self._factor(step) / before if before else 1

    def get_lr(self) -> list[float]:
        return self._scaled_lrs(self._change(self.last_epoch))

    def _get_closed_form_lr(self) -> list[float]:
        return [lr * self._factor(self.last_epoch) for lr in self.base_lrs]


class StepLR(_FactorLR):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    _SETTINGS = ("step_size", "gamma")

    def __init__(
        self,
        optimizer: Optimizer,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size, self.gamma = _count("StepLR", "step_size", step_size, 1), gamma
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, step: float) -> float:
        return self.gamma ** (step // self.step_size)

    def _change(self, step: int) -> float:
        return self.gamma if step and not step % self.step_size else 1


class MultiStepLR(_FactorLR):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    _SETTINGS = ("milestones", "gamma")

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones = Counter(_count("MultiStepLR", "each milestone", n) for n in milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, step: float) -> float:
        return self.gamma ** sum(times for each, times in self.milestones.items() if each <= step)

    def _change(self, step: int) -> float:
        return self.gamma ** self.milestones[step]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"milestones": list(self.milestones.elements())}

    def _install_state(self, state: dict[str, Any]) -> None:
        super()._install_state(state | {"milestones": Counter(state["milestones"])})


class ExponentialLR(_FactorLR):
    """Multiplies the rate by `gamma` at every step."""

    _SETTINGS = ("gamma",)

    def __init__(
        self, optimizer: Optimizer, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, step: float) -> float:
        return self.gamma**step

    def _change(self, step: int) -> float:
        return 1 if self._is_initial else self.gamma


class LinearLR(_FactorLR):
    """Scales the rate linearly from `start_factor` to `end_factor` of it, over `total_iters` steps."""

    _SETTINGS = ("start_factor", "end_factor", "total_iters")

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ArgumentError(
                f"LinearLR: start_factor must lie in (0, 1] and end_factor in [0, 1], got {start_factor} "
                f"and {end_factor}"
            )
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _count("LinearLR", "total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, step: float) -> float:
        return linear(
            self.start_factor, self.end_factor, min(step, self.total_iters) / (self.total_iters or 1)
        )

    def _change(self, step: int) -> float:
        return 1 if step > self.total_iters else super()._change(step)


class ConstantLR(_FactorLR):
    """Multiplies the rate by `factor` for the first `total_iters` steps. Unlike PyTorch's, it refuses 0."""

    _SETTINGS = ("factor", "total_iters")

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not 0 < factor <= 1:
            raise ArgumentError(f"ConstantLR: factor must lie in (0, 1], got {factor}")
        self.factor, self.total_iters = factor, _count("ConstantLR", "total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, step: float) -> float:
        return self.factor if step < self.total_iters else 1

    def _change(self, step: int) -> float:
        return self._factor(0) if not step else 1 / self.factor if step == self.total_iters else 1


class PolynomialLR(_FactorLR):
    """The initial rate times `(1 - step / total_iters) ** power`, and so 0 from `total_iters` on."""

    _SETTINGS = ("total_iters", "power")

    def __init__(
        self,
        optimizer: Optimizer,
        total_iters: int = 5,
        power: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_iters, self.power = _count("PolynomialLR", "total_iters", total_iters, 1), power
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, step: float) -> float:
        return (1 - min(step, self.total_iters) / self.total_iters) ** self.power

    def _change(self, step: int) -> float:
        return 1 if step > self.total_iters else super()._change(step)


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine from the initial rate down to `eta_min` at step `T_max`, and up again after it."""

    _SETTINGS = ("T_max", "eta_min")

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not T_max >= 0:
            raise ArgumentError(f"CosineAnnealingLR: T_max must be positive, got {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch, verbose)

    def _height(self, step: float) -> float:
        if step and not self.T_max:  # it may be made for no steps at all, as after a warm-up of every step
            raise ArgumentError("CosineAnnealingLR: T_max must be positive, got 0")
        return cosine(1, 0, step and step / self.T_max)

    def get_lr(self) -> list[float]:
        if self._is_initial or not self.last_epoch:
            return self._scaled_lrs(1)
        now, before, floor = self._height(self.last_epoch), self._height(self.last_epoch - 1), self.eta_min
        if not before:  # at the minimum: no height to scale
            pairs = zip(self._scaled_lrs(1), self.base_lrs, strict=False)
            return [lr + (base - floor) * now for lr, base in pairs]
        return [floor + (lr - floor) * now / before for lr in self._scaled_lrs(1)]

    def _get_closed_form_lr(self) -> list[float]:
        return [linear(self.eta_min, lr, self._height(self.last_epoch)) for lr in self.base_lrs]


class WarmupCosineLR(LRScheduler):
    """A linear warm-up, then a cosine decay to `final_factor` of the rate, which holds after `total_steps`.

    Step `t` of the warm-up, from 0, has the factor `(t + 1) / (warmup_steps + 1)`. It is not in PyTorch.
    """

    _SETTINGS = ("warmup_steps", "total_steps", "final_factor")

    def __init__(
        self,
        optimizer: Optimizer,
        warmup_steps: int,
        total_steps: int,
        final_factor: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.warmup_steps = as_int("WarmupCosineLR", "warmup_steps", warmup_steps, 0)
        self.total_steps = as_int("WarmupCosineLR", "total_steps", total_steps, warmup_steps)
        if not 0 <= final_factor <= 1:
            raise ArgumentError(f"WarmupCosineLR: final_factor must lie in [0, 1], got {final_factor}")
        self.final_factor = final_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, warmup = self.last_epoch, self.warmup_steps
        progress = min((step - warmup) / max(self.total_steps - warmup, 1), 1)
        factor = (step + 1) / (warmup + 1) if step < warmup else cosine(1, self.final_factor, progress)
        return [lr * factor for lr in self.base_lrs]


def _count(scheduler: str, name: str, value: Any, minimum: int | None = None) -> Any:
    """A number of steps. Programs often compute one as a share of the epochs, and so pass a float."""
    if isinstance(value, float) and (minimum is None or value >= minimum):
        return float(value)
    return as_int(scheduler, name, value, minimum)
