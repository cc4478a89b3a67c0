"""The base class of learning-rate schedules, and the two that combine others."""

from __future__ import annotations

import bisect
import copy
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from ..core import Tensor
from ..core.recording import active_recording, cannot_replay, stop_recording, watch
from ..errors import ArgumentError, DTypeError
from .optimizer import Optimizer

PerGroup = float | Sequence[float]


def cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _number(rate: Any) -> Any:
    return rate.item() if isinstance(rate, Tensor) else rate


def _copied(thing: Any) -> Any:
    """Copies containers alone. A subclass may hold an object that leads to the optimizer."""
    if type(thing) in (list, tuple):
        return type(thing)(map(_copied, thing))
    if isinstance(thing, dict):
        twin = copy.copy(thing)
        for key, value in thing.items():
            twin[key] = _copied(value)
        return twin
    return thing


def saved_function(function: object) -> dict[str, Any] | None:
    """The attributes of a callable object, which may change as it is called. A function is not saved."""
    return None if inspect.isroutine(function) else _copied(getattr(function, "__dict__", None))


def restore_function(function: object, saved: Mapping[str, Any] | None) -> None:
    if saved:
        vars(function).update(saved)


class LRScheduler:
    """The base of schedules. A subclass's `get_lr()` gives each group's rate at step `last_epoch`.

    Making one takes step 0, or with a `last_epoch` other than -1, the step after that one. If `verbose`, it
    prints each change of a rate.
    """

    _SETTINGS: ClassVar[tuple[str, ...]] = ()  # the keys by which its saved state is known
    _schedulers: Sequence[LRScheduler] = ()
    _needs_metric = False
    _is_initial = False
    _get_lr_called_within_step = False
    _step_count = 0
    _last_lr: list[float]
    verbose = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1, verbose: bool = False) -> None:
        self._attach(optimizer, verbose)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise ArgumentError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but the optimizer "
                    "has no 'initial_lr'. Load the optimizer's state first."
                )
            group.setdefault("initial_lr", _number(group["lr"]))
        self.base_lrs: list[float] = [_number(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer, verbose: bool = False) -> None:
        stop_recording("it makes a scheduler")
        self._groups_of(optimizer)
        self.optimizer = optimizer
        self._last_lr = self._scaled_lrs(1)
        if verbose is True:
            self.verbose = True

    def _groups_of(self, optimizer: Optimizer) -> list[dict[str, Any]]:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(f"{type(self).__name__}: expected an optimizer, got {type(optimizer).__name__}")
        return optimizer.param_groups

    def _per_group(self, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
        count = len(self._groups_of(optimizer))
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        if len(values) != count:
            raise ArgumentError(f"{type(self).__name__}: {name} has {len(values)} values for {count} groups")
        return values

    # Stepping

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        """Each group's rate, as the latest step set it."""
        watch(self, "_last_lr")
        return list(self._last_lr)

    def step(self, epoch: Any = None) -> None:
        """Goes on by one step, or jumps to `epoch`."""
        self._once_per_call(partial(self._update_lr, epoch))

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()  # which a subclass may have replaced
        finally:
            del self._is_initial

    def _update_lr(self, epoch: Any = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        # Most schedules scale the current rate, so that they can be chained. A jump needs a formula.
        self._set_lrs_from(
            self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        )

    def _set_lrs_from(self, rates: Callable[[], Sequence[float]]) -> None:
        self._get_lr_called_within_step = True  # subclasses that were written for PyTorch test it
        try:
            self._set_lrs(rates())
        finally:
            del self._get_lr_called_within_step

    def _scaled_lrs(self, factor: float) -> list[float]:
        return [_number(group["lr"]) * factor for group in self.optimizer.param_groups]

    def _set_lrs(self, rates: Sequence[float]) -> None:
        # A group that was added later keeps its own rate.
        for position, (group, rate) in enumerate(zip(self.optimizer.param_groups, rates, strict=False)):
            rate = _number(rate)
            if self.verbose and rate != _number(group["lr"]):
                print(f"{type(self).__name__}: the rate of group {position} is now {rate:.4e}")
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._last_lr = self._scaled_lrs(1)
        vars(self.optimizer).pop("_has_loaded_rates", None)

    def _family(self) -> Iterator[LRScheduler]:
        yield self
        for each in self._schedulers:
            yield from each._family()

    def _once_per_call(self, change: Callable[[], None]) -> None:
        """Runs `change` now and on each replay, on the same side of the optimizer's step as now."""
        groups = self.optimizer.param_groups
        if recording := active_recording():
            if any(isinstance(group["lr"], Tensor) for group in groups):
                recording.stop("its scheduler writes to a rate that is a tensor")
            elif any(map(recording.may_have_changed, [self, *groups])):
                recording.stop("it changes a scheduler, or an optimizer's settings")
        if (recording := active_recording()) is None:
            change()
            return
        storages = [param._storage for group in groups for param in group["params"]]
        if any(recording.latest.get(each) is not recording.initial.get(each) for each in storages):
            recording.rescheduled.add(id(self.optimizer))
        own = [(each, name) for each in self._family() for name in vars(each) if name != "optimizer"]
        settings = [(group, name) for group in groups for name in ("lr", "momentum", "betas")]
        recording.on_each_call(change, [*own, *settings])

    # Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """Its attributes. For the built-in schedules they are plain numbers and lists, fit for JSON."""
        cannot_replay("it takes a scheduler's state_dict")
        return _copied({name: x for name, x in vars(self).items() if name not in ("optimizer", "verbose")})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores the schedule from its own state or PyTorch's.

        Unlike in PyTorch, it also sets the optimizer's rates, unless those have just been loaded themselves.
        """
        stop_recording("it loads a scheduler's state")
        if not isinstance(state_dict, Mapping):
            raise DTypeError(f"{type(self).__name__}: expected a state_dict, got {type(state_dict).__name__}")
        self._check_state(state_dict)
        self._install_state(_copied(dict(state_dict)))
        # Another `step` may set the rates without noting them.
        has_own_step = not type(self).step.__module__.startswith(__name__.rpartition(".")[0])
        if "_last_lr" in state_dict and not (has_own_step or self.optimizer._has_loaded_rates):
            self._set_lrs(self._last_lr)

    def _check_state(self, state: Mapping[str, Any]) -> None:
        if missing := sorted({*self._SETTINGS} - state.keys()):
            raise ArgumentError(
                f"{type(self).__name__}: the state is another scheduler's; it lacks {', '.join(missing)}"
            )
        if self._SETTINGS and "_last_lr" in state:
            self._per_group(self.optimizer, "the saved state", state["_last_lr"])

    def _install_state(self, state: dict[str, Any]) -> None:
        state.pop("verbose", None)
        vars(self).update(state)


class _Combination(LRScheduler):
    _SETTINGS: ClassVar[tuple[str, ...]] = ("_schedulers",)

    def _combine(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], verbose: bool) -> None:
        self._attach(optimizer, verbose)
        for each in schedulers:
            if not (isinstance(each, LRScheduler) and each.optimizer is optimizer) or each._needs_metric:
                raise ArgumentError(
                    f"{type(self).__name__}: each scheduler must step without a metric, on this optimizer"
                )
        self._schedulers = list(schedulers)

    def _reset_lrs(self) -> None:
        self._set_lrs([group.get("initial_lr", group["lr"]) for group in self.optimizer.param_groups])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        if len(state["_schedulers"]) != len(self._schedulers):
            raise ArgumentError(f"{type(self).__name__}: the saved state has another number of schedulers")
        for scheduler, saved in zip(self._schedulers, state["_schedulers"], strict=True):
            if type(scheduler).load_state_dict is LRScheduler.load_state_dict:
                scheduler._check_state(saved)

    def _install_state(self, state: dict[str, Any]) -> None:
        for scheduler, saved in zip(self._schedulers, state.pop("_schedulers"), strict=True):
            if type(scheduler).load_state_dict is LRScheduler.load_state_dict:
                scheduler._install_state(saved)
            else:
                scheduler.load_state_dict(saved)
        super()._install_state(state)


class SequentialLR(_Combination):
    """Runs each of the `schedulers` in turn, changing at the `milestones`."""

    _SETTINGS = ("_schedulers", "last_epoch")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ArgumentError(
                f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} rising milestones, "
                f"got {list(milestones)}"
            )
        self._combine(optimizer, schedulers, verbose)
        self._milestones, self.last_epoch = list(milestones), last_epoch
        for each in list(self._family())[1:]:  # each took a step when it was made
            each.last_epoch -= 1
        self._reset_lrs()
        self._initial_step()

    def _initial_step(self) -> None:
        self.last_epoch += 1
        self._schedulers[0]._initial_step()
        self._last_lr = self._scaled_lrs(1)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        turn = bisect.bisect_right(self._milestones, self.last_epoch)
        elapsed = self.last_epoch - [0, *self._milestones][turn]
        if epoch is None and elapsed:
            self._schedulers[turn].step()
        else:
            self._schedulers[turn]._update_lr(elapsed)
        self._last_lr = self._scaled_lrs(1)

    def _install_state(self, state: dict[str, Any]) -> None:
        if "milestones" in state:  # as release 0.1 saved it
            state["_milestones"] = state.pop("milestones")
        super()._install_state(state)


class ChainedScheduler(_Combination):
    """Steps all the `schedulers` of one `optimizer` at each step, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers or not isinstance(schedulers[0], LRScheduler):
            raise ArgumentError("ChainedScheduler: expected a list of at least one scheduler")
        self._combine(optimizer or schedulers[0].optimizer, schedulers, False)
        self.last_epoch = 0

    def _initial_step(self) -> None:
        self.last_epoch += 1
        for each in self._schedulers:
            each._initial_step()
        self._last_lr = self._scaled_lrs(1)

    def _update_lr(self, epoch: Any = None) -> None:
        if epoch:
            raise ArgumentError("ChainedScheduler: it cannot jump to an epoch; call step() without one")
        if epoch == 0:  # its turn in a SequentialLR
            for each in self._family():
                each.last_epoch = -1
            self._reset_lrs()
            self._initial_step()
            return
        self.last_epoch += 1
        for each in self._schedulers:
            each.step()
        self._last_lr = self._scaled_lrs(1)
