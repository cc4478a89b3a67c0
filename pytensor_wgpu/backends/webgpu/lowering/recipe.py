"""The end of lowering: launches whose scratch values share memory when their lifetimes do not meet."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....ir.dtypes import float32, int32
from ....ir.graph import Value
from ..target import WORD, Target, Tiled, element_bytes
from ..tasks import ceil_div
from .launches import SCRATCH_PITCH, Chunk, Launch


class Recipe(NamedTuple):
    """Buffers and textures are numbered: first the chunks of the outside memory, then the scratch."""

    launches: list[Launch]
    blocks: list[tuple[int, ...]]  # of each launch
    scratch: list[Value]


def with_shared_scratch(
    launches: list[Launch], outside: Sequence[Value], textures: Collection[Value], target: Target
) -> Recipe:
    given = [(value, n) for value in outside for n in range(len(target.chunk_sizes(value)))]
    numbers = {chunk: number for number, chunk in enumerate(given)}
    lifetimes: dict[Chunk, range] = {}
    for time, launch in enumerate(launches):
        for chunk in launch.chunks:
            if chunk not in numbers:
                lifetimes[chunk] = range(lifetimes[chunk].start if chunk in lifetimes else time, time + 1)

    # Largest first, each into the smallest block of its kind that is free for all its life.
    nbytes = {(x, n): target.chunk_sizes(x)[n] * element_bytes(x.dtype) for x, n in lifetimes}
    scratch: list[Value] = []
    busy: list[int] = []  # a bit for each launch
    for chunk in sorted(lifetimes, key=lambda chunk: -nbytes[chunk]):
        life = ((1 << len(lifetimes[chunk])) - 1) << lifetimes[chunk].start
        is_texture = chunk[0] in textures
        alike = (n for n in reversed(range(len(busy))) if isinstance(scratch[n], Tiled) == is_texture)
        slot = next((n for n in alike if not busy[n] & life), len(busy))
        if slot == len(busy):
            words = ceil_div(nbytes[chunk], WORD)
            shape = (ceil_div(words, SCRATCH_PITCH), SCRATCH_PITCH)
            scratch.append(Tiled(shape, float32) if is_texture else Value((words,), int32))
            busy.append(0)
        busy[slot] |= life
        numbers[chunk] = len(given) + slot
    return Recipe(launches, [tuple(numbers[chunk] for chunk in each.chunks) for each in launches], scratch)
