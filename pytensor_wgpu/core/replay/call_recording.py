"""The recording of one call of a compiled function, which can stop half way and let the call go on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from ...backends.base import Backend, Plan
from ...ir.graph import Graph, Operand, Value
from ..dispatch import operand, packed, readable
from ..expansion import expand
from ..grad_mode import no_grad
from ..guard import Probe
from ..recording import Recording, continue_in, outside_recording, recording_into
from ..storage import Storage
from ..tensor import Tensor
from .purity import calling_line
from .reads import Reads
from .stand_ins import StandIn, become_arguments

WRITES_ALIAS = "it writes to memory that it has under two names"


class CallRecording(Recording):
    def __init__(self, arguments: Sequence[Tensor], may_read: bool, may_stop: bool) -> None:
        super().__init__()
        self._may_read, self._may_stop = may_read, may_stop
        self.reads: Reads | None = Reads(self)
        self.changed_by_replays: set[tuple[int, str]] = set()
        self.callbacks_run = 0
        self._backends: list[Backend] = []
        self.stand_ins = [StandIn(self, each) for each in arguments]
        self._by_own = {each.storage: each for each in self.stand_ins}
        self._by_real: dict[Storage, list[StandIn]] = defaultdict(list)
        for each in self.stand_ins:
            self._by_real[each.argument._storage].append(each)
            each.count_references()

    def cannot_replay(self, reason: str) -> None:
        self.refusal = self.refusal or reason + calling_line()

    def own_references(self) -> list[object]:
        """What holds the call's objects only for the sake of this recording."""
        tables = self.guards, self.grads_read, self.grads_set, self.ungated, self._by_own
        return [self.reads, *tables, *self.stand_ins]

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
        self._catch_up()

    def _catch_up(self) -> None:
        with outside_recording():
            while self.callbacks_run < len(self.before_replay):
                self.callbacks_run += 1
                self.before_replay[self.callbacks_run - 1]()

    # Memory that the function has under two names

    def value_of(self, storage: Storage) -> Value:
        if storage in self._by_real and storage not in self.latest:
            super().value_of(storage)
            for each in self._by_real[storage]:
                if each.is_written:
                    self._spread(storage, each)
        return super().value_of(storage)

    def overwrite(self, storage: Storage, value: Value) -> None:
        stand_in = self._by_own.get(storage)
        real = storage if stand_in is None else stand_in.argument._storage
        super().overwrite(storage, value)
        if real in self._by_real and (real in self.latest or len(self._by_real[real]) > 1):
            self._spread(real, stand_in)

    def _spread(self, real: Storage, written: StandIn | None) -> None:
        """Shows a write through one name under all the others."""
        self.cannot_replay(WRITES_ALIAS)
        value = super().value_of(real)
        if written is not None:
            inputs, layout = [value.whole(), written.storage.data.whole()], written.span._layout
            (value,) = self.add("assign", inputs, {"layout": layout}, [(value.shape, value.dtype)])
            self.latest[real] = value
        for each in self._by_real[real]:
            if each is not written:
                source = Operand(value, each.span._layout)
                (each.storage.data,) = self.add("copy", [source], {}, [(each.input.shape, value.dtype)])
                each.storage.version += 1

    # Running it

    def state_writes(self, backend: Backend) -> dict[Value, Value]:
        """What each storage from outside holds after the call, if it was written."""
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
        """Gives every tensor made so far its value, and carries out the writes."""
        self.is_stopped = True
        try:
            self._catch_up()
            with outside_recording():
                for backend in self._backends:
                    self._run_on(backend)
                for leaf, gradient in self.grads_set.items():
                    is_unchanged = gradient is not None and gradient is self.grads_read.get(leaf)
                    leaf._grad = leaf._grad if is_unchanged else gradient
                for each in self.stand_ins:
                    each.write_back()
                become_arguments(self.stand_ins)
        except BaseException:
            continue_in(None)
            raise
        finally:
            self.nodes = []

    def _run_on(self, backend: Backend) -> None:
        writes = self.state_writes(backend)
        stand_ins = [each for each in self.stand_ins if each.storage.backend is backend]
        idle = {id(each.storage) for each in stand_ins if not (each.is_written or each.has_views)}
        made = [each for each in self.made if each.backend is backend and id(each) not in idle]
        if not (made or writes):
            return
        state = {storage: value for storage, value in self.initial.items() if storage.backend is backend}
        results = [each.data for each in made]
        graph = Graph([each.input for each in stand_ins], list(state.values()), self.nodes, results, writes)
        memories = lower(graph, backend, state).run([readable(each.span) for each in stand_ins])
        for storage, memory in zip(made, memories, strict=True):
            storage.data = memory


def lower(graph: Graph, backend: Backend, state: Mapping[Storage, Value]) -> Plan:
    graph, constants = expand(graph.without_dead_nodes(), backend)
    return backend.lower(graph, [storage.memory for storage in [*state, *constants]])
