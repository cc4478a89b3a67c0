"""Runs ops and plans on a WebGPU device. Work queues up, and goes out in few submits."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakSet

import numpy as np

from ...errors import LimitError
from ...ir.dtypes import DType, bfloat16, float32, int32
from ...ir.graph import Attrs, Graph, Input, Node, Operand, Scalar, Spec, Value
from ...ir.layout import Shape
from ..base import (
    DeferringBackend,
    Memory,
    Plan,
    Shard,
    SharedPlan,
    Tuned,
    active_timings,
    nothing,
    shares_submits,
)
from ..scope import current_scope, format_bytes
from .binding import Batch, Bound, PipelineCache, Prepared
from .device import FAULT_BYTES, Command, Device, FaultLog, Handle, Readback, lost_device, raised_by
from .kernels import BUILDERS, has_kernel
from .kernels.elementwise import FUNCTIONS
from .lowering import lower
from .lowering.launches import Recipe
from .lowering.splitting import MAX_WORK
from .memory import (
    IDLE_BYTES,
    Arena,
    BufferMemory,
    DeviceMemory,
    Part,
    Pool,
    TextureMemory,
    expect_storable,
    from_words,
    to_words,
)
from .plan import DevicePlan, DeviceSharedPlan
from .target import TEXEL, WORD, Target, Tiled, default_kernels, element_bytes
from .timing import submit_timed
from .tuning.tuner import TunedRecipe, Tuner

KEPT_OPS = KEPT_BINDINGS = 512
MAX_QUEUED = 64  # commands that wait for a submit
TIMED_AT_ONCE = 256

Kind = TypeVar("Kind", bound=DeviceMemory)


class WebGpuBackend(DeferringBackend):
    name = "webgpu"

    def __init__(self, device: Device, kernels: str, denied: tuple[str, ...] = ()) -> None:
        """`kernels` is a family, or one of `ALL_KERNELS`.

        `denied` is what failed the self-check: features, which it then does without, an API or a family.
        """
        super().__init__()
        self.device, self.adapter = device, device.adapter.name
        self.kernels = kernels if "/" in kernels else default_kernels(device.adapter, kernels)
        self.denied = denied
        self.target = Target.of(
            device.limits, device.features - set(denied), self.kernels, device.adapter.api, self.adapter
        )
        self.lock = threading.RLock()
        self._cache = PipelineCache(device, self.target)
        self.tuner = Tuner(self, self._cache)
        self._op_recipe = lru_cache(KEPT_OPS)(self._lower_op)
        self._prepared_op = lru_cache(KEPT_OPS)(self._prepare_op)
        self._bound = lru_cache(KEPT_BINDINGS)(Prepared.bound)
        self.capacity = self.target.capacity
        self.pool = Pool(device, self.target, self._forget_buffers)
        self.arena = Arena(device, self._forget_buffers)
        self._shared_plans: WeakSet[DeviceSharedPlan] = WeakSet()
        self._full_queues: deque[list[Command | Handle]] = deque()  # each is enough work for one submit
        self._queue: list[Command | Handle] = []
        self._queued_work = 0

    def _forget_buffers(self) -> None:
        """Bind groups keep buffers alive."""
        self._bound.cache_clear()
        for plan in self._shared_plans:
            plan.forget_buffers()

    def release_idle(self) -> None:
        with self.lock:
            self.pool.release_idle()
            self.arena.release()

    def release_all(self) -> None:
        """Once the device is lost. Only what tensors and compiled functions still hold stays."""
        with self.lock:
            self.release_idle()
            self.pool.release_busy()
            self._full_queues.clear()
            self._queue = []

    @property
    def is_lost(self) -> bool:
        return bool(self.device.lost)

    def expect_not_lost(self) -> None:
        if self.device.lost:
            raise lost_device(self.device.lost)

    def supports(self, op: str, inputs: Sequence[Input], attrs: Attrs) -> bool:
        return has_kernel(op, inputs, attrs, self.target)

    def allocate(self, shape: Shape, dtype: DType) -> BufferMemory:
        return self._allocated(BufferMemory, shape, dtype)

    def allocate_like(self, value: Value) -> DeviceMemory:
        kind = TextureMemory if isinstance(value, Tiled) else BufferMemory
        return self._allocated(kind, value.shape, value.dtype)

    def _allocated(self, kind: type[Kind], shape: Shape, dtype: DType) -> Kind:
        expect_storable(dtype)
        self.expect_not_lost()
        with self.lock:
            return kind(self, self.pool, shape, dtype)

    def upload(self, array: np.ndarray, dtype: DType) -> Memory:
        memory = self.allocate(array.shape, dtype)
        self.overwrite(memory, array)
        return memory

    def overwrite(self, memory: Memory, array: np.ndarray) -> None:
        assert isinstance(memory, BufferMemory)
        if memory.size and isinstance(memory.chunks[0], Part):  # a write reaches only the start of a buffer
            self.assign(memory.whole(), self.upload(array, memory.dtype).whole())
            return
        words, length = to_words(array, memory.dtype), memory.chunk_bytes // WORD
        with self.lock:
            self.flush()  # queued work may still use these buffers, for a tensor that is gone
            for number, chunk in enumerate(memory.chunks):
                self.device.write(chunk.handle, words[number * length :][:length])

    def stored(self, matrix: Operand, storage: str) -> Memory | None:
        shape, target = matrix.layout.shape, self.target
        # The only int32 matrices are quantised weights, whose rows cannot be cut.
        is_whole = matrix.dtype is int32 and shape[1] <= target.texture_side * TEXEL
        fits_textures = (matrix.dtype in (float32, bfloat16) or is_whole) and 0 not in shape
        if storage == "read-only":
            storage = "texture" if target.prefers_textures and shape[1] <= target.capacity else "buffer"
        if storage == "auto":  # smaller weights reach textures as copies, which spares their updates a pass
            is_faster = target.prefers_textures and shape[1] <= target.capacity < matrix.layout.size
            storage = "texture" if is_faster else "buffer"
        if (storage == "texture" and fits_textures) == isinstance(matrix.value, TextureMemory):
            return None
        if isinstance(matrix.value, TextureMemory):
            return self.run("copy", [matrix], {}, [(shape, matrix.dtype)])[0]
        if shape[1] > target.capacity:
            raise LimitError(
                f"a weight of shape {shape} cannot be stored in textures, since a row must fit this device's "
                f"limit max-storage-buffer-binding-size of {format_bytes(target.capacity * WORD)}"
            )
        memory = self.allocate_like(Tiled(shape, matrix.dtype))
        self.assign(memory.whole(), matrix)
        return memory

    def shards(self, memory: Memory) -> list[Shard]:
        if isinstance(memory, TextureMemory):
            tiles = zip(self.target.tiles(memory), memory.chunks, strict=True)
            return [Shard("texture", *tile, block.nbytes) for tile, block in tiles]
        return Shard.of_runs("buffer", memory, self.target.chunk_length(memory), element_bytes(memory.dtype))

    def copyable(self, source: Operand) -> tuple[BufferMemory, int]:
        """Memory and a position from which commands can copy a contiguous operand."""
        memory, layout = source
        if isinstance(memory, BufferMemory) and layout.offset * element_bytes(memory.dtype) % WORD == 0:
            return memory, layout.offset
        return cast(BufferMemory, self.run("copy", [source], {}, [(layout.shape, memory.dtype)])[0]), 0

    def run(self, op: str, inputs: Sequence[Input], attrs: Attrs, results: Sequence[Spec]) -> list[Memory]:
        outputs: list[Memory] = [self.allocate(*spec) for spec in results]
        self._run(op, inputs, attrs, tuple(results), outputs)
        return outputs

    def assign(self, target: Operand, source: Input) -> None:
        if isinstance(source, Operand) and source.value is target.value:
            source = self.run("copy", [source], {}, [(source.layout.shape, source.dtype)])[0].whole()
        self._run("assign", [target.value.whole(), source], {"layout": target.layout}, None, [])

    def _run(
        self,
        op: str,
        inputs: Sequence[Input],
        attrs: Attrs,
        specs: tuple[Spec, ...] | None,
        outputs: list[Memory],
    ) -> None:
        prepared = self._prepared_op(op, tuple(map(_described, inputs)), tuple(attrs.items()), specs)
        memories = [each.value for each in inputs if isinstance(each, Operand)] + outputs
        with self.lock:
            memories += map(self.allocate_like, prepared.scratch)
            blocks = tuple(chunk for memory in cast(list[DeviceMemory], memories) for chunk in memory.chunks)
            faults = self.fault_log() if prepared.logs_faults else None
            self.launch(self._bound(prepared, blocks, faults))
            if faults:
                faults.is_unread = True
            if self._is_crowded():
                self.flush()

    def check(self, op: str, inputs: Sequence[Input], attrs: Attrs, results: Sequence[Spec]) -> None:
        for _, dtype in results:
            expect_storable(dtype)
        if op in BUILDERS and op not in FUNCTIONS and self.supports(op, inputs, attrs):
            plain = (Scalar(0, x.dtype) if isinstance(x, Scalar) else x for x in inputs)
            described, named = tuple(map(_described, plain)), tuple(attrs.items())
            (self._prepared_op if op == "custom" else self._op_recipe)(op, described, named, tuple(results))

    def _prepare_op(self, *description: Any) -> Prepared:
        return Prepared(self._op_recipe(*description), self._cache)

    def _lower_op(
        self,
        op: str,
        described: tuple[Any, ...],
        attrs: tuple[tuple[str, Any], ...],
        specs: tuple[Spec, ...] | None,
    ) -> Recipe:
        """Without `specs`, the result replaces the first input."""
        inputs = tuple(
            what if isinstance(what, Scalar) else Operand(Value(*what), how) for what, how, _ in described
        )
        values = [each.value for each in inputs if isinstance(each, Operand)]
        outputs = [Value(*spec) for spec in specs or [described[0][0]]]
        nodes = [Node(op, inputs, dict(attrs), tuple(outputs))]
        graph = (
            Graph(values, [], nodes, outputs, {})
            if specs
            else Graph([], values, nodes, [], {values[0]: outputs[0]})
        )
        pairs = zip(inputs, described, strict=True)
        tiled = [x.value for x, (*_, in_textures) in pairs if in_textures and isinstance(x, Operand)]
        return lower(graph, self.target, tiled)

    def lower(self, graph: Graph, state: Sequence[Memory]) -> Plan:
        prepared = self._prepared(graph, state)
        with self.lock:
            self.arena.release(above=IDLE_BYTES)  # this plan brings working memory of its own
        return DevicePlan(self, graph, prepared, cast(Sequence[DeviceMemory], state))

    def lower_shared(self, graph: Graph, state: Sequence[Memory]) -> SharedPlan:
        plan = DeviceSharedPlan(self, graph, state, self._prepared(graph, state))
        with self.lock:
            self._shared_plans.add(plan)
        return plan

    def _prepared(self, graph: Graph, state: Sequence[Memory]) -> TunedRecipe:
        values = [value for node in graph.nodes for value in node.outputs]
        for value in values:
            expect_storable(value.dtype)
        # Now, since cutting up an absurdly large op would take a long time.
        current_scope().check_room(self, max((x.size * element_bytes(x.dtype) for x in values), default=0))
        tiled = [x for x, memory in zip(graph.state, state, strict=True) if isinstance(memory, TextureMemory)]
        return TunedRecipe(lower(graph, self.target, tiled), self._cache, self.tuner)

    def tune(self) -> list[Tuned]:
        return self.tuner.tune()

    async def tune_async(self) -> list[Tuned]:
        return await self.tuner.tune_async()

    def fault_log(self) -> FaultLog:
        logs = current_scope().faults
        if self not in logs:
            logs[self] = FaultLog(self.device)
        return logs[self]

    def launch(self, bound: Bound, batches: Sequence[Batch] | None = None) -> None:
        """`batches` are the same dispatches, recorded."""
        timings, (dispatches, launches) = active_timings(), bound
        if timings is None:
            singles = ((each, launch.work, 1) for each, launch in zip(dispatches, launches, strict=True))
            for commands, work, count in singles if batches is None else batches:
                self.enqueue([commands], work, count)
            return
        self.flush()
        self.dispatches += len(dispatches)
        first = work = 0
        for end, launch in enumerate(launches, 1):
            work += launch.work
            if end in (len(launches), first + TIMED_AT_ONCE) or work + launches[end].work > MAX_WORK:
                timings.append(submit_timed(self.device, dispatches[first:end], launches[first:end]))
                self.submits += 1
                first, work = end, 0

    def _is_crowded(self) -> bool:
        return bool(self._full_queues) or len(self._queue) >= MAX_QUEUED

    def submit(self, least_work: int = 0) -> None:
        with self.lock:
            if (self._queued_work >= least_work and not shares_submits.get()) or self._is_crowded():
                self.flush()

    def enqueue(self, commands: Sequence[Command | Handle], work: int = 0, dispatches: int = 0) -> None:
        """This never waits for the device, so Ctrl-C is unlikely to cut a plan's commands short."""
        if self._queue and self._queued_work + work > MAX_WORK:
            self._full_queues.append(self._queue)
            self._queue, self._queued_work = [], 0
        self._queue += commands
        self._queued_work += work
        self.dispatches += dispatches

    def _taken_queue(self) -> list[Command | Handle]:
        while self._full_queues:
            self.submits += 1
            self.device.submit(self._full_queues.popleft())
        queue, self._queue, self._queued_work = self._queue, [], 0
        self.submits += 1
        return queue

    def flush(self) -> None:
        if self._queue:
            self.device.submit(self._taken_queue())

    def read(self, source: Operand, meanwhile: Callable[[], None] = nothing) -> np.ndarray:
        readbacks, has_faults = self._start_reading(source)
        try:
            meanwhile()
        finally:  # the driver calls back into a read-back, so none may be dropped unfinished
            parts = [each.wait() for each in readbacks]
        return _assembled(source, parts, has_faults)

    async def read_async(self, source: Operand, meanwhile: Callable[[], None] = nothing) -> np.ndarray:
        readbacks, has_faults = self._start_reading(source)
        try:
            meanwhile()
        finally:
            parts = [await each.wait_async() for each in readbacks]
        return _assembled(source, parts, has_faults)

    def _start_reading(self, source: Operand) -> tuple[list[Readback], bool]:
        memory, start = self.copyable(source)
        with self.lock:
            parts = [[span] for span in memory.spans(start, source.layout.size)]
            self.readbacks += 1
            log = current_scope().faults.get(self)
            has_faults = bool(log and log.is_unread)
            if log and has_faults:
                parts[-1:] = [[*(parts[-1] if parts else []), log.span]]
            readbacks = [self.device.submit_and_read(self._taken_queue(), spans) for spans in parts]
            if log and has_faults:
                self.device.write(log.span.buffer, np.zeros(1, np.uint32))
                log.is_unread = False
        return readbacks, has_faults


def _described(source: Input) -> Hashable:
    if isinstance(source, Scalar):
        return source, repr(source.number), False  # tells 0.0 from -0.0
    return (source.value.shape, source.value.dtype), source.layout, isinstance(source.value, TextureMemory)


def _assembled(source: Operand, parts: list[bytes], has_faults: bool) -> np.ndarray:
    data = bytearray().join(parts)
    if has_faults and (error := raised_by(bytes(data[-FAULT_BYTES:]))):
        raise error
    return from_words(data, source.layout.shape, source.dtype)
