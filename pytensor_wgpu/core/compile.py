"""`pw.compile`: record a function once, then replay it."""

from __future__ import annotations

import copy
import functools
import threading
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..backends.scope import current_scope
from ..backends.select import default_backend
from ..errors import CompileError, DTypeError
from .grad_mode import is_grad_enabled
from .nested import map_leaves, signature
from .ops.creation import tensor
from .precision import is_autocast_enabled
from .program import Program
from .recording import active_recording
from .tensor import Tensor

KEPT_RECORDINGS = 16  # each holds its own working memory


def compile(function: Callable[..., Any]) -> Compiled:
    """Records a function's forward pass, backward pass and update as one graph, and replays that.

    Each call takes effect once and gives the eager results. Tensor arguments are copied in, and results stay
    valid after later calls. Other tensors that the function touches are held by reference and written in
    place. Its Python runs only when it is recorded: for each new set of shapes, dtypes and plain arguments,
    and when the grad mode, autocast, a module's `training` or a tensor's `requires_grad` changes.
    """
    if not callable(function):
        raise DTypeError(f"compile: expected a function or a module, got {type(function).__name__}")
    return Compiled(function)


def _is_copied_in(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) or (isinstance(thing, Tensor) and not thing._is_parameter)


class Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._programs: list[tuple[Hashable, Program]] = []  # the latest used comes first
        self._single_use_recordings = 0
        self._lock = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """A compiled module is still a module."""
        return getattr(object.__getattribute__(self, "_function"), name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Compiled:
        """The recordings stay behind, since they write to the original's tensors."""
        return Compiled(copy.deepcopy(self._function, memo))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_recording():
            return self._function(*args, **kwargs)
        arguments: list[Tensor] = []

        def describe(thing: Any) -> Hashable:
            if _is_copied_in(thing):
                arguments.append(each := thing if isinstance(thing, Tensor) else tensor(thing))
                return each._layout.shape, each.dtype, each.requires_grad, each._storage.backend
            return _plain_key(thing)

        def call(stand_ins: list[Tensor]) -> Any:
            remaining = iter(stand_ins)
            new_args, new_kwargs = map_leaves(
                lambda x: next(remaining) if _is_copied_in(x) else x, (args, kwargs)
            )
            return self._function(*new_args, **new_kwargs)

        modes = is_grad_enabled(), is_autocast_enabled()
        key = (signature(describe, (args, kwargs)), modes, current_scope(), default_backend())
        with self._lock:
            return (self._find(key) or self._record(key, call, arguments)).replay(arguments)

    def _find(self, key: Hashable) -> Program | None:
        for position, (known, program) in enumerate(self._programs):
            if known == key and program.still_holds():
                self._programs.insert(0, self._programs.pop(position))
                return program
        return None

    def _record(self, key: Hashable, call: Callable[[list[Tensor]], Any], arguments: list[Tensor]) -> Program:
        del self._programs[KEPT_RECORDINGS - 1 :]
        program = Program(call, arguments)
        if program.is_reusable:
            self._programs.insert(0, (key, program))
            return program
        self._single_use_recordings += 1
        if self._single_use_recordings == 3:  # once or twice is state that is made on first use
            warnings.warn(
                "pw.compile records this function again on every call, which is slow, because it stores a "
                "tensor that it made (in an attribute or a list). Return that tensor, or copy_ it into an "
                "existing one.",
                stacklevel=3,
            )
        return program


class _Identity:
    """Compares a parameter by identity, where `==` would compare its elements."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


def _plain_key(thing: Any) -> Hashable:
    if isinstance(thing, Tensor):
        return _Identity(thing)
    if isinstance(thing, float | slice):
        return type(thing).__name__, repr(thing)  # tells 0.0 from -0.0, and finds NaN again
    if not isinstance(thing, Hashable):
        raise CompileError(
            f"compile: an argument of type {type(thing).__name__} can change unseen; pass a hashable one"
        )
    return type(thing), thing
