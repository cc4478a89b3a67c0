"""Training in half precision, under PyTorch's names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from .core import Tensor
from .core.dispatch import expect_tensors
from .core.modes import active_autocast, autocast, is_autocast_available, no_grad
from .core.ops.arithmetic import where
from .core.ops.checks import as_int
from .core.ops.creation import tensor
from .core.ops.joining import stack
from .core.ops.pointwise import widened
from .core.pairs import as_real
from .core.recording import active_recording, cannot_replay, outside_recording, watch, writing_if
from .errors import ArgumentError, CannotWaitError, GradientError
from .ir.dtypes import DType, float32
from .optim import Optimizer
from .optim.fused import steps_on_device
from .optim.optimizer import watched_groups

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_MIN_SCALE, _MAX_SCALE = 2.0**-14, 2.0**40
_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str | None = None, cast_inputs: DType | None = None
) -> Any:
    """Decorates `fwd`, the `forward` of an `autograd.Function`, so that `custom_bwd` knows its autocast.

    With `cast_inputs`, a call under autocast gets its floating point tensors in that dtype, and runs with
    autocast off. One autocast holds for every `device_type`.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        ctx._autocast = None if cast_inputs else active_autocast()
        if not (cast_inputs and active_autocast()):
            return fwd(ctx, *args, **kwargs)
        with autocast(enabled=False):
            return fwd(ctx, *_cast_floats(args, cast_inputs), **_cast_floats(kwargs, cast_inputs))

    return forward


def _cast_floats(thing: Any, dtype: DType) -> Any:
    if isinstance(thing, Tensor):
        return thing.to(dtype) if thing.dtype is float32 or thing.dtype.is_half else thing
    if type(thing) in (list, tuple):
        return type(thing)(_cast_floats(each, dtype) for each in thing)
    return {key: _cast_floats(x, dtype) for key, x in thing.items()} if type(thing) is dict else thing


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str | None = None) -> Any:
    """Decorates `bwd`, a `backward`, to run in the autocast of its `custom_fwd`, for any `device_type`."""
    if bwd is None:
        return custom_bwd

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(ctx, "_autocast"):
            raise GradientError("custom_bwd: decorate this function's forward with custom_fwd")
        with autocast(dtype=ctx._autocast, enabled=ctx._autocast is not None):
            return bwd(ctx, *args, **kwargs)

    return backward


