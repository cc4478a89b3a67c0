"""A compiled function on a device: its memory is its own, so its commands are made once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...ir.graph import Graph, Operand
from ..base import Memory
from ..profiling import active_timings
from ..scheduler import active_job, yield_point, yielding
from .binding import Prepared, recorded
from .memory import Block, DeviceMemory, Part

if TYPE_CHECKING:
    from .backend import WebGpuBackend


class DevicePlan:
    def __init__(
        self, backend: WebGpuBackend, graph: Graph, prepared: Prepared, state: Sequence[DeviceMemory]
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
        """Again whenever a later plan has packed some of this one's state."""
        moves = self._backend.pool.moves
        blocks = [chunk for each in self._memories for chunk in each.chunks]
        if blocks != self._blocks:
            self._bound = self._prepared.bound(blocks, self._faults, may_yield=may_yield)
            self._batches = recorded(self._bound, self._backend.device)
        self._blocks, self._moves = blocks, moves

    def run(self, arguments: Sequence[Operand]) -> list[Memory]:
        backend = self._backend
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
