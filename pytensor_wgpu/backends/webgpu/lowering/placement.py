"""Settles what each task stores and where, and cuts any task that needs more bindings than there are."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from ....ir.graph import Input, Operand, Value
from ....ir.layout import Layout
from ...scheduler import yield_point
from ..kernels.elementwise import ELEMENTWISE, plain_copy
from ..target import Target
from ..tasks import FAILING, ROUNDINGS, Body, Call, FusedOp, Task, in_memory, relaid
from .fusion import same_places


def placed(
    tasks: Sequence[Task], outside: set[Value], destinations: Mapping[Value, Value], target: Target
) -> list[Call]:
    """`destinations` tells where a value is copied in the end; it is computed right there if it can be."""
    return _Placement(tasks, outside, destinations, target).calls()


class _Placement:
    def __init__(
        self, tasks: Sequence[Task], outside: set[Value], destinations: Mapping[Value, Value], target: Target
    ) -> None:
        self.queue = deque(tasks)
        self.readers = Counter(value for task in tasks for value in task.values_read())  # in the queue
        self.outside, self.destinations, self.target = outside, destinations, target
        self.homes = {value: value for value in outside}  # whose memory each value lies in

    def calls(self) -> list[Call]:
        calls = []
        while self.queue:
            yield_point()
            whole = self.queue.popleft()
            self.readers.subtract(whole.values_read())
            task, stored, homes = self._longest_that_fits(whole)
            self.homes.update(homes)
            if (stored or task.writes) and not self._copies_onto_itself(task):
                calls.append(_call(task, stored, self.homes))
        return calls

    def _longest_that_fits(self, whole: Task) -> tuple[Task, list[Operand], dict[Value, Value]]:
        count = len(whole.epilogue)
        while True:
            task = (
                whole.with_steps(whole.prologue, whole.epilogue[:count]) if whole.epilogue[count:] else whole
            )
            rest = Task(ELEMENTWISE, whole.space, epilogue=whole.epilogue[count:], path=whole.path)
            self.readers.update(rest.values_read())
            stored = [x for x in task.products() if self.readers[x.value] or x.value in self.outside]
            if task.result and task.writes and not stored:  # only a norm's statistics are needed
                stored = [task.result]
            homes = self._homes_for(task, stored)
            touched = [*task.values_read(), *(x.value for x in [*stored, *task.writes.values()])]
            buffers = {homes.get(value) or self.homes[value] for value in touched}
            can_fail = any(step.function in FAILING for step in task.prologue + task.epilogue)
            if len(buffers) + can_fail <= self.target.storage_buffers:
                if rest.epilogue:
                    self.queue.appendleft(rest)
                return task, stored, homes
            assert count, "a kernel alone needs too many bindings"
            self.readers.subtract(rest.values_read())
            count -= 1

    def _homes_for(self, task: Task, stored: list[Operand]) -> dict[Value, Value]:
        homes: dict[Value, Value] = {}
        scratch = [x.value for x in _read_in_step(task) if self.homes[x.value] not in self.outside]
        if self.target.prefers_textures and not plain_copy(task):  # which cannot be changed in place
            scratch = []
        for output in [*stored, *task.writes.values()]:
            value = output.value
            if value in self.homes:
                continue
            candidates = [self.destinations[value]] if value in self.destinations else []
            free = (
                self.homes[old]
                for old in [*candidates, *scratch]
                if self.homes[old] not in homes.values()
                and (output in stored or not task.kernel.reads_in_step)
                and self._can_overwrite(task, old, output)
            )
            homes[value] = next(free, value)
        return homes

    def _can_overwrite(self, task: Task, old: Value, output: Operand) -> bool:
        """Nothing reads the old value later, and here each thread reads only the elements that it writes."""
        return (
            not self.readers[old]
            and self.target.stores_alike(old, output.value)
            and (task.kernel.reads_in_step or all(each.value is not old for each in task.term_inputs()))
            and all(same_places(x.layout, output.layout) for x in _read_in_step(task) if x.value is old)
        )

    def _copies_onto_itself(self, task: Task) -> bool:
        found = plain_copy(task)
        return found is not None and self.homes.get(found[0].value) is self.homes[found[1].value]


def _read_in_step(task: Task) -> list[Operand]:
    return [*task.epilogue_inputs(), *(task.term_inputs() if task.kernel.reads_in_step else ())]


def _call(task: Task, stored: list[Operand], homes: Mapping[Value, Value]) -> Call:
    operands: dict[str, Input] = {**task.reads, **task.writes}
    prologue = _body(task.prologue, None, [], "term", operands)
    finishing: dict[str, Input] = {}
    epilogue = _body(task.epilogue, task.result, stored, "in", finishing)
    for dim, terms in enumerate(task.shape[len(task.space) :], len(task.space)):
        finishing = {
            name: relaid(x, partial(Layout.inserted, dim=dim, size=terms)) for name, x in finishing.items()
        }
    operands = {
        name: Operand(homes[x.value], x.layout) if in_memory(x) else x
        for name, x in (operands | finishing).items()
    }
    written = frozenset([*task.writes, *(name for name, _ in epilogue.stores)])
    return Call(task.kernel, task.shape, operands, written, prologue, epilogue, task.path)


def _body(
    steps: Sequence[FusedOp],
    given: Operand | None,
    stored: list[Operand],
    prefix: str,
    operands: dict[str, Input],
) -> Body:
    """Names the steps' inputs and outputs, and adds those that are operands to `operands`."""
    registers: dict[Value, str] = {given.value: "result"} if given else {}
    loads: dict[Hashable, str] = {}
    lines: list[tuple[str, str, tuple[str, ...]]] = []
    rounded: set[Value] = set()

    def name_of(source: Input) -> str:
        if isinstance(source, Operand) and source.value in registers:
            if source.dtype.is_half and source.value not in rounded:  # as if it had been stored
                lines.append((f"v{len(lines)}", ROUNDINGS[source.dtype], (registers[source.value],)))
                registers[source.value] = lines[-1][0]
                rounded.add(source.value)
            return registers[source.value]
        # Equal numbers get separate names, so that the shader does not depend on their values.
        name = loads.setdefault(
            source if isinstance(source, Operand) else len(loads), f"{prefix}{len(loads)}"
        )
        operands[name] = source
        return name

    for function, inputs, output in steps:
        arguments = tuple(map(name_of, inputs))
        if function == ROUNDINGS.get(output.dtype) or (
            function == "copy_f32" and inputs[0].dtype is output.dtype
        ):
            rounded.add(output.value)
        registers[output.value] = f"v{len(lines)}"
        lines.append((registers[output.value], function, arguments))
    operands.update((f"out{n}", each) for n, each in enumerate(stored))
    stores = tuple((f"out{n}", registers[each.value]) for n, each in enumerate(stored))
    return Body(tuple(loads.values()), tuple(lines), stores)
