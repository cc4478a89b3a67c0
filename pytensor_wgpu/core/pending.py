"""Deferred execution: ops on WebGPU wait in a pending graph, and run together when it is flushed.

This is the path of every uncompiled op, so an op is noted as plain tuples, which are also the key of its
plan. Python numbers and the offsets of views are kept beside them: those may differ from run to run.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backends.base import Backend, DeferringBackend, Memory
from ..backends.scheduler import yield_point
from ..backends.scope import Scope, active_scope, current_scope
from ..errors import Error
from ..ir.dtypes import DType, float64
from ..ir.graph import Attrs, Operand, Scalar, Spec, Value
from ..ir.layout import Shape
from .storage import Failed, Storage

if TYPE_CHECKING:
    from .tensor import Tensor

MIN_OPS = 512  # before a loop that reads nothing is flushed
MAX_OPS = 4096
MAX_DROPPED_BYTES = 2**27  # of tensors that only the graph still holds
WORTH_A_SUBMIT = 2**26  # multiply-adds; less waits for the next read or upload, which submits anyway

_claiming = threading.Lock()


# Its name, operands, settings and results. An operand is a view `(value id, shape, strides)`, or the dtype of
# a number. A setting that is a float stands as the type `float`. The first operand of "write" is its target.
Op = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...], tuple[Spec, ...]]


class Structure(NamedTuple):
    inputs: tuple[tuple[Shape, DType, type], ...]
    ops: tuple[Op, ...]
    results: tuple[tuple[int, Shape], ...]
    writes: tuple[tuple[int, int], ...]  # an input's id, and that of what it holds afterwards


class _InUse(Exception):
    """A storage is in another scope's graph, which must run first."""


def pending_graph(backend: Backend) -> PendingGraph:
    graphs = current_scope().pending
    return graphs.get(backend) or graphs.setdefault(backend, PendingGraph(backend))


def flush() -> None:
    """Gives the devices all that is pending in this scope."""
    for graph in list(current_scope().pending.values()):
        graph.flush()


def settle(storages: Iterable[Storage]) -> None:
    """Flushes what reads or writes any of them, before a plan uses their memory directly."""
    for storage in storages:
        if graph := storage.pending:
            graph.flush()


