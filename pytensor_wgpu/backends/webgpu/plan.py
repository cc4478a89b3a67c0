"""Graphs that are ready to run on a device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from ...errors import OutOfMemoryError
from ...ir.graph import Graph, Operand, Value
from ..base import Memory, active_timings
from ..scheduler import active_job, yield_point, yielding
from ..scope import TrackedAllocation
from .binding import Batch, Bound, recorded
from .device import Copy, FaultLog, Span
from .memory import Block, BufferMemory, DeviceMemory, Part, Size
from .target import WORD, Tiled, aligned, element_bytes
from .tuning.tuner import TunedRecipe

if TYPE_CHECKING:
    from .backend import WebGpuBackend


class DevicePlan:
    """A compiled function. Its memory is its own, so its commands are made once."""

    def __init__(
        self, backend: WebGpuBackend, graph: Graph, prepared: TunedRecipe, state: Sequence[DeviceMemory]
    ) -> None:
        self._backend, self._prepared = backend, prepared
        self._arguments = [backend.allocate(each.shape, each.dtype) for each in graph.arguments]
        self._results = [backend.allocate(each.shape, each.dtype) for each in graph.results]
        scratch = map(backend.allocate_like, yielding(prepared.scratch))
        self._memories = [*self._arguments, *state, *self._results, *scratch]
        self._faults = backend.fault_log() if prepared.logs_faults else None
        self._blocks: list[Block | Part] | None = None
        with backend.lock:
            for pack in prepared.packs:
                backend.enqueue(backend.pool.pack(self._memories[place] for place in pack))
        self._bind(may_yield=True)

    def _bind(self, may_yield: bool = False) -> None:
        """Again whenever a later plan has packed some of this one's state, or a tiling has changed."""
        moves = self._backend.pool.moves
        blocks = [chunk for each in self._memories for chunk in each.chunks]
        if blocks != self._blocks:
            self._bound = self._prepared.bound(blocks, self._faults, may_yield=may_yield)
            self._batches = recorded(self._bound, self._backend.device)
        self._blocks, self._moves = blocks, moves

    def run(self, arguments: Sequence[Operand]) -> list[Memory]:
        backend = self._backend
        with backend.lock:
            if self._prepared.before_run():
                self._blocks, self._moves = None, -1
        if active_job() and self._moves != backend.pool.moves:
            self._bind(may_yield=True)
        with backend.lock:
            if self._moves != backend.pool.moves:
                self._bind()
            results = [backend.allocate(each.shape, each.dtype) for each in self._results]
            for own, given in zip(self._arguments, arguments, strict=True):
                backend.enqueue(list(own.copies_from(*backend.copyable(given))))
            self._launch()
            for result, own in zip(results, self._results, strict=True):
                backend.enqueue(list(result.copies_from(own)))
            if self._faults:
                self._faults.is_unread = True
            backend.submit()
        return list(results)

    def _launch(self) -> None:
        """Between its batches, a tenant's long step lets go of the device's lock."""
        backend = self._backend
        if active_job() is None or active_timings() is not None:
            backend.launch(self._bound, self._batches)
            return
        for number, batch in enumerate(self._batches):
            if number:
                backend.flush()
                backend.lock.release()
                try:
                    yield_point()
                finally:
                    backend.lock.acquire()
            backend.launch(self._bound, [batch])


KEPT_BINDINGS = 4  # of the whole plan
SPARE_DISPATCHES = 256  # that are kept bound, beyond those
MAX_COPIED_SIZE = 2**20  # elements
MAX_BUFFERS = 2  # that a tensor may take turns in before it is copied
SETTLING_RUNS = 16  # without a new buffer, after which the earlier ones no longer count


class _Binding(NamedTuple):
    resources: list[object]  # of the state and the results that are bound directly
    faults: FaultLog | None
    bound: Bound
    batches: list[Batch]
    arguments: list[Block]
    copies: dict[int, Block | Part]  # by place among the state and the results


