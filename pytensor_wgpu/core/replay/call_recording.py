"""The recording of one call of a compiled function, and the check of whether it may be replayed.

A recording can stop half way, and let the call go on uncompiled.
"""

from __future__ import annotations

import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...backends.base import Backend, Plan
from ...ir.graph import Graph, Operand, Value
from ..dispatch import expand, operand, owns_storage, packed, readable
from ..modes import no_grad
from ..recording import Guard, Probe, Recording, continue_in, outside_recording, placement, recording_into
from ..storage import Storage
from ..tensor import Tensor
from .arguments import Arguments, Placeholder, rebind_to_arguments
from .purity import calling_line
from .reads import ReadTracker
from .results import leaves_of, refusal_for_results

WRITES_ALIAS = "it writes to memory that it has under two names"


class CallRecording(Recording):
    def __init__(self, arguments: Sequence[Tensor], may_read: bool, may_stop: bool) -> None:
        super().__init__()
        self._may_read, self._may_stop = may_read, may_stop
        self.reads: ReadTracker | None = ReadTracker(self)
        self.changed_by_replays: set[tuple[int, str]] = set()
        self.callbacks_run = 0
        self._backends: list[Backend] = []
        self.placeholders = [Placeholder(self, each) for each in arguments]
        self._by_placeholder_storage = {each.storage: each for each in self.placeholders}
        self._by_real_storage: dict[Storage, list[Placeholder]] = defaultdict(list)
        for each in self.placeholders:
            self._by_real_storage[each.argument._storage].append(each)
            each.count_references()

    def cannot_replay(self, reason: str) -> None:
        self.refusal = self.refusal or reason + calling_line()

    def own_references(self) -> list[object]:
        """The recording's own containers, whose references do not make an object escape the call."""
        tables = self.guards, self.grads_read, self.grads_set, self.ungated, self._by_placeholder_storage
        return [self.reads, *tables, *self.placeholders]

    def use(self, backend: Backend) -> None:
        if backend not in self._backends:
            self._backends.append(backend)
            self.backend = self._backends[0]
            if backend is not self.backend:
                self.cannot_replay("it uses two devices")

    def watch(self, owner: object, name: str, probe: Probe = getattr) -> None:
        if (id(owner), name) not in self.guards:
            super().watch(owner, name, probe)
            if self.reads is not None and hasattr(type(owner), "_read_by_library"):
                self.guards[id(owner), name].name = f"{self.reads.name_of(owner)} (its mode or a member)"
                self.reads.use(owner)

    def before_read(self) -> None:
        if not self._may_read:
            super().before_read()
        self.stop("it reads a tensor's value")

    def on_each_call(self, change: Callable[[], None], changed: Sequence[tuple[object, str]]) -> None:
        """This call makes the change at once, so that the rest of its Python sees it."""
        super().on_each_call(change, changed)
        self.changed_by_replays.update((id(owner), name) for owner, name in changed)
        self._run_callbacks()

    def may_have_changed(self, container: object) -> bool:
        if self.refusal is not None or self.reads is None:  # then the tracer no longer follows
            return True
        return not all(_holds(each) for each in self.reads.guards.values() if each.owner is container)

    def _run_callbacks(self) -> None:
        with outside_recording():
            while self.callbacks_run < len(self.before_replay):
                self.callbacks_run += 1
                self.before_replay[self.callbacks_run - 1]()

    # Arguments that alias other tensors

    def value_of(self, storage: Storage) -> Value:
        if storage in self._by_real_storage and storage not in self.latest:
            super().value_of(storage)
            for each in self._by_real_storage[storage]:
                if each.is_written:
                    self._propagate_write(storage, each)
        return super().value_of(storage)

    def overwrite(self, storage: Storage, value: Value) -> None:
        placeholder = self._by_placeholder_storage.get(storage)
        real = storage if placeholder is None else placeholder.argument._storage
        super().overwrite(storage, value)
        if real in self._by_real_storage and (real in self.latest or len(self._by_real_storage[real]) > 1):
            self._propagate_write(real, placeholder)

    def _propagate_write(self, real: Storage, written: Placeholder | None) -> None:
        """Makes a write through one alias visible through all the others."""
        self.cannot_replay(WRITES_ALIAS)
        value = super().value_of(real)
        if written is not None:
            inputs, layout = [value.whole(), written.storage.data.whole()], written.span._layout
            (value,) = self.add("assign", inputs, {"layout": layout}, [(value.shape, value.dtype)])
            self.latest[real] = value
        for each in self._by_real_storage[real]:
            if each is not written:
                source = Operand(value, each.span._layout)
                (each.storage.data,) = self.add("copy", [source], {}, [(each.input.shape, value.dtype)])
                each.storage.version += 1

    # Running it

    def state_writes(self, backend: Backend) -> dict[Value, Value]:
        """Maps the initial value of each external storage that was written to its final value."""
        gate = None
        if self.gate is not None and self.gate._storage.backend is backend:
            with recording_into(self), no_grad():
                gate = operand(packed(self.gate.bool().view(())))
        writes = {}
        for storage, old in self.initial.items():
            new = self.latest[storage]
            if new is old or storage.backend is not backend:
                continue
            if gate and storage not in self.ungated:
                flag = Operand(gate.value, gate.layout.expanded(old.shape))
                choices = [flag, Operand(new, old.whole().layout), old.whole()]
                (new,) = self.add("where", choices, {}, [(old.shape, old.dtype)])
            writes[old] = new
        return writes

    def stop(self, reason: str) -> None:
        self.cannot_replay(reason)
        if self._may_stop:
            self.run_once()
            continue_in(None, self.gate)

    def run_once(self) -> None:
        """Runs the ops recorded so far: their tensors get values, and their writes take effect."""
        self.is_stopped = True
        try:
            self._run_callbacks()
            with outside_recording():
                for backend in self._backends:
                    self._run_on(backend)
                for leaf, gradient in self.grads_set.items():
                    is_unchanged = gradient is not None and gradient is self.grads_read.get(leaf)
                    leaf._grad = leaf._grad if is_unchanged else gradient
                for each in self.placeholders:
                    each.write_back()
                rebind_to_arguments(self.placeholders)
        except BaseException:
            continue_in(None)
            raise
        finally:
            self.nodes = []

    def _run_on(self, backend: Backend) -> None:
        writes = self.state_writes(backend)
        placeholders = [each for each in self.placeholders if each.storage.backend is backend]
        unused = {id(each.storage) for each in placeholders if not (each.is_written or each.has_views)}
        made = [each for each in self.made if each.backend is backend and id(each) not in unused]
        if not (made or writes):
            return
        state = {storage: value for storage, value in self.initial.items() if storage.backend is backend}
        results = [each.data for each in made]
        graph = Graph(
            [each.input for each in placeholders], list(state.values()), self.nodes, results, writes
        )
        memories = lower(graph, backend, state).run([readable(each.span) for each in placeholders])
        for storage, memory in zip(made, memories, strict=True):
            storage.data = memory


