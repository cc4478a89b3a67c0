"""The schedules that rise and fall: warm restarts, cyclical rates and the one-cycle policy."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.ops.checks import as_int, expect_choice
from ..errors import ArgumentError
from .optimizer import Optimizer
from .scheduler import LRScheduler, PerGroup, cosine, linear, restore_function, saved_function


class CosineAnnealingWarmRestarts(LRScheduler):
    """Repeats a cosine decay to `eta_min`: first over `T_0` steps, then each time `T_mult` times as long.

    It is at step `T_cur` of a decay over `T_i`. The epoch that `step` jumps to may be a fraction.
    """

    _SETTINGS = ("T_0", "T_mult", "eta_min")

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0 = self.T_i = as_int("CosineAnnealingWarmRestarts", "T_0", T_0, 1)
        self.T_mult, self.eta_min = as_int("CosineAnnealingWarmRestarts", "T_mult", T_mult, 1), eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch, verbose)

    def get_lr(self) -> list[float]:
        return [cosine(lr, self.eta_min, self.T_cur / self.T_i) for lr in self.base_lrs]

    def _update_lr(self, epoch: Any = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            self._locate(epoch or 0)
        self._set_lrs_from(self.get_lr)

    def _locate(self, epoch: float) -> None:
        if epoch < 0:
            raise ArgumentError(f"CosineAnnealingWarmRestarts: the epoch must not be negative, got {epoch}")
        elapsed, period = epoch, self.T_0
        while self.T_mult > 1 and elapsed >= period:
            elapsed, period = elapsed - period, period * self.T_mult
        self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), elapsed % period, period

    def _install_state(self, state: dict[str, Any]) -> None:
        super()._install_state(state)
        if "T_cur" not in state:  # as release 0.1 saved it
            self._locate(self.last_epoch)


class _MomentumCycle(LRScheduler):
    """With `cycle_momentum`, the momentum (for Adam, the first beta) moves opposite to the rate."""

    cycle_momentum: bool
    _momenta: Callable[[], list[float]]

    def _expect_momentum(self, optimizer: Optimizer) -> None:
        if self.cycle_momentum and not all(
            {"momentum", "betas"} & x.keys() for x in self._groups_of(optimizer)
        ):
            raise ArgumentError(
                f"{type(self).__name__}: this optimizer has no momentum; pass cycle_momentum=False"
            )

    def _set_lrs(self, rates: Sequence[float]) -> None:
        super()._set_lrs(rates)
        if self.cycle_momentum:
            for group, momentum in zip(self.optimizer.param_groups, self._momenta(), strict=False):
                if "betas" in group:
                    group["betas"] = momentum, *group["betas"][1:]
                else:
                    group["momentum"] = momentum


class CyclicLR(_MomentumCycle):
    """Rises from `base_lr` to `max_lr` in `step_size_up` steps, falls in `step_size_down`, and repeats.

    The `mode` "triangular2" halves the height in each cycle, and "exp_range" multiplies it by `gamma` at each
    step. Or `scale_fn` gives the height, from the count that `scale_mode` names: "cycle" or "iterations".
    With `cycle_momentum`, the momentum moves the opposite way, between `max_momentum` and `base_momentum`.
    """

    _SETTINGS = ("max_lrs", "total_size", "step_ratio")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        base_lrs = self._per_group(optimizer, "base_lr", base_lr)
        self.max_lrs = self._per_group(optimizer, "max_lr", max_lr)
        down = step_size_up if step_size_down is None else step_size_down
        if not (step_size_up > 0 and down >= 0):
            raise ArgumentError(f"CyclicLR: the step sizes must be positive, got {step_size_up} and {down}")
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        if scale_fn is None:
            expect_choice("CyclicLR", "mode", mode, ("triangular", "triangular2", "exp_range"))
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        expect_choice("CyclicLR", "scale_mode", scale_mode, ("cycle", "iterations"))
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        self.cycle_momentum = cycle_momentum
        self._expect_momentum(optimizer)
        self.base_momentums = self._per_group(optimizer, "base_momentum", base_momentum)
        self.max_momentums = self._per_group(optimizer, "max_momentum", max_momentum)
        if last_epoch == -1:
            for group, lr in zip(optimizer.param_groups, base_lrs, strict=True):
                group.setdefault("initial_lr", lr)
        super().__init__(optimizer, last_epoch, verbose)
        self.base_lrs = base_lrs

    def scale_fn(self, count: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(count)
        return (
            self.gamma**count if self.mode == "exp_range" else 0.5 ** (count - 1) if "2" in self.mode else 1
        )

    def _height(self) -> float:
        cycle = math.floor(1 + self.last_epoch / self.total_size)
        place, top = 1 + self.last_epoch / self.total_size - cycle, self.step_ratio
        height = place / top if place <= top else (1 - place) / (1 - top)
        return height * self.scale_fn(cycle if self.scale_mode == "cycle" else self.last_epoch)

    def get_lr(self) -> list[float]:
        return [linear(*ends, self._height()) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def _momenta(self) -> list[float]:
        pairs = zip(self.max_momentums, self.base_momentums, strict=True)
        return [linear(high, low, self._height()) for high, low in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": saved_function(self._scale_fn_custom)}

    def _install_state(self, state: dict[str, Any]) -> None:
        restore_function(self._scale_fn_custom, state.pop("_scale_fn_custom", None))
        super()._install_state(state)


class OneCycleLR(_MomentumCycle):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls to the initial rate over `final_div_factor`.

    The rise takes `pct_start` of the steps. `three_phase` first falls back to the initial rate in as many.
    With `cycle_momentum`, the momentum (for Adam, the first beta) moves the opposite way. Unlike PyTorch's,
    the rate never drops below 0.
    """

    _SETTINGS = ("total_steps", "cycle_momentum")

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if total_steps is None and (epochs is None or steps_per_epoch is None):
            raise ArgumentError("OneCycleLR: give total_steps, or both epochs and steps_per_epoch")
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self.total_steps = as_int("OneCycleLR", "total_steps", total, 1)
        if not (0 <= pct_start <= 1 and div_factor > 0 and final_div_factor > 0):
            raise ArgumentError("OneCycleLR: pct_start must lie in [0, 1], and both div factors be positive")
        expect_choice("OneCycleLR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        values = {name: self._per_group(optimizer, name, each) for name, each in given.items()}
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        self._expect_momentum(optimizer)
        peak = pct_start * total - 1
        self.corners = [0, peak, *[2 * peak] * three_phase, total - 1]
        # The levels are in the groups, as in PyTorch, and so are saved and resumed with the optimizer.
        for position, group in enumerate(optimizer.param_groups):
            levels = {name: each[position] for name, each in values.items()}
            levels["min_lr"] = levels["max_lr"] / div_factor / final_div_factor
            if last_epoch == -1:
                group.update(levels, initial_lr=levels["max_lr"] / div_factor)
            else:
                group.update(levels | group)
        super().__init__(optimizer, last_epoch, verbose)

    def _annealed(self, first: str, peak: str, last: str) -> list[float]:
        names = [first, peak, *[first] * (len(self.corners) - 3), last]
        phase = bisect.bisect_left(self.corners, self.last_epoch, 1, len(self.corners) - 1)
        start, end = self.corners[phase - 1 : phase + 1]
        progress = (self.last_epoch - start) / (end - start) if end != start else 1
        anneal = cosine if self.anneal_strategy == "cos" else linear
        groups = self.optimizer.param_groups[: len(self.base_lrs)]
        return [anneal(group[names[phase - 1]], group[names[phase]], progress) for group in groups]

    def get_lr(self) -> list[float]:
        return [max(lr, 0) for lr in self._annealed("initial_lr", "max_lr", "min_lr")]

    def _momenta(self) -> list[float]:
        return self._annealed("max_momentum", "base_momentum", "max_momentum")

    def _update_lr(self, epoch: Any = None) -> None:
        if (step := self.last_epoch + 1 if epoch is None else epoch) > self.total_steps:
            raise ArgumentError(f"OneCycleLR: step {step} is past total_steps={self.total_steps}")
        super()._update_lr(epoch)

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        if not {"corners", "_schedule_phases"} & state.keys():
            raise ArgumentError("OneCycleLR: the state is another scheduler's; it lacks the phases")

    def _install_state(self, state: dict[str, Any]) -> None:
        if "_schedule_phases" in state:  # as PyTorch saves it
            state["corners"] = [0, *(phase["end_step"] for phase in state.pop("_schedule_phases"))]
            state["anneal_strategy"] = state.pop("_anneal_func_type", self.anneal_strategy)
        if "max_lrs" in state:  # as release 0.1 saved it
            columns = [state["base_lrs"], *map(state.pop, ("max_lrs", "base_momenta", "max_momenta"))]
            divisor = state.pop("final_div_factor")
            for group, first, peak, low, high in zip(self.optimizer.param_groups, *columns, strict=False):
                group.update(initial_lr=first, max_lr=peak, min_lr=first / divisor)
                group.update(base_momentum=low, max_momentum=high)
        super()._install_state(state)
