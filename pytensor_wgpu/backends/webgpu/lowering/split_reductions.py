"""Breaks a contraction into passes: where its terms lie in several buffers, and where they are many."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise

from ....ir.dtypes import summed_as
from ....ir.graph import Operand, Value
from ....ir.layout import Layout, dense
from ..kernels.elementwise import step
from ..kernels.matmul import Matmul
from ..kernels.reduce import reduce_last
from ..target import Target
from ..tasks import Call, Contraction, Task
from .splitting import cuts_along_last

MAX_PARTIALS = 2**24  # elements; beyond, passes follow one another and add to one result


def in_passes(task: Task, target: Target) -> list[Task]:
    if not isinstance(task.kernel, Contraction):
        return [task]
    shape, longest = task.shape, task.kernel.block_length(task.shape, target)
    dims = range(len(task.space), len(shape))  # of the terms; a convolution has several
    outer = next((dim for dim in dims if shape[dim] > 1), dims[-1])
    cuts = []
    if outer == dims[-1]:
        operands = {str(n): each for n, each in enumerate(task.term_inputs())}
        cuts = cuts_along_last(Call(task.kernel, shape, operands, frozenset()), target)
    if not cuts and math.prod(shape[outer:]) <= longest:
        return [task]
    if not cuts and (partials := math.prod(shape) // longest) > MAX_PARTIALS:
        length = longest if outer == dims[-1] else max(shape[outer] * MAX_PARTIALS // partials, 1)
        cuts = list(range(length, shape[outer], length))
    if cuts:
        return [each for link in _chained(task, outer, cuts) for each in in_passes(link, target)]

    dim = next(dim for dim in dims if math.prod(shape[dim + 1 :]) <= longest)
    # A GPU's partial products are large, so it takes at most twice the blocks that it asked for.
    slack = 2 if target.cooperative and isinstance(task.kernel, Matmul) else 4
    most = longest // math.prod(shape[dim + 1 :])
    length = _even_length(shape[dim], most, 4 if dim == dims[-1] else 1, slack)
    if shape[dim] % length == 0:
        return _in_blocks(task, dim, length, target)
    blocks, remainder = _chained(task, dim, [shape[dim] - shape[dim] % length])
    return [*_in_blocks(blocks, dim, length, target), *in_passes(remainder, target)]


def _even_length(size: int, longest: int, unit: int, slack: int) -> int:
    """A block length in whole units, such as `vec4`s, that divides the size if any long one does."""
    lengths = range(longest // unit * unit, (longest - 1) // slack, -unit)
    return next((length for length in lengths if size % length == 0), lengths[0])


def _chained(task: Task, dim: int, cuts: list[int]) -> list[Task]:
    """One task for each range of terms, each joining its result to that of the one before."""
    assert isinstance(task.kernel, Contraction) and task.result
    links, dtype = [], summed_as(task.result.dtype)
    so_far: Operand | None = None
    for start, end in pairwise([0, *cuts, task.shape[dim]]):
        part = Value(task.space, dtype).whole()
        is_last = end == task.shape[dim]
        total = task.result if is_last else Value(task.space, dtype).whole()
        joining = (step(task.kernel.combine, [so_far, part], total),) if so_far else ()
        narrowed = partial(Layout.narrowed, dim=dim, start=start, length=end - start)
        link = task.with_terms((*task.shape[:dim], end - start, *task.shape[dim + 1 :]), narrowed)
        links.append(replace(link, result=part, epilogue=joining + (task.epilogue if is_last else ())))
        so_far = total if joining else part
    return links


def _in_blocks(task: Task, dim: int, length: int, target: Target) -> list[Task]:
    """All the blocks side by side, then a reduction over their results, which takes over the epilogue.

    A block has `length` places along `dim`, and one along each of the terms' dimensions before that.
    """
    assert isinstance(task.kernel, Contraction) and task.result
    rank = len(task.space)
    cut = [(each, 1) for each in range(rank, dim) if task.shape[each] > 1] + [(dim, length)]
    counts = [task.shape[each] // n for each, n in cut]
    if math.prod(counts) == 1:
        return [task]

    def blocks_first(layout: Layout) -> Layout:
        for done, (each, n) in enumerate(cut):
            at, rest = each + done, range(done, len(layout.shape) + 1)
            order = [*range(done), at, *(other for other in rest if other != at)]
            layout = layout.blocked(at, counts[done], n).permuted(order)
        return layout

    partials = Value((math.prod(counts), *task.space), summed_as(task.result.dtype))
    first = task.with_terms(blocks_first(dense(task.shape)).shape, blocks_first)
    first = replace(first, result=Operand(partials, dense((*counts, *task.space))), epilogue=())
    terms = Operand(partials, dense(partials.shape).moved_last(0))
    second = reduce_last(task.kernel.combine, terms, task.result)
    return [first, *in_passes(replace(second, epilogue=task.epilogue, path=task.path), target)]
