"""The base classes of optimizers: `Optimizer` for all, and `DeviceOptimizer` for the built-in ones."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..core import Tensor
from ..core.dispatch import composed_form, emit_many, upload_into, write
from ..core.foreach import Update, update_each
from ..core.modes import enable_grad, no_grad
from ..core.ops.creation import from_array, tensor
from ..core.ops.pointwise import widened
from ..core.pending import flush
from ..core.recording import (
    active_recording,
    cannot_replay,
    is_same,
    outside_recording,
    stop_recording,
    watch,
)
from ..errors import ArgumentError, DTypeError, ShapeError
from ..ir.dtypes import DType, float32, float64, int32, summed_as

Params = Iterable[Tensor] | Iterable[dict[str, Any]]


class ParamGroup(dict[str, Any]):
    """Parameters and their settings. A compiled function that reads `group[name]` depends on its value."""

    def __getitem__(self, name: str) -> Any:
        if recording := active_recording():
            recording.watch(self, name, _identities if name == "params" else dict.get)
        return dict.__getitem__(self, name)

    def __setitem__(self, name: str, value: Any) -> None:
        if active_recording() and not is_same(value, self.get(name)):
            # An update that has been recorded would read the new value.
            stop_recording(f"it changes an optimizer's {name!r}")
        dict.__setitem__(self, name, value)

    def update(self, *others: Any, **settings: Any) -> None:
        for name, value in dict(*others, **settings).items():
            self[name] = value


def _identities(group: ParamGroup, name: str) -> tuple[int, ...]:
    return tuple(map(id, group.get(name, ())))


def as_param_list(optimizer: str, params: Any) -> list[Any]:
    if isinstance(params, Tensor | set) or not isinstance(params, Iterable):
        raise DTypeError(
            f"{optimizer}: expected parameters in order, as from model.parameters(), "
            f"got {type(params).__name__}"
        )
    return list(params)


class Optimizer:
    """The base class of optimizers. It holds `param_groups` and `state`, and a subclass defines `step`.

    `params` are tensors, or dicts with the key "params" and any settings that override `defaults`. Unlike in
    PyTorch, a parameter that is listed twice in a group is an error, and there are no hooks.
    """

    step: Callable[..., Any]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        listed = as_param_list(name, params)
        if not listed:
            raise ArgumentError(f"{name}: got no parameters")
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        name = type(self).__name__
        cannot_replay("it makes an optimizer, or adds a group to one")
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise ArgumentError(f"{name}: a parameter group needs the key 'params'")
        given = param_group["params"]
        params = [
            each[1] if isinstance(each, tuple) else each
            for each in ([given] if isinstance(given, Tensor) else as_param_list(name, given))
        ]
        known = {id(param) for group in self.param_groups for param in group["params"]}
        for param in params:
            if not (isinstance(param, Tensor) and param.is_leaf):
                raise DTypeError(
                    f"{name}: only leaf tensors can be optimized, not the result of an op "
                    f"or a {type(param).__name__}"
                )
            if id(param) in known:
                raise ArgumentError(f"{name}: a parameter of shape {param.shape} is listed twice")
            known.add(id(param))
        group = ParamGroup(self.defaults | param_group | {"params": params})
        self._check(group)
        self.param_groups.append(group)

    def _check(self, group: Mapping[str, Any]) -> None:
        """Raises if the group's settings are invalid."""

    def _groups(self) -> list[dict[str, Any]]:
        """The groups, for an update. A recording stops if the update would need a second learning rate."""
        if (recording := active_recording()) and id(self) in recording.rescheduled:
            recording.stop("it updates with one optimizer both before and after its scheduler's step")
        return self._watched_groups()

    def _watched_groups(self) -> list[dict[str, Any]]:
        watch(self, "param_groups", lambda owner, name: tuple(map(id, getattr(owner, name))))
        return self.param_groups

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self._watched_groups():
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif param.grad is not None:
                    param.grad.zero_()

    def state_dict(self) -> dict[str, Any]:
        """In PyTorch's form, with parameters numbered in order. The tensors are the live ones."""
        cannot_replay("it takes an optimizer's state_dict")
        numbers = {
            param: n for n, param in enumerate(p for group in self.param_groups for p in group["params"])
        }
        return {
            "state": {n: dict(self.state[param]) for param, n in numbers.items() if self.state.get(param)},
            "param_groups": [
                {**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups
            ],
        }

    @no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Checks all of it first, then writes in place, so that compiled functions see the new state."""
        name = type(self).__name__
        stop_recording("it loads an optimizer's state")
        if not (isinstance(state_dict, Mapping) and state_dict.keys() >= {"state", "param_groups"}):
            raise ArgumentError(f"{name}: expected an optimizer's state_dict(), with state and param_groups")
        saved_groups = state_dict["param_groups"]
        sizes, saved_sizes = (
            [len(group["params"]) for group in groups] for groups in (self.param_groups, saved_groups)
        )
        if sizes != saved_sizes:
            raise ArgumentError(
                f"{name}: the saved groups have {saved_sizes} parameters, but this one's have {sizes}"
            )
        pairs = list(zip(self.param_groups, saved_groups, strict=True))
        loaded: dict[Tensor, dict[str, Any]] = {}
        for group, saved in pairs:
            if missing := self.defaults.keys() - saved.keys() - {"l1"}:  # PyTorch's have no l1
                raise ArgumentError(
                    f"{name}: the saved state is another optimizer's: it lacks {', '.join(sorted(missing))}"
                )
            self._check({**group, **saved})
            for param, number in zip(group["params"], saved["params"], strict=True):
                entries = state_dict["state"].get(number, {})
                loaded[param] = {key: self._restored(key, value, param) for key, value in entries.items()}
        for group, saved in pairs:
            group.update({key: value for key, value in saved.items() if key != "params"})
        for param, entries in loaded.items():
            self._restore(param, entries)

    def _restore(self, param: Tensor, entries: dict[str, Any]) -> None:
        state = self.state[param]
        for key, old in list(state.items()):
            if isinstance(old, Tensor) and key in entries:
                old.copy_(entries.pop(key))
            else:
                self._clear_state(state, key)
        state.update(entries)

    def _clear_state(self, state: dict[str, Any], key: str) -> None:
        del state[key]

    def _state_shape(self, param: Tensor, name: str) -> tuple[int, ...]:
        return param.shape

    def _restored(self, key: str, value: Any, param: Tensor) -> Any:
        if not hasattr(value, "shape"):
            return value
        if tuple(value.shape) not in ((), wanted := self._state_shape(param, key)):
            raise ShapeError(
                f"{type(self).__name__}: the saved {key} has shape {tuple(value.shape)}, "
                f"but its parameter has {wanted}"
            )
        is_float = (value.dtype.numpy if isinstance(value, Tensor) else np.asarray(value).dtype).kind == "f"
        return tensor(value, dtype=summed_as(param.dtype) if is_float else None, device=param.device)


class UpdateRule(NamedTuple):
    """`formula(coefficients, grad, param, *buffers, **options)` gives the new parameter and buffers."""

    formula: Callable[..., Sequence[Tensor]]
    buffers: tuple[str, ...] = ()  # their names in the optimizer's state
    options: tuple[tuple[str, Any], ...] = ()
    is_elementwise: bool = True


def _uploaded_zeros(param: Tensor, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """Uploaded and not computed, so that the first step has the same graph as every other."""
    return from_array(np.zeros(shape, dtype.numpy), dtype, param._storage.backend)


def _settings_dtype(params: Sequence[Tensor]) -> DType:
    return float64 if params[0].dtype is float64 else float32


class _GroupTensors:
    def __init__(self, params: Sequence[Tensor], count: int) -> None:
        self.backend = params[0]._storage.backend
        self.settings = _uploaded_zeros(params[0], (count,), _settings_dtype(params))
        self.uploaded: tuple[float, ...] | None = None
        # One count for each parameter, because those without a gradient skip the step.
        self.steps = _uploaded_zeros(params[0], (len(params),), int32)
        self.step_views = self.steps.unbind()  # what `state[param]["step"]` is


class DeviceOptimizer(Optimizer, ABC):
    """Its settings and step counts are tensors, so that all steps share one graph."""

    NOT_NEGATIVE: ClassVar[tuple[str, ...]] = ("lr", "weight_decay", "l1")

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self._tensors: dict[int, _GroupTensors] = {}
        super().__init__(params, defaults)
        flush()  # runs the weights' initialisation, so that the first step has the same graph as the rest

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tensors": {}}  # a copy's step counts would no longer be views of its own

    @abstractmethod
    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        """The group's hyperparameters, in the order and form that the update's formula takes."""

    @staticmethod
    def _coefficients(settings: Tensor, steps: Tensor) -> Tensor:
        """A row of coefficients for each parameter. `steps` includes the current step."""
        return settings.expand(len(steps), -1)

    @abstractmethod
    def _rule(self, group: Mapping[str, Any]) -> UpdateRule: ...

    def _rule_for(self, param: Tensor, default: UpdateRule) -> UpdateRule:
        return default

    def _check(self, group: Mapping[str, Any]) -> None:
        for name in self.NOT_NEGATIVE:
            value = group[name]
            if not (isinstance(value, float | int | Real) and 0 <= float(value) < float("inf")):
                raise ArgumentError(
                    f"{type(self).__name__}: {name} must be a number that is not negative, got {value!r}"
                )

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Updates every parameter that has a gradient."""
        loss = None if closure is None else enable_grad(closure)()
        with no_grad():
            for position, group in enumerate(self._groups()):
                grads = [param.grad for param in group["params"]]
                if any(grad is not None for grad in grads):
                    self._step_group(position, group, grads)
        if not active_recording():  # each step is then one plan, which starts while Python goes on
            flush()
        return loss

    def _step_group(self, position: int, group: dict[str, Any], grads: Sequence[Tensor | None]) -> None:
        params, recording = group["params"], active_recording()
        tensors = self._tensors_of(position)
        if recording:
            recording.before_replay.append(partial(self._upload_settings, position))
        else:
            self._upload_settings(position)
        present = [grad is not None for grad in grads]
        counted = [] if all(present) else [tensor(present, device=params[0].device)]
        steps, coefficients = emit_many(
            "step_coefficients",
            [tensors.settings, tensors.steps, *counted],
            [((len(params),), int32), ((len(params), tensors.settings.numel()), tensors.settings.dtype)],
            rows=type(self)._coefficients,
        )
        write(tensors.steps, steps)
        default = self._rule(group)
        by_rule: dict[UpdateRule, dict[int, list[Tensor]]] = defaultdict(dict)
        for row, (param, grad) in enumerate(zip(params, grads, strict=True)):
            if grad is not None:
                rule = self._rule_for(param, default)
                by_rule[rule][row] = [grad, param, *[self._buffer(param, name) for name in rule.buffers]]
        for rule, members in by_rule.items():
            options = rule.formula, bool(group["maximize"]), rule.options
            update = Update(_apply_rule, 1 + len(rule.buffers), (options,), rule.is_elementwise)
            update_each(update, coefficients, list(members), list(members.values()))
        if recording:
            probe = partial(DeviceOptimizer._has_state, position=position, seen=self._state_of(position))
            watch(self, f"state of group {position}", probe)

    def _state_of(self, position: int) -> list[Any]:
        """The parameters of a group, each followed by its state."""
        found: list[Any] = []
        for param in dict.__getitem__(self.param_groups[position], "params"):
            found += param, *self.state.get(param, {}).values()
        return found

    def _has_state(self, _: str, *, position: int, seen: list[Any]) -> bool:
        now = self._state_of(position) if position < len(self.param_groups) else []
        return len(now) == len(seen) and all(map(operator.is_, now, seen))

    def _tensors_of(self, position: int) -> _GroupTensors:
        group = self.param_groups[position]
        params, known = group["params"], self._tensors.get(position)
        if known and known.backend is params[0]._storage.backend and len(known.step_views) == len(params):
            counts = [self.state[param].get("step") for param in params]
            if all(map(operator.is_, counts, known.step_views)):
                return known
        with outside_recording():  # carry over what was loaded, moved or cleared
            known = self._tensors[position] = _GroupTensors(params, len(self._settings(dict(group))))
            for param, step in zip(params, known.step_views, strict=True):
                state = self.state[param]
                state.update({key: x.to(param.device) for key, x in state.items() if isinstance(x, Tensor)})
                state["step"] = step.copy_(state["step"]) if "step" in state else step
        return known

    def _upload_settings(self, position: int) -> None:
        group, tensors = dict(self.param_groups[position]), self._tensors[position]
        self._check(group)
        settings = self._settings(group)
        if settings != tensors.uploaded:
            upload_into(tensors.settings, np.array(settings, tensors.settings.dtype.numpy))
            tensors.uploaded = settings

    def _buffer(self, param: Tensor, name: str) -> Tensor:
        """In float32 even for a float16 parameter, whose squared gradients would round to zero."""
        state = self.state[param]
        if (buffer := state.get(name)) is None:
            with outside_recording():
                shape = self._state_shape(param, name)
                buffer = state[name] = _uploaded_zeros(param, shape, summed_as(param.dtype))
        return buffer

    def _clear_state(self, state: dict[str, Any], key: str) -> None:
        if isinstance(state[key], Tensor):
            state[key].zero_()  # not deleted, because recordings are bound to its memory
        else:
            del state[key]


@composed_form("step_coefficients")
def _step_coefficients(
    settings: Tensor,
    steps: Tensor,
    counted: Tensor | None = None,
    *,
    rows: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    steps = steps + (1 if counted is None else counted)
    return steps, rows(settings, steps)


def _apply_rule(coefficients: Sequence[Tensor], grad: Tensor, *rest: Any) -> Sequence[Tensor]:
    *tensors, (formula, maximize, options) = rest
    return formula(coefficients, -grad if maximize else grad, *tensors, **dict(options))


def has_momentum(group: Mapping[str, Any]) -> bool:
    """Whether the momentum is not zero. A recording is guarded on this, and not on its value."""
    watch(group, "has momentum", lambda group, _: bool(dict.get(group, "momentum")))
    return bool(dict(group).get("momentum"))


def add_penalties(grad: Tensor, param: Tensor, l2: Tensor, l1: Tensor) -> Tensor:
    """The gradient of `loss + l2 / 2 * sum(param²) + l1 * sum(|param|)`."""
    param = widened(param)
    return widened(grad) + l2 * param + l1 * param.sign()