class DeviceSharedPlan:
    """A pending graph. It is given its tensors anew on each run, and owns no memory.

    A steady loop must not make bind groups, so it must meet the same buffers again. Temporaries lie in the
    backend's arena, and the pool gives results the same buffers in each step. A tensor that keeps coming in
    new buffers, as batches from a list do, or losses that are kept, is copied in or out instead.
    """

    def __init__(
        self, backend: WebGpuBackend, graph: Graph, state: Sequence[Memory], prepared: TunedRecipe
    ) -> None:
        self._backend, self._prepared, self.size = backend, prepared, len(prepared.groups)
        self._arguments, self._results = graph.arguments, graph.results
        self._values = [*graph.state, *graph.results]
        packs = [[place - len(graph.arguments) for place in pack] for pack in prepared.packs]
        # State moves only once. That is kept for its updates, and not spent on giving it its first values.
        read = {each.value for node in graph.nodes for each in node.operands()}
        self._state_packs = [pack for pack in packs if pack[0] < len(state) and graph.state[pack[0]] in read]
        self._result_packs = [
            (pack, [aligned(self._values[place].size * WORD) for place in pack])
            for pack in packs
            if pack[0] >= len(state)
        ]
        packed = {place for pack in packs for place in pack}
        self._single_results = [
            (place, backend.pool.buffers_for(value.shape, value.dtype)[1])
            for place, value in enumerate(graph.results, len(state))
            if place not in packed
        ]
        largest = min(MAX_COPIED_SIZE, backend.capacity)
        singles = [
            (place,)
            for place, value in enumerate(self._values)
            if 0 < value.size <= largest and place not in packed
            if place >= len(state) or isinstance(state[place], BufferMemory)
        ]
        self._copyable = [*map(tuple, packs), *singles]  # a pack is copied whole, or not at all
        self._copied: set[int] = set()
        self._written = {place for place, value in enumerate(graph.state) if value in graph.writes}
        self._own_bytes = sum(map(_nbytes, [*prepared.scratch, *graph.arguments]))
        self._runs = self._last_bound = 0
        self._bindings: list[_Binding] = []
        self._dispatches: dict[Hashable, Bound] = {}
        self._seen: dict[tuple[int, ...], set[Hashable]] = defaultdict(set)

    def forget_buffers(self) -> None:
        for each in (self._bindings, self._dispatches, self._seen):
            each.clear()

    def run(
        self, arguments: Sequence[Operand], state: Sequence[Memory], numbers: Sequence[float]
    ) -> list[Memory]:
        backend = self._backend
        backend.expect_not_lost()
        with backend.lock:
            if self._prepared.before_run():
                self.forget_buffers()
            sources = [backend.copyable(each) for each in arguments]
            memories = cast(list[DeviceMemory], [*state])
            self._pack(memories)
            memories += [BufferMemory(backend, backend.pool, x.shape, x.dtype, False) for x in self._results]
            self._charge()
            self._place_results(memories)
            binding = self._binding(memories)
            self._prepared.set_variables(numbers, backend.flush)

            copies_in, copies_out = [], []
            for (memory, start), value, block in zip(
                sources, self._arguments, binding.arguments, strict=True
            ):
                copies_in += _copies(memory, start, value, block)
            for place, spare in binding.copies.items():
                (copy,) = _copies(cast(BufferMemory, memories[place]), 0, self._values[place], spare)
                if place < len(state):
                    copies_in.append(copy)
                if place >= len(state) or place in self._written:
                    copies_out.append(Copy(copy.target, copy.source))
            backend.enqueue(copies_in)
            backend.launch(binding.bound, binding.batches)
            backend.enqueue(copies_out)
            if binding.faults:
                binding.faults.is_unread = True
        return [*memories[len(state) :]]

    def _charge(self) -> None:
        """Counts the arena toward the budget and the peak, for a moment. Copies must not break it."""
        nbytes = self._own_bytes + sum(_nbytes(self._values[place]) for place in self._copied)
        self._backend.arena.note_run(nbytes)
        try:
            TrackedAllocation(self._backend, nbytes)
        except OutOfMemoryError:
            TrackedAllocation(self._backend, self._own_bytes)
            self._copied.clear()
            self._copyable.clear()
            self._bindings.clear()

    def _pack(self, state: list[DeviceMemory]) -> None:
        backend = self._backend
        for pack in self._state_packs:
            if pack[0] not in self._copied:
                backend.enqueue(backend.pool.pack([state[place] for place in pack], recurs=self._runs > 0))

    def _place_results(self, memories: list[DeviceMemory]) -> None:
        pool = self._backend.pool
        for pack, sizes in self._result_packs:
            for place, part in zip(pack, pool.take_parts(sizes), strict=True):
                memories[place].chunks.append(part)
        for place, chunk_sizes in self._single_results:
            memories[place].chunks.extend(map(pool.take, chunk_sizes))

    def _resources(self, memories: list[DeviceMemory]) -> list[object]:
        if self._copied:
            memories = [each for place, each in enumerate(memories) if place not in self._copied]
        return [chunk.resource for each in memories for chunk in each.chunks]

    def _binding(self, memories: list[DeviceMemory]) -> _Binding:
        self._runs += 1
        faults = self._backend.fault_log() if self._prepared.logs_faults else None
        resources = self._resources(memories)
        for binding in self._bindings:
            if binding.resources == resources and binding.faults is faults:
                return binding
        self._choose_copies(memories)
        binding = self._bind(memories, faults)
        self._bindings[:] = [binding, *self._bindings[: KEPT_BINDINGS - 1]]
        return binding

    def _choose_copies(self, memories: list[DeviceMemory]) -> None:
        if self._runs - self._last_bound > SETTLING_RUNS:
            self._seen.clear()
        self._last_bound = self._runs
        for places in self._copyable:
            if places[0] not in self._copied:
                self._seen[places].add(tuple(memories[place].chunks[0].resource for place in places))
                if len(self._seen[places]) > MAX_BUFFERS:
                    self._copied.update(places)
                    self._bindings.clear()

    def _bind(self, memories: list[DeviceMemory], faults: FaultLog | None) -> _Binding:
        backend, scratch = self._backend, self._prepared.scratch
        copied = [
            {place: aligned(_nbytes(self._values[place])) for place in places}
            for places in self._copyable
            if places[0] in self._copied
        ]
        kinds: dict[str, list[Size]] = {
            "copies": [
                *map(self._size_of, self._arguments),
                *(backend.pool.size_for(sum(sizes.values())) for sizes in copied),
            ],
            "buffers": [self._size_of(each) for each in scratch if not isinstance(each, Tiled)],
            "textures": [self._size_of(each) for each in scratch if isinstance(each, Tiled)],
        }
        taken = {kind: iter(backend.arena.blocks(kind, sizes)) for kind, sizes in kinds.items()}
        arguments = [next(taken["copies"]) for _ in self._arguments]
        copies: dict[int, Block | Part] = {}
        for sizes, whole in zip(copied, taken["copies"], strict=True):
            copies.update(zip(sizes, whole.parts(list(sizes.values())), strict=True))
        blocks: list[Block | Part] = [*arguments]
        for place, memory in enumerate(memories):
            blocks += [copies[place]] if place in copies else memory.chunks
        blocks += [next(taken["textures" if isinstance(each, Tiled) else "buffers"]) for each in scratch]
        if len(self._dispatches) > KEPT_BINDINGS * self.size + SPARE_DISPATCHES:
            self._dispatches.clear()
        bound = self._prepared.bound(blocks, faults, self._dispatches)
        batches = recorded(bound, backend.device)
        return _Binding(self._resources(memories), faults, bound, batches, arguments, copies)

    def _size_of(self, value: Value) -> Size:
        if isinstance(value, Tiled):
            (tile,) = self._backend.target.tiles(value)
            return tile.texture_for(value.dtype)
        return self._backend.pool.size_for(_nbytes(value))


def _nbytes(value: Value) -> int:
    return value.size * element_bytes(value.dtype)


def _copies(source: BufferMemory, start: int, value: Value, target: Block | Part) -> list[Copy]:
    copies, offset = [], target.offset
    for span in source.spans(start, value.size):
        copies.append(Copy(span, Span(target.handle, offset, span.size)))
        offset += span.size
    return copies
