"""Collects the ops of a function that is being compiled, and the guards that its replays depend on.

A guard is one fact about Python's state, which a replay checks first.
"""

from __future__ import annotations

import enum
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

import numpy as np

from ..backends.base import Backend
from ..backends.scheduler import YIELD_INTERVAL, yield_point
from ..backends.scope import Reservation, current_scope
from ..errors import CompileError
from ..ir.dtypes import DType
from ..ir.graph import Attrs, Input, Node, Spec, Value
from ..ir.layout import Layout
from .modes import setting
from .storage import Storage

if TYPE_CHECKING:
    from .tensor import Tensor

ABSENT: Any = object()  # the value of an attribute, item or variable that does not exist

Probe = Callable[[Any, Any], object]

_ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range})

NODE_BYTES = 2500  # of Python's objects for one op, in the recording and in its plan

Placement = tuple[Storage, Layout, bool, bool, tuple[int, ...]]


def is_plain(thing: object) -> bool:
    """Whether a value cannot change, so that an equal one serves as well."""
    if type(thing) in _ATOMS:
        return True
    if isinstance(thing, tuple | frozenset):
        return not getattr(thing, "__dict__", None) and all(map(is_plain, thing))
    if isinstance(thing, slice):
        return is_plain((thing.start, thing.stop, thing.step))
    return isinstance(thing, np.number | np.bool_ | np.str_ | np.dtype | DType)


def is_same(now: Any, seen: Any) -> bool:
    """Identity or, for plain values, equality that tells 1 from 1.0 and 0.0 from -0.0."""
    if now is seen:
        return True
    if type(now) is not type(seen) or isinstance(now, enum.Enum):
        return False
    if isinstance(now, float | np.floating):
        return bool(now == seen and math.copysign(1, now) == math.copysign(1, seen))
    if isinstance(now, tuple):
        return len(now) == len(seen) and all(map(is_same, now, seen))
    return is_plain(now) and is_plain(seen) and bool(now == seen)


def is_equal(now: Any, seen: Any) -> bool:
    return isinstance(now, int | float | str | tuple) and now == seen


def reference(thing: Any, on_death: Callable[[Any], None] | None = None) -> Callable[[], Any]:
    """Gives `thing` when called. It is weak wherever Python allows that."""
    try:
        return weakref.ref(thing, on_death)
    except TypeError:
        return itertools.repeat(thing).__next__


class Guard:
    """Holds while `probe(owner, key)` gives what it gave at first. `name` is for the user."""

    __slots__ = ("compare", "key", "name", "owner", "probe", "seen")

    def __init__(
        self, name: str, owner: Any, probe: Probe, key: Any, compare: Callable[[Any, Any], bool] = is_same
    ) -> None:
        self.name, self.owner, self.probe, self.key, self.compare = name, owner, probe, key, compare
        self.seen = probe(owner, key)

    def holds(self) -> bool:
        now = self.probe(self.owner, self.key)
        return now is self.seen or self.compare(now, self.seen)


class Guards:
    """Guards that keep no object alive. `on_death` is called when one that they speak of is gone."""

    def __init__(self, guards: Iterable[Guard], on_death: Callable[[Any], None]) -> None:
        self._checks = [
            (reference(x.owner, on_death), x.probe, x.key, _expected(x.seen, on_death), x.compare, x.name)
            for x in guards
        ]
        self.pins_stale_object = False

    def first_broken(self) -> str | None:
        """The name of something that has changed, if anything has."""
        for owner, probe, key, expected, compare, name in self._checks:
            try:
                now, seen = probe(owner(), key), expected()
                if now is seen or compare(now, seen):
                    continue
            except Exception:  # the state has changed so much that the probe no longer applies
                return name
            # A list or a dict cannot be held weakly, and may be all that keeps an old model alive.
            self.pins_stale_object = not isinstance(expected, weakref.ref) and _has_objects(seen)
            return name
        return None


def _expected(seen: Any, on_death: Callable[[Any], None]) -> Callable[[], Any]:
    return itertools.repeat(seen).__next__ if is_plain(seen) else reference(seen, on_death)


def _has_objects(seen: Any) -> bool:
    return seen is not ABSENT and not is_plain(seen)


def placement(tensor: Tensor) -> Placement:
    """What a recording assumes of a tensor from outside."""
    tensor = tensor if tensor._pairs is None else tensor._pairs
    hooks = tuple(tensor._hooks) if tensor._hooks else ()
    if tensor._accumulation_hooks:
        hooks += tuple(tensor._accumulation_hooks)
    return tensor._storage, tensor._layout, tensor._requires_grad, tensor._source is None, hooks


