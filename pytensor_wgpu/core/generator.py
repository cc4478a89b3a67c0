"""Streams of random numbers. A stream is a key and a count of draws, both on the device."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..backends.base import Backend
from ..backends.scope import PROCESS_SCOPE, current_scope
from ..backends.select import CPU, PLACEMENT
from ..errors import ShapeError
from ..ir.dtypes import float32, int32
from ..ir.layout import Shape
from .devices import Device, backend_for
from .dispatch import emit
from .ops.checks import as_int
from .ops.creation import as_tensor, from_array
from .recording import active_recording, cannot_replay, outside_recording, watch

if TYPE_CHECKING:
    from .tensor import Tensor

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_SECOND_DEVICE = 0xD1B54A32D192ED03

State: TypeAlias = "tuple[Tensor, Tensor]"  # the key, and the count of draws
# Each sees the state that a draw is about to use, and may give another: so a function can repeat itself.
state_filters: ContextVar[tuple[Callable[[State], State], ...]] = ContextVar("state_filters", default=())


class Generator:
    """A stream of random numbers. One seed gives the same bits on every device.

    Each device counts its own draws, so `device` only says where `get_state` and `set_state` look.
    """

    def __init__(self, device: str | None = None) -> None:
        self._device = device
        self._seed = int.from_bytes(os.urandom(8), "little")
        self._states: dict[Backend, tuple[Tensor, Tensor]] = {}
        self._is_fresh_each_call = active_recording() is not None  # until it is given a seed

    def manual_seed(self, seed: int) -> Generator:
        self._seed = as_int("manual_seed", "the seed", seed) % 2**64
        self._is_fresh_each_call = False
        if recording := active_recording():  # each replay must seed again, on the device that it runs on
            recording.after_replay.append(partial(setattr, self, "_seed", self._seed))
            self._state(recording.backend or backend_for(self._device))
        for backend, (key, draws) in self._states.items():
            if not backend.is_lost and (not recording or backend is (recording.backend or backend)):
                key.copy_(self._key(backend))
                draws.zero_()
        return self

    @property
    def device(self) -> Device:
        return Device(backend_for(self._device))

    def seed(self) -> int:
        """Takes a seed from the system, and returns it."""
        cannot_replay("it takes a seed from the system")
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        watch(self, "_seed")
        return self._seed

    def _saved_backends(self) -> list[Backend]:
        """What a PyTorch program draws on the CPU may be drawn on either device here."""
        if PLACEMENT.choose and not active_recording() and (PROCESS_SCOPE.backend or CPU) is not CPU:
            return [PROCESS_SCOPE.backend or CPU, CPU]
        return [backend_for(self._device)]

    def get_state(self) -> Tensor:
        """Three integers: the key and the count of draws. As `torch`, beside a GPU, three for each device."""
        states = [self._state(backend) for backend in self._saved_backends()]
        state = states[0][0].new_zeros(len(states), 3)
        for row, (key, draws) in enumerate(states):
            state[row, :2], state[row, 2] = key, draws
        return state.view(-1)

    def set_state(self, state: Any) -> Generator:
        backends = self._saved_backends()
        state = as_tensor(state, int32, Device(backends[0]))
        if state.shape not in ((3,), (6,)):
            raise ShapeError(f"set_state: expected the shape (3,) that get_state gives, got {state.shape}")
        for backend, row in zip(backends, state.view(-1, 3), strict=False):
            key, draws = self._state(backend)
            key.copy_(row[:2])
            draws.copy_(row[2])
        return self

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """After this block, the stream goes on as if the block had not run, on every device."""
        cannot_replay("it restores a generator")
        seed, states = self._seed, self._states
        self._states = {
            backend: (key.clone(), draws.clone())
            for backend, (key, draws) in states.items()
            if not backend.is_lost
        }
        try:
            yield
        finally:
            self._seed, self._states = seed, states

    def _key(self, backend: Backend) -> np.ndarray:
        seed = self._seed
        # A PyTorch program may draw on two devices where it means one. No numbers may come twice.
        if PLACEMENT.choose and backend is not (PROCESS_SCOPE.backend or backend):
            seed = (seed + (1 if backend is CPU else 2) * _SECOND_DEVICE) % 2**64
        return np.array([seed & 0xFFFFFFFF, seed >> 32], np.uint32).view(np.int32)

    def _state(self, backend: Backend) -> tuple[Tensor, Tensor]:
        if self._is_fresh_each_call:
            self._is_fresh_each_call = False
            cannot_replay("it makes a generator without a seed")
        if backend not in self._states:
            with outside_recording():
                self._states[backend] = (
                    from_array(self._key(backend), int32, backend),
                    from_array(np.array(0), int32, backend),
                )
        state = self._states[backend]
        for each in state_filters.get():
            state = each(state)
        return state

    def _draw(self, kind: str, shape: Shape, backend: Backend) -> Tensor:
        """`kind` is "uniform" on [0, 1), "normal", or "bits": integers below 2**31."""
        key, draws = self._state(backend)
        out = emit(
            "random", [key[0], key[1], draws], tuple(shape), int32 if kind == "bits" else float32, kind=kind
        )
        _count_draw(draws)
        return out

    def _reserve(self, backend: Backend) -> Tensor:
        """The key and the number of one draw, for a kernel that makes its bits itself."""
        key, draws = self._state(backend)
        stream = emit("cat", [key, draws.view(1)], (3,), int32, dim=0)
        _count_draw(draws)
        return stream


def _count_draw(draws: Tensor) -> None:
    draws += 1
    if recording := active_recording():
        recording.ungated.add(draws._storage)


def stream(seed: int, number: int) -> Generator:
    """One of many unrelated generators that follow from a seed. Number 0 is the seed's own."""
    return Generator().manual_seed(seed + number * _GOLDEN_RATIO)


def default_generator() -> Generator:
    scope = current_scope()
    if scope.generator is None:
        with outside_recording():
            scope.generator = Generator()
    return scope.generator


def manual_seed(seed: int) -> Generator:
    """Sets the `seed` of initial weights, dropout and every other draw that names no generator."""
    return default_generator().manual_seed(seed)
