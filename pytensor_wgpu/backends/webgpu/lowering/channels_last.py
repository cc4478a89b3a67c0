"""Stores the images between convolutions with their channels last, and inside their padding.

Tensors have channels first, where a convolution's windows, pooling and the filters' gradient can load only
single elements. Nobody sees a step's temporaries, so they may lie in another order, in which all of those
load `vec4`s. An image that a convolution reads is then made right where its padded copy would be.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....ir.graph import Operand, Value
from ....ir.layout import Layout, Shape, dense
from ...scheduler import yielding
from ..kernels.batch_norm import ChannelSums
from ..kernels.depthwise import Depthwise, DepthwiseWeightGradient
from ..kernels.elementwise import ELEMENTWISE
from ..kernels.matmul import Matmul
from ..kernels.padding import Padded, zeroing_border
from ..kernels.pooling import Pool
from ..target import Target
from ..tasks import Contraction, FusedOp, Task

Uses = Mapping[Value, list[tuple[Task, Layout]]]


class _Move(NamedTuple):
    """Takes a value, seen as `(any number, *sizes)`, to these strides and this offset in `home`."""

    sizes: Shape
    strides: Shape
    offset: int
    home: Value

    def _digits(self, position: int) -> list[int]:
        digits = []
        for size in reversed(self.sizes):
            position, digit = divmod(position, size)
            digits.append(digit)
        return [position, *reversed(digits)]

    def _moved(self, position: int) -> int:
        return sum(digit * stride for digit, stride in zip(self._digits(position), self.strides, strict=True))

    def allows(self, layout: Layout) -> bool:
        """No dimension may run from one line, plane or image into the next."""
        moves = [(1, layout.offset), *((n - 1, x) for n, x in zip(layout.shape, layout.strides, strict=True))]
        _, *reached = map(
            sum, zip(*([n * digit for digit in self._digits(x)] for n, x in moves), strict=True)
        )
        is_inside = all(digit < size for digit, size in zip(reached, self.sizes, strict=True))
        return is_inside and all(stride >= 0 for n, stride in moves if n)

    def applied(self, layout: Layout) -> Operand:
        strides = tuple(map(self._moved, layout.strides))
        return Operand(self.home, Layout(layout.shape, strides, self.offset + self._moved(layout.offset)))


def with_channels_last(tasks: list[Task], kept: set[Value], target: Target) -> list[Task]:
    if not any(_is_convolution(task) or isinstance(task.kernel, Depthwise) for task in tasks):
        return tasks
    uses: defaultdict[Value, list[tuple[Task, Layout]]] = defaultdict(list)
    for task in yielding(tasks):
        for value, layout in _operands(task):
            uses[value].append((task, layout))
    made = {x.value for task in tasks for x in task.outputs()}
    free = {value for value in made - kept if value.size <= target.capacity}
    moves = _chosen(tasks, uses, free - _beside_depthwise(tasks, uses) if target.cooperative else free)
    needless = _share_padding(uses, made, moves, target)

    def moved(x: Operand) -> Operand:
        return moves[x.value].applied(x.layout) if x.value in moves else x

    changed, bordered = [], set[Value]()
    for task in yielding(tasks):
        if not moves.keys().isdisjoint(x.value for x in _operands(task)):
            steps = tuple(step for step in task.epilogue if step.output.value not in needless)
            if task.kernel is ELEMENTWISE and not steps:
                continue
            task = task.with_steps(task.prologue, steps).with_operands(moved)
        for value, _ in task.outputs():
            if isinstance(value, Padded) and value not in bordered:
                bordered.add(value)
                changed += [replace(each, path=task.path) for each in zeroing_border(value)]
        changed.append(_along_memory(task) if target.cooperative and _is_convolution(task) else task)
    return changed


def _is_convolution(task: Task) -> bool:
    return isinstance(task.kernel, Matmul) and task.kernel.is_convolution


def _beside_depthwise(tasks: Sequence[Task], uses: Uses) -> set[Value]:
    """The images of depthwise convolutions, and those that lead to them place by place.

    On a GPU these keep their channels first, where neighbouring threads load the same filter.
    """
    depthwise = (task for task in tasks if isinstance(task.kernel, Depthwise | DepthwiseWeightGradient))
    waiting, found = [x.value for task in depthwise for x in _operands(task)], set[Value]()
    while waiting:
        if (value := waiting.pop()) in found:
            continue
        found.add(value)
        for user, _ in uses[value]:
            images = _operands(user)
            if not _is_convolution(user):
                waiting += (x.value for x in images if x.value.size == value.size)
            elif user.kernel.axes.count("term") == 1:  # 1 × 1, which takes either order; one spares shaders
                waiting += (x.value for x in images if x != user.reads["a"])
    return found


def _chosen(tasks: Sequence[Task], uses: Uses, free: set[Value]) -> dict[Value, _Move]:
    """Follows the channels of each convolution through the tasks that share its values."""

    def along(task: Task, dim: int) -> Iterator[tuple[Value, int, int]]:
        return ((x, at.shape[dim], at.strides[dim]) for x, at in _operands(task) if dim < len(at.shape))

    images = (value.image for value in uses if isinstance(value, Padded))
    waiting = [(value, layout.shape[1], layout.strides[1]) for value, layout in images]
    for task in tasks:
        if _is_convolution(task):
            waiting += along(task, len(task.shape) - len(task.kernel.axes))  # its rows
        elif isinstance(task.kernel, Depthwise):
            waiting += along(task, 1)
    chosen: dict[Value, _Move] = {}
    while waiting:
        value, channels, places = waiting.pop()
        if value not in free or value in chosen or isinstance(value, Padded):
            continue
        if channels % 4 or places <= 1 or value.size % (channels * places):
            continue
        move = _Move((channels, places), (channels * places, 1, channels), 0, value)
        if all(_takes_any_order(user) and move.allows(at) for user, at in uses[value]):
            chosen[value] = move
            for user, at in uses[value]:
                for dim, each in enumerate(zip(at.shape, at.strides, strict=True)):
                    waiting += along(user, dim) if each == (channels, places) else ()
    return chosen


def _share_padding(uses: Uses, made: set[Value], moves: dict[Value, _Move], target: Target) -> set[Value]:
    """Adds the moves that give an image and its padded copies one home. Gives the copies that this spares.

    An image from outside is copied once. Any other that cannot move is copied for each convolution, so that
    memory does not hold it twice until the backward pass.
    """
    copies: defaultdict[Operand, list[Padded]] = defaultdict(list)
    for value, users in uses.items():
        if isinstance(value, Padded) and any(_copies_into(value, x) for x in users[0][0].epilogue):
            copies[value.image].append(value)
    needless: set[Value] = set()
    for image, group in copies.items():
        value, layout = image
        starts = tuple(map(max, zip(*(each.starts for each in group), strict=True)))
        ends = (max(x.shape[side + 1] - x.starts[side] for x in group) for side in range(len(starts)))
        home = Padded(image, tuple(start + end for start, end in zip(starts, ends, strict=True)), starts)
        strides = dense(home.shape).strides

        found: dict[Value, _Move] = {}
        for each in group:
            sides = zip(starts, each.starts, strides[1:], strict=False)
            found[each] = _Move(each.shape[1:], strides, sum((a - b) * x for a, b, x in sides), home)
        can_move = value in moves and moves[value].home is value and layout.covers(value.size)
        if can_move:
            offset = sum(start * stride for start, stride in zip(starts, strides[1:], strict=False))
            found[value] = _Move(layout.shape[1:], (strides[0], 1, *strides[1:-1]), offset, home)
        is_allowed = all(move.allows(at) for x, move in found.items() for _, at in uses[x])
        if is_allowed and home.size <= target.capacity and (can_move or value not in made):
            moves.update(found)
            needless.update(group if can_move else group[1:])
    return needless


def _copies_into(padded: Padded, step: FusedOp) -> bool:
    """Not if the image was a constant, or is made there already."""
    source = step.inputs[0]
    is_image = isinstance(source, Operand) and source.value is padded.image.value
    return is_image and step.output.value is padded and step.function.startswith("copy_")


def _along_memory(task: Task) -> Task:
    """A GPU's product loads and stores four neighbouring columns at once.

    So a plane's places become one dimension where they can, and change sides with channels that lie last.
    """
    assert isinstance(task.kernel, Matmul)
    axes, row, last = task.kernel.axes, len(task.shape) - len(task.kernel.axes), len(task.space) - 1
    inputs = [*task.reads.values(), *(x for step in task.epilogue for x in step.inputs), *task.products()]
    layouts = [x.layout for x in inputs if isinstance(x, Operand)]
    if last - row > 2 and all(at.strides[last - 1] == at.strides[last] * at.shape[last] for at in layouts):
        axes = (axes[0], *axes[2:])
        task = _relaid(task, axes, lambda at: _merged(at, last))
    if task.shape[row] == 1 or task.products()[-1].layout.strides[row] != 1:
        return task
    columns = axes.count("column")
    order = [*range(row), *range(row + 1, row + 1 + columns), row]
    axes = (*["row"] * columns, "column", *axes[1 + columns :])
    task = _relaid(task, axes, lambda at: at.permuted([*order, *range(len(order), len(at.shape))]))
    return replace(task, reads={"a": task.reads["b"], "b": task.reads["a"]})


def _merged(layout: Layout, dim: int) -> Layout:
    """With dimension `dim` and the one before it as one."""
    length = layout.shape[dim - 1] * layout.shape[dim]
    return layout.replaced(dim, (length,), (layout.strides[dim],)).replaced(dim - 1, (), ())


def _relaid(task: Task, axes: tuple[str, ...], change: Callable[[Layout], Layout]) -> Task:
    assert isinstance(task.kernel, Matmul)
    changed = task.with_operands(lambda x: Operand(x.value, change(x.layout)))
    return replace(changed, kernel=replace(task.kernel, axes=axes), shape=change(dense(task.shape)).shape)


def _operands(task: Task) -> list[Operand]:
    return [*task.term_inputs(), *task.epilogue_inputs(), *task.outputs()]


def _takes_any_order(task: Task) -> bool:
    return task.kernel is ELEMENTWISE or isinstance(
        task.kernel, Contraction | Depthwise | DepthwiseWeightGradient | Pool | ChannelSums
    )