class Recording:
    def __init__(self) -> None:
        self.backend: Backend | None = None
        self.nodes: list[Node] = []
        self.reservation = Reservation(current_scope().tenant)  # for the nodes
        self.path = ""  # of the running module; every node is tagged with it
        self.module_paths: dict[int, str] = {}  # by id(module)
        self.made: WeakSet[Storage] = WeakSet()
        # State is storage from outside that the function touches.
        self.initial: dict[Storage, Value] = {}
        self.latest: dict[Storage, Value] = {}
        # `.grad` of outside tensors: what it was when first read, and what it has been set to.
        self.grads_read: dict[Tensor, Tensor | None] = {}
        self.grads_set: dict[Tensor, Tensor | None] = {}
        self.guards: dict[tuple[int, str], Guard] = {}
        # Held weakly: most are passing aliases, which nothing can change once the recording is over.
        self.watched: dict[int, tuple[ref[Tensor], Placement]] = {}
        self.before_replay: list[Callable[[], None]] = []
        self.after_replay: list[Callable[[], None]] = []
        self.gate: Tensor | None = None
        self.ungated: set[Storage] = set()
        self.refusal: str | None = None  # why it may not be replayed
        self.is_stopped = False
        self.rescheduled: set[int] = set()  # ids of the optimizers whose schedules have been stepped

    def use(self, backend: Backend) -> None:
        if self.backend is None:
            self.backend = backend
        elif backend is not self.backend:
            raise CompileError(
                f"a compiled function runs on one device, but this one uses both {self.backend.name} and "
                f"{backend.name}. Move the tensors with .to(device) before the call."
            )

    def new_storage(self, backend: Backend, value: Value) -> Storage:
        self.use(backend)
        storage = Storage(backend, value)
        self.made.add(storage)
        return storage

    def value_of(self, storage: Storage) -> Value:
        if storage in self.made:
            return storage.data
        if storage not in self.latest:
            self.use(storage.backend)
            memory = storage.memory
            self.initial[storage] = self.latest[storage] = Value(memory.shape, memory.dtype)
        return self.latest[storage]

    def overwrite(self, storage: Storage, value: Value) -> None:
        if storage in self.made:
            storage.data = value
        else:
            self.value_of(storage)
            self.latest[storage] = value

    def add(self, op: str, inputs: Sequence[Input], attrs: Attrs, results: Sequence[Spec]) -> list[Value]:
        outputs = [Value(*spec) for spec in results]
        self.nodes.append(Node(op, tuple(inputs), attrs, tuple(outputs), self.path))
        if not len(self.nodes) % YIELD_INTERVAL:
            yield_point()
            self.reservation.grow_to(NODE_BYTES * len(self.nodes), "so many operations in one step")
        return outputs

    def before_read(self) -> None:
        raise CompileError(
            "a tensor's value cannot be read inside a compiled function that must be one graph (by item(), "
            "numpy(), a change of device, an `if` or a boolean index). Return the tensor and read it "
            "outside, or choose between values with pw.where."
        )

    def cannot_replay(self, reason: str) -> None:
        """Notes that the function does something that a replay would leave out."""
        self.refusal = self.refusal or reason

    def stop(self, reason: str) -> None:
        """Under `pw.compile`, runs what has been recorded, and lets the rest of the call go on uncompiled."""
        self.cannot_replay(reason)

    def on_each_call(self, change: Callable[[], None], changed: Sequence[tuple[object, str]]) -> None:
        """Leaves a change of Python's state to each replay. It writes these attributes or items."""
        self.before_replay.append(change)

    def may_have_changed(self, container: object) -> bool:
        """Whether the function's own code has left other items in a dict or a list than it found there."""
        return False

    def read_grad(self, tensor: Tensor) -> Tensor | None:
        """`.grad` as the call found it. An alias, so that any other way to the same tensor shows."""
        if tensor not in self.grads_read:
            self.grads_read[tensor] = None if tensor._grad is None else _same_memory(tensor._grad)
        return self.grads_read[tensor]

    def watch(self, owner: object, name: str, probe: Probe = getattr) -> None:
        """Makes the function record again whenever `probe(owner, name)` differs from what it is now."""
        if (id(owner), name) not in self.guards:
            label = f"{type(owner).__name__}.{name}"
            self.guards[id(owner), name] = Guard(label, owner, probe, name, is_equal)

    def watch_tensor(self, tensor: Tensor) -> None:
        if not tensor._storage.is_symbolic:
            tensor = tensor if tensor._pairs is None else tensor._pairs
            known = self.watched.get(id(tensor))
            if known is None or known[0]() is not tensor:
                self.watched[id(tensor)] = ref(tensor), placement(tensor)
                if tensor._base is not None:
                    self.watch_tensor(tensor._base)


def _same_memory(tensor: Tensor) -> Tensor:
    twin = object.__new__(type(tensor))
    twin._storage, twin._layout = tensor._storage, tensor._layout
    return twin


_active: ContextVar[Recording | None] = ContextVar("recording", default=None)
active_recording = _active.get
_condition: ContextVar[Tensor | None] = ContextVar("write condition", default=None)
write_condition = _condition.get


@contextmanager
def recording_into(recording: Recording | None) -> Iterator[None]:
    with setting(_active, recording), writing_if(None):
        yield


def writing_if(flag: Tensor | None) -> AbstractContextManager[None]:
    """In this block, eager or recorded, writes in place take effect only if the scalar `flag` is true."""
    return setting(_condition, flag)


def outside_recording() -> AbstractContextManager[None]:
    """A block that runs at once even inside a compiled function: the place to create lasting state."""
    return recording_into(None)


def continue_in(recording: Recording | None, condition: Tensor | None = None) -> None:
    """Sets the recording, and perhaps a condition on writes, until the enclosing block ends."""
    _active.set(None if recording is None or recording.is_stopped else recording)
    if condition is not None:
        _condition.set(condition)


def cannot_replay(reason: str) -> None:
    if recording := active_recording():
        recording.cannot_replay(reason)


def stop_recording(reason: str) -> None:
    if recording := active_recording():
        recording.stop(reason)


def watch_tensor(tensor: Tensor) -> None:
    if recording := active_recording():
        recording.watch_tensor(tensor)


def watch(owner: object, name: str, probe: Probe = getattr) -> None:
    if recording := active_recording():
        recording.watch(owner, name, probe)


def gate_writes(flag: Tensor) -> None:
    """Makes the function that is being recorded change no state in calls where the scalar `flag` is false.

    Gradients and random counters still move, so that the next call sees another batch.
    """
    recording = active_recording()
    if recording is None:
        raise CompileError("gate_writes works only inside a compiled function")
    recording.gate = flag