def lower(graph: Graph, backend: Backend, state: Mapping[Storage, Value]) -> Plan:
    graph, constants = expand(graph.without_dead_nodes(), backend)
    return backend.lower(graph, [storage.memory for storage in [*state, *constants]])


class ReplayCheck:
    """Decides whether a recording may be replayed. If so `refusal` is None, and `guards` are the conditions.

    `returned` is a one-item list with the call's result. The caller must hold no other reference to that
    result, because reference counts are used to find the objects that do not escape the call.
    """

    def __init__(self, recording: CallRecording, arguments: Arguments, returned: list[Any]) -> None:
        assert recording.reads is not None
        self._recording, self._reads = recording, recording.reads
        self._reads.find_cells()
        self.local_ids = self._find_local_ids(returned)  # objects that the call made, and that do not escape
        if self._tensor_escapes():
            gc.collect()  # it may lie in a cycle that nothing holds
            self.local_ids = self._find_local_ids(returned)
        self.guards = self._outside_guards(arguments)
        self.refusal = (
            self._check_state()
            or self._check_tensors()
            or self._check_results(arguments, returned[0])
            or self._check_schedulers()
        )
        self.guards += [each for each in recording.guards.values() if id(each.owner) not in self.local_ids]

    def _outside_guards(self, arguments: Arguments) -> list[Guard]:
        """Guards on outside state. The key covers argument containers, unless they have an alias."""
        guards = [each for each in self._reads.guards.values() if id(each.owner) not in self.local_ids]
        covered = {id(x) for each in arguments.containers for x in (each, getattr(each, "__dict__", each))}
        seen = [each.seen for each in guards if id(each.owner) not in covered]
        if any(id(x) in covered for each in seen for x in (each if type(each) is tuple else [each])):
            covered = set()
        return [each for each in guards if id(each.owner) not in covered and type(each.owner) is not tuple]

    def _find_local_ids(self, returned: list[Any]) -> set[int]:
        return reachable_only_from(returned, *self._recording.own_references())

    def _tensor_escapes(self) -> bool:
        gate = self._recording.gate
        exempt = {id(each.storage) for each in self._recording.placeholders}
        if gate is not None:
            exempt.add(id(gate._storage))
        return any(id(each) not in self.local_ids and id(each) not in exempt for each in self._recording.made)

    def _check_state(self) -> str | None:
        for guard in self.guards:
            if not _holds(guard):
                return f"it changes `{guard.name}`"
        return next((why for key, why in self._reads.unguardable.items() if key not in self.local_ids), None)

    def _check_tensors(self) -> str | None:
        recording = self._recording
        if self._tensor_escapes() or any(
            id(each.storage) not in self.local_ids for each in recording.placeholders
        ):
            return "it keeps a tensor that it made or was given"
        if any(each.changed_attributes() for each in recording.placeholders):
            return "it changes an attribute of a tensor argument, or the argument has attributes of its own"
        for tensor in self.outside_tensors():
            if placement(tensor) != recording.watched[id(tensor)][1]:
                return "it changes a tensor's hooks, its `requires_grad` or its place in autograd"
            if tensor._base is None and tensor._source is not None:
                return "it uses a tensor through which a gradient may flow back"
        return None

    def outside_tensors(self) -> list[Tensor]:
        watched = (weak() for weak, _ in self._recording.watched.values())
        return [each for each in watched if each is not None and id(each) not in self.local_ids]

    def _check_results(self, arguments: Arguments, returned: Any) -> str | None:
        recording = self._recording
        leaves = list(leaves_of(returned, self.local_ids))
        if not {id(each) for each in arguments.containers}.isdisjoint(map(id, leaves)):
            return "it returns a container that it was given"
        leaves += [x for leaf, x in recording.grads_set.items() if x is not recording.grads_read.get(leaf)]
        reached = {x._storage for x in [*leaves, *self.outside_tensors()] if isinstance(x, Tensor)}
        reached |= {each._storage for each in arguments.tensors}
        return _refusal_for_gradients(recording, reached) or refusal_for_results(leaves, self.local_ids)

    def _check_schedulers(self) -> str | None:
        changed = self._recording.changed_by_replays
        owners = {owner for owner, _ in changed}
        for guard in [*self.guards, *self._recording.guards.values()]:
            owner = id(guard.owner)
            if owner in owners and (not isinstance(guard.key, str) or (owner, guard.key) in changed):
                return f"it reads `{guard.name}`, which its scheduler changes"
        return None


