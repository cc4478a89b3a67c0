"""The base of the built-in optimizers. All that varies is in tensors, so one recording serves every step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar

from ..core import Tensor
from ..core.dispatch import emit_many
from ..core.grad_mode import enable_grad, no_grad
from ..core.ops.creation import tensor, zeros
from ..core.recording import active_recording, outside_recording
from ..errors import ArgumentError
from ..ir.dtypes import float32, int32
from .optimizer import Optimizer, Params


class _GroupTensors:
    def __init__(self, params: Sequence[Tensor], count: int) -> None:
        self.device = params[0].device
        self.settings = zeros(count, device=self.device)
        self.uploaded: tuple[float, ...] | None = None
        # A count each, because a parameter without a gradient sits a step out.
        self.steps = zeros(len(params), dtype=int32, device=self.device)


class DeviceOptimizer(Optimizer, ABC):
    NOT_NEGATIVE: ClassVar[tuple[str, ...]] = ("lr", "weight_decay", "l1")

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self._tensors: dict[int, _GroupTensors] = {}
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tensors": {}}  # a copy's step counts would no longer be views of its own

    @abstractmethod
    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        """The group's numbers, as the update wants them."""

    @abstractmethod
    def _coefficients(self, settings: Tensor, steps: Tensor) -> Tensor:
        """A row for each parameter, from the settings and each one's count of steps, this one included."""

    @abstractmethod
    def _update(
        self, group: dict[str, Any], param: Tensor, grad: Tensor, coefficients: Sequence[Tensor]
    ) -> None: ...

    def _check(self, group: Mapping[str, Any]) -> None:
        for name in self.NOT_NEGATIVE:
            if not (isinstance(group[name], Real) and 0 <= group[name] < float("inf")):
                raise ArgumentError(
                    f"{type(self).__name__}: {name} must be a number that is not negative, "
                    f"got {group[name]!r}"
                )

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Updates every parameter that has a gradient."""
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for position, group in enumerate(self._groups()):
                grads = [param.grad for param in group["params"]]
                if any(grad is not None for grad in grads):
                    self._step_group(position, group, grads)
        return loss

    def _step_group(self, position: int, group: dict[str, Any], grads: Sequence[Tensor | None]) -> None:
        with outside_recording():
            tensors = self._tensors_of(position)
        if recording := active_recording():
            recording.before_replay.append(partial(self._upload_settings, position))
        else:
            self._upload_settings(position)
        present = [grad is not None for grad in grads]
        tensors.steps += 1 if all(present) else tensor(present, device=tensors.device)
        coefficients = self._coefficients(tensors.settings, tensors.steps)
        for row, (param, grad) in enumerate(zip(group["params"], grads, strict=True)):
            if grad is not None:
                self._update(group, param, -grad if group["maximize"] else grad, coefficients[row].unbind())

    def _tensors_of(self, position: int) -> _GroupTensors:
        group = self.param_groups[position]
        params, known = group["params"], self._tensors.get(position)
        if (
            known is None
            or known.device._backend is not params[0].device._backend
            or len(known.steps) != len(params)
        ):
            known = self._tensors[position] = _GroupTensors(params, len(self._settings(group)))
            for param, step in zip(params, known.steps, strict=True):  # carry over what was loaded, or moved
                state = self.state[param]
                state.update({key: x.to(param.device) for key, x in state.items() if isinstance(x, Tensor)})
                state["step"] = step.copy_(state["step"]) if "step" in state else step
        return known

    def _upload_settings(self, position: int) -> None:
        group, tensors = self.param_groups[position], self._tensors[position]
        self._check(group)
        settings = self._settings(group)
        if settings != tensors.uploaded:
            with outside_recording():
                tensors.settings.copy_(settings)
            tensors.uploaded = settings

    def _buffer(self, param: Tensor, name: str) -> Tensor:
        """In float32 even for a float16 parameter, whose squared gradients would round to zero."""
        state = self.state[param]
        if state.get(name) is None:
            with outside_recording():
                state[name] = param.new_zeros(self._state_shape(param, name), dtype=float32)
        return state[name]

    def _forget(self, state: dict[str, Any], key: str) -> None:
        if isinstance(state[key], Tensor):
            state[key].zero_()  # the same as absent, and recordings still point at it
        else:
            del state[key]


def apply_update(op: str, changed: Sequence[Tensor], others: Sequence[Tensor], **attrs: Any) -> None:
    """Emits `changed = op(*others, *changed)` as one whole op."""
    results = emit_many(
        op, [*others, *changed], [(tuple(each.shape), each.dtype) for each in changed], **attrs
    )
    for target, result in zip(changed, results, strict=True):
        target.copy_(result)


def penalised(grad: Tensor, param: Tensor, l2: Tensor, l1: Tensor) -> Tensor:
    """The gradient of `loss + l2 / 2 * sum(param²) + l1 * sum(|param|)`."""
    param = param.float()
    return grad.float() + l2 * param + l1 * param.sign()