class PendingGraph:
    """One scope's, on one device. Inputs have the ids -1, -2, …, and the ops' results 0, 1, …"""

    def __init__(self, backend: Backend) -> None:
        assert isinstance(backend, DeferringBackend)
        self._backend, self._capacity = backend, backend.capacity
        self._memory_counter = current_scope().memory_counters[backend]
        self._lock = threading.RLock()
        self._clear()

    def _clear(self) -> None:
        self._scope: Scope | None = None  # held only while there is work, to spare it a reference cycle
        self._ops: list[Op] = []
        self._numbers: list[float] = []
        self._offsets: list[int] = []
        # Storages are held weakly: a result, or a write, that nobody can see any more is not computed.
        self._inputs: list[tuple[weakref.ref[Storage], Memory]] = []
        self._made: list[weakref.ref[Storage]] = []
        self._values = 0
        self._bytes = self._unchecked_input_bytes = 0
        self._most_ops, self._is_last_stretch = 0, False  # the first op takes the slow way
        self._has_large = False

    def add(
        self,
        op: str,
        inputs: Sequence[Tensor | Scalar],
        attrs: Attrs,
        specs: tuple[Spec, ...],
        targets: Sequence[Storage] | None = None,
    ) -> list[Storage]:
        """Notes an op. Its results are new storages, or replace the whole of each of `targets`."""
        backend, made, nbytes, is_unusual = self._backend, [], 0, op == "custom"
        if targets is None:
            for shape, dtype in specs:
                value = Value(shape, dtype)
                made.append(Storage(backend, value))
                nbytes += value.size * dtype.device_bytes
                if value.size > self._capacity or dtype is float64:
                    is_unusual = True
        while True:
            with self._lock:
                scope = self._scope
                if (
                    scope is None
                    or len(self._ops) >= self._most_ops
                    or self._memory_counter.live + self._bytes + nbytes > scope.memory_budget()
                ):
                    self._start_or_flush(nbytes)
                numbers, offsets = len(self._numbers), len(self._offsets)
                try:
                    operands = self._operands(inputs)
                    for storage in targets or ():
                        if storage.pending is not self:
                            self._add_input(storage)
                    if is_unusual or self._has_large:
                        self._check(op, inputs, attrs, specs)
                    noted, count = (op, operands, self._settings(attrs) if attrs else (), specs), len(specs)
                except BaseException as error:
                    del self._numbers[numbers:], self._offsets[offsets:]
                    if not isinstance(error, _InUse):
                        raise
                    other = error.args[0]
                else:
                    value_id = self._values
                    self._values += count  # no call may come between these two, or Ctrl-C could part them
                    self._ops.append(noted)
                    self._bytes += nbytes
                    for storage in made if targets is None else targets:
                        storage.pending, storage.value_id = self, value_id
                        value_id += 1
                    self._made += map(weakref.ref, made)
                    return made
            other.flush()  # without our own lock, or two graphs could wait for each other

    def _operands(self, inputs: Sequence[Tensor | Scalar]) -> tuple[Any, ...]:
        operands: list[Any] = []
        for each in inputs:
            if isinstance(each, Scalar):
                operands.append(each.dtype)
                self._numbers.append(each.number)
                continue
            storage, (shape, strides, offset) = each._storage, each._layout
            if storage.pending is not self:
                self._add_input(storage)
            operands.append((storage.value_id, shape, strides))
            self._offsets.append(offset)
        return tuple(operands)

    def _settings(self, attrs: Attrs) -> tuple[tuple[str, Any], ...]:
        settings = []
        for name, value in attrs.items():
            if type(value) is float:
                self._numbers.append(value)
                value = float
            settings.append((name, value))
        return tuple(settings)

    def _add_input(self, storage: Storage) -> None:
        with _claiming:
            if storage.pending is not None:
                raise _InUse(storage.pending)
            memory = storage.data if isinstance(storage.data, Memory) else storage.memory
            noted = weakref.ref(storage), memory
            storage.value_id, storage.pending = ~len(self._inputs), self
            self._inputs.append(noted)
        self._has_large |= memory.size > self._capacity
        self._unchecked_input_bytes += 4 * memory.size
        if self._unchecked_input_bytes > MAX_DROPPED_BYTES // 2:
            self._unchecked_input_bytes = 0
            if sum(4 * each.size for weak, each in self._inputs if weak() is None) > MAX_DROPPED_BYTES:
                self._most_ops, self._is_last_stretch = 0, True

    def _check(self, op: str, inputs: Sequence[Tensor | Scalar], attrs: Attrs, specs: Sequence[Spec]) -> None:
        """What the device cannot do is an error at the call. That takes a large tensor or a user's WGSL."""
        operands = [x if isinstance(x, Scalar) else Operand(x._storage.data, x._layout) for x in inputs]
        values = [*(x.value for x in operands if isinstance(x, Operand)), *(Value(*spec) for spec in specs)]
        if op == "custom" or any(x.size > self._capacity or x.dtype is float64 for x in values):
            self._has_large = True
            if op != "write":
                self._backend.check(op, operands, attrs, specs)

    def replace(self, target: Storage, source: Storage) -> bool:
        """Gives one whole storage another's value, with no op, if this graph computes that value."""
        with self._lock:
            if source.pending is not self or source.value_id < 0:
                return False
            if target.pending is not self:
                try:
                    self._add_input(target)
                except _InUse:
                    return False
            target.value_id = source.value_id
            return True

    def make_room(self, nbytes: int) -> None:
        """Flushes, unless the budget has room for these bytes even if all that is pending were stored."""
        scope = self._scope
        if scope is not None and self._memory_counter.live + self._bytes + nbytes > scope.memory_budget():
            self.flush()

    def _start_or_flush(self, nbytes: int) -> None:
        yield_point()
        self.make_room(nbytes)
        if self._scope is not None and len(self._ops) >= self._most_ops and self._has_enough_ops():
            self.flush()
        if self._scope is None:
            current_scope().check_room(self._backend, nbytes)
            self._backend.expect_not_lost()
            self._scope, self._most_ops = current_scope(), MIN_OPS

    def _has_enough_ops(self) -> bool:
        """A loop is cut after a whole number of turns, so that each part finds the same plan."""
        count = len(self._ops)
        if self._is_last_stretch:
            return True
        if period := _period(self._ops):
            self._most_ops, self._is_last_stretch = count + -count % period, True
            return self._most_ops == count
        self._most_ops = 2 * count
        return count >= MAX_OPS

    def has_changed(self, storage: Storage) -> bool:
        """Whether an op here makes the storage or writes to it."""
        return storage.pending is self and storage.value_id >= 0

    def flush(self, submit: bool = True) -> None:
        with self._lock:
            if self._scope is None:
                return
            token = active_scope.set(self._scope)
            try:
                self._run()
            finally:
                active_scope.reset(token)
        if submit:
            self._backend.submit(WORTH_A_SUBMIT)

    def _run(self) -> None:
        from . import plan_cache  # late: it needs the ops, which need this module

        made = [storage for weak in self._made if (storage := weak()) is not None]
        inputs = {~n: storage for n, (weak, _) in enumerate(self._inputs) if (storage := weak()) is not None}
        memories = [memory for _, memory in self._inputs]
        structure = Structure(
            tuple([(each.shape, each.dtype, type(each)) for each in memories]),
            tuple(self._ops),
            tuple([(each.value_id, each.data.shape) for each in made]),
            tuple([(first, each.value_id) for first, each in inputs.items() if each.value_id != first]),
        )
        work = (self._backend, structure, memories, self._numbers, self._offsets)
        results: Sequence[Memory | Error] | None = None
        failure: Exception | None = None
        try:
            results = plan_cache.run(*work) if self._ops else []
        except Error:
            pass  # the traceback holds memory, so the second try comes after it is gone
        except Exception as error:  # a fault of ours must not block all later work
            failure = error
        if results is None:
            results, first_error = plan_cache.run_op_by_op(*work)
            failure = failure or first_error
        try:
            self._finish(made, results, inputs.values())
        except KeyboardInterrupt:  # the work is queued, and must not be done again
            self._finish(made, results, inputs.values())
            raise
        if failure:
            raise failure

    def _finish(
        self, made: list[Storage], results: Sequence[Memory | Error], inputs: Iterable[Storage]
    ) -> None:
        for storage, result in zip(made, results, strict=False):  # the rest are checks of values
            storage.data = Failed(storage.data, result) if isinstance(result, Error) else result
            storage.pending = None
        for storage in inputs:
            storage.pending = None
        self._clear()


def _period(ops: Sequence[Op]) -> int | None:
    """After how many ops the later three quarters repeat themselves, if they do so at least twice."""
    letters: dict[object, str] = {}
    text = "".join(letters.setdefault((op, specs), chr(len(letters))) for op, _, _, specs in ops)
    text = text[len(text) // 4 :]
    period = text.find(text[: len(text) // 2], 1)
    return period if period > 0 and text[period:] == text[:-period] else None