def _holds(guard: Guard) -> bool:
    try:
        return guard.holds()
    except Exception:  # the state has changed so much that the probe no longer applies
        return False


def reachable_only_from(*holders: Any) -> set[int]:
    """The ids of the objects that would be freed with `holders`, by following reference counts.

    It frees nothing, and looks into no object that survives. Objects in a reference cycle count as surviving.
    """
    objects: dict[int, Any] = {0: object()}  # entry 0 measures the references that the counting adds
    overhead = sys.getrefcount(objects[0])
    references = Counter[int]()
    freed = {id(each) for each in holders}
    pending = list(holders)
    while pending:
        for key in _count_referents(pending.pop(), objects, references):
            if key not in freed and sys.getrefcount(objects[key]) - overhead == references[key]:
                freed.add(key)
                pending.append(objects[key])
    return freed


def _count_referents(holder: Any, objects: dict[int, Any], references: Counter[int]) -> list[int]:
    """A function of its own, so that its variables are gone when references are counted."""
    held = gc.get_referents(holder)
    if isinstance(holder, np.ndarray):  # which hides its base from the garbage collector
        held.append(holder.base)
    keys = list(map(id, held))
    objects.update(zip(keys, held, strict=True))
    references.update(keys)
    return keys


def _refusal_for_gradients(recording: Recording, reached: Collection[Storage]) -> str | None:
    """Why gradients prevent a replay, if they do. `reached` is the storages used other than as `.grad`."""
    found = [(leaf, old) for leaf, old in recording.grads_read.items() if old is not None]
    if len({old._storage for _, old in found}) < len(found):
        return "two of its tensors share one `.grad`"
    for leaf, old in found:
        if old._storage in reached or not owns_storage(old):
            return "it has a tensor's `.grad` under another name too"
        is_written = recording.latest.get(old._storage) is not recording.initial.get(old._storage)
        if is_written and (new := recording.grads_set.get(leaf)) is not None and new is not old:
            return "it changes a `.grad` in place and then replaces it"
    return None
