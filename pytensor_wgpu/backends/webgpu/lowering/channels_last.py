"""Stores the images between convolutions with their channels last, for software adapters.

Tensors have channels first, where pooling, padding and the filters' gradient can load only single elements.
Nobody sees a step's temporaries, so they may lie in another order, in which all of those load `vec4`s.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ....ir.graph import Operand, Value
from ....ir.layout import Layout
from ...scheduler import yielding
from ..kernels.depthwise import Depthwise, DepthwiseWeightGradient
from ..kernels.elementwise import ELEMENTWISE
from ..kernels.matmul import Matmul
from ..target import Target
from ..tasks import Contraction, Task


class _Planes(NamedTuple):
    """A value, seen as `(images, channels, places)`."""

    channels: int
    places: int

    def _parts(self, position: int) -> tuple[int, int, int]:
        plane, place = divmod(position, self.places)
        return *divmod(plane, self.channels), place

    def _moved(self, position: int) -> int:
        image, channel, place = self._parts(position)
        return (image * self.places + place) * self.channels + channel

    def can_turn(self, layout: Layout) -> bool:
        """No dimension may run from one plane, or one image, into the next."""
        moves = [(1, layout.offset), *((n - 1, x) for n, x in zip(layout.shape, layout.strides, strict=True))]
        channel, place = (sum(n * self._parts(stride)[part] for n, stride in moves) for part in (1, 2))
        return min(layout.strides, default=0) >= 0 and channel < self.channels and place < self.places

    def turned(self, layout: Layout) -> Layout:
        return Layout(layout.shape, tuple(map(self._moved, layout.strides)), self._moved(layout.offset))


def with_channels_last(tasks: list[Task], kept: set[Value], target: Target) -> list[Task]:
    chosen = {} if target.cooperative else _chosen(tasks, kept, target)

    def turned(x: Operand) -> Operand:
        return Operand(x.value, chosen[x.value].turned(x.layout)) if x.value in chosen else x

    return [task.with_operands(turned) for task in tasks] if chosen else tasks


def _chosen(tasks: Sequence[Task], kept: set[Value], target: Target) -> dict[Value, _Planes]:
    """Follows the channels of each convolution through the tasks that share its values."""
    convolutions = (task for task in tasks if isinstance(task.kernel, Matmul) and task.kernel.is_convolution)
    waiting = [(task, len(task.shape) - len(task.kernel.axes)) for task in convolutions]  # their rows
    waiting += [(task, 1) for task in tasks if isinstance(task.kernel, Depthwise)]
    if not waiting:
        return {}
    uses: defaultdict[Value, list[tuple[Task, Layout]]] = defaultdict(list)
    for task in yielding(tasks):
        for value, layout in _operands(task):
            uses[value].append((task, layout))
    free = {x.value for task in tasks for x in task.outputs() if x.value.size <= target.capacity} - kept
    chosen: dict[Value, _Planes] = {}
    while waiting:
        task, dim = waiting.pop()
        for value, layout in _operands(task):
            if value not in free or dim >= len(layout.shape):
                continue
            planes = channels, places = _Planes(layout.shape[dim], layout.strides[dim])
            if channels % 4 or places <= 1 or value.size % (channels * places):
                continue
            if all(_takes_any_order(user) and planes.can_turn(at) for user, at in uses[value]):
                free.remove(value)
                chosen[value] = planes
                for user, at in uses[value]:
                    dims = enumerate(zip(at.shape, at.strides, strict=True))
                    waiting += [(user, dim) for dim, each in dims if each == planes]
    return chosen


def _operands(task: Task) -> list[Operand]:
    return [*task.term_inputs(), *task.epilogue_inputs(), *task.outputs()]


def _takes_any_order(task: Task) -> bool:
    return task.kernel is ELEMENTWISE or isinstance(
        task.kernel, Contraction | Depthwise | DepthwiseWeightGradient
    )