class GradScaler:
    """Multiplies the loss by a large factor, so that small float16 gradients do not vanish.

        scaler.scale(loss).backward()
        scaler.step(optimizer)  # divides the gradients again; does nothing if one of them overflowed
        scaler.update()         # shrinks the factor after an overflow, and grows it after a run without one

    With a built-in optimizer, all of this happens on the device, with no read-back, and works inside
    `pw.compile`. For any other, `step` reads back whether to skip. To clip gradients, call
    `unscale_(optimizer)` first. Unlike PyTorch's, it ignores `device`, and keeps the factor between 2⁻¹⁴
    and 2⁴⁰. It starts at `init_scale`. An overflow multiplies it by `backoff_factor`, and `growth_interval`
    steps without one by `growth_factor`. Unless `enabled`, nothing is scaled.
    """

    def __init__(
        self,
        device: str | None = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not init_scale > 0:
            raise ArgumentError(f"GradScaler: init_scale must be positive, got {init_scale}")
        cannot_replay("it makes a GradScaler")
        self._configure(growth_factor, backoff_factor, growth_interval)
        self._enabled = enabled
        self._initial = [float(init_scale), 0.0]
        self._state: Tensor | None = None  # the factor, and the steps since it last changed
        self._finite: dict[Optimizer, Tensor] = {}  # for those unscaled since the last update

    def _configure(self, growth_factor: float, backoff_factor: float, growth_interval: int) -> None:
        if not (growth_factor > 1 and 0 < backoff_factor < 1):
            raise ArgumentError(
                "GradScaler: growth_factor must be above 1 and backoff_factor between 0 and 1, "
                f"got {growth_factor} and {backoff_factor}"
            )
        cannot_replay("it changes a GradScaler's settings")
        interval = as_int("GradScaler", "growth_interval", growth_interval, minimum=1)
        self._settings = float(growth_factor), float(backoff_factor), interval

    def _watched_settings(self) -> tuple[float, float, int]:
        watch(self, "_settings")
        return self._settings

    def _state_on(self, device: str) -> Tensor:
        with outside_recording():
            if self._state is None:
                self._state = tensor(self._initial, dtype=float32, device=device)
            self._state = self._state.to(device)
        if recording := active_recording():  # the factor must also shrink in steps that are skipped
            recording.ungated.add(self._state._storage)
        return self._state

    def scale(self, outputs: Any) -> Any:
        """A tensor times the factor, or a list or tuple of such."""
        if isinstance(outputs, list | tuple):
            return type(outputs)(map(self.scale, outputs))
        expect_tensors("GradScaler.scale", outputs)
        if not self._enabled:
            return outputs
        return widened(outputs) * self._state_on(outputs.device)[0].clone()

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        if not self._enabled:
            return
        if optimizer in self._finite:
            raise GradientError(
                "GradScaler: these gradients are unscaled already; call update() after each step"
            )
        params = [param for group in watched_groups(optimizer) for param in group["params"]]
        grads = [as_real(grad) for param in params if (grad := param.grad) is not None]
        if self._state is None or not grads:
            raise GradientError(
                "GradScaler: there are no scaled gradients; call scale(loss).backward() first"
            )
        factor = self._state[0]
        self._finite[optimizer] = stack([grad.div_(factor).isfinite().all() for grad in grads]).all()

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if kwargs.get("closure") is not None:
            raise ArgumentError("GradScaler: a closure's gradients could not be unscaled; step without one")
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        if not self._finite[optimizer]._storage.is_symbolic:
            cannot_replay("it steps with gradients that were unscaled outside")
        watch(optimizer, "steps on the device", lambda owner, _: steps_on_device(owner))
        if not steps_on_device(optimizer):  # it may count steps in Python, or make its state from a gradient
            with suppress(CannotWaitError):  # a browser can only hold back the writes
                if not self._finite[optimizer]:
                    return None
        with writing_if(self._finite[optimizer]):
            return optimizer.step(*args, **kwargs)

    @no_grad()
    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends a step. A `new_scale` takes the place of the usual growth or backoff."""
        if not self._enabled:
            return
        if new_scale is not None:
            if self._state is None:
                raise GradientError("GradScaler: call scale(loss) before update()")
            self._state[0].copy_(new_scale.reshape(()) if isinstance(new_scale, Tensor) else new_scale)
            self._finite.clear()
            return
        if self._state is None or not self._finite:
            raise GradientError("GradScaler: call step(optimizer) before update()")
        if not all(each._storage.is_symbolic for each in self._finite.values()):
            cannot_replay("it updates a GradScaler whose step was taken outside")
        finite = stack(list(self._finite.values())).all()
        self._finite.clear()
        factor, good_steps = self._state[0], where(finite, self._state[1] + 1, 0.0)
        growth, backoff, interval = self._watched_settings()
        grows = good_steps >= interval
        factor = factor * where(finite, where(grows, growth, 1.0), backoff)
        self._state.copy_(stack([factor.clamp(_MIN_SCALE, _MAX_SCALE), where(grows, 0.0, good_steps)]))

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        """The current factor, read back from the device."""
        return float(self.state_dict().get("scale", 1.0))

    def get_growth_factor(self) -> float:
        return self._watched_settings()[0]

    def get_backoff_factor(self) -> float:
        return self._watched_settings()[1]

    def get_growth_interval(self) -> int:
        return self._watched_settings()[2]

    def set_growth_factor(self, new_factor: float) -> None:
        self._configure(new_factor, *self._settings[1:])

    def set_backoff_factor(self, new_factor: float) -> None:
        self._configure(self._settings[0], new_factor, self._settings[2])

    def set_growth_interval(self, new_interval: int) -> None:
        self._configure(*self._settings[:2], new_interval)

    def state_dict(self) -> dict[str, Any]:
        """Once training has begun, the factor and its step count are tensors, to avoid a read-back."""
        scale, good_steps = self._initial if self._state is None else self._state.clone()
        settings = dict(zip(_SETTINGS, self._watched_settings(), strict=True))
        return {"scale": scale, **settings, "_growth_tracker": good_steps} if self._enabled else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if not self._enabled:
            return
        if not {"scale", "_growth_tracker"} <= state_dict.keys():
            raise ArgumentError(f"GradScaler: expected 'scale' and '_growth_tracker', got {list(state_dict)}")
        cannot_replay("it loads a GradScaler's state")
        self._configure(*map(state_dict.get, _SETTINGS, self._settings))  # release 0.1 saved none
        self._initial = [float(state_dict["scale"]), float(state_dict["_growth_tracker"])]
        if self._state is not None:
            self._state.copy_(self._initial)
