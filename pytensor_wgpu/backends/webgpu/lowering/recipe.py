"""The end of lowering: launches whose scratch values share memory when their lifetimes do not meet."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ....ir.dtypes import float32, int32
from ....ir.graph import Value
from ...scheduler import yielding
from ..target import WORD, Target, Tiled, aligned, element_bytes
from ..tasks import ceil_div
from .launches import SCRATCH_PITCH, Chunk, Launch


class Recipe(NamedTuple):
    """Blocks are numbered: first the chunks of the outside memory, then the scratch, then its parts."""

    launches: list[Launch]
    blocks: list[tuple[int, ...]]  # of each launch
    scratch: list[Value]
    parts: list[tuple[int, int, int]]  # the number of a block, an offset and a size
    packs: list[list[int]]  # outside memories, by their places, that should share a buffer


def at_once(launches: Sequence[Launch]) -> Iterator[list[int]]:
    """The launches' numbers: a bundle's together, and any other alone."""
    for bundle, numbers in groupby(range(len(launches)), lambda number: launches[number].bundle):
        together = list(numbers)
        yield from ([number] for number in together) if bundle is None else [together]


def with_shared_scratch(
    launches: list[Launch],
    outside: Sequence[Value],
    textures: Collection[Value],
    packs: Sequence[Sequence[Value]],
    target: Target,
) -> Recipe:
    given = [(value, n) for value in outside for n in range(len(target.chunk_sizes(value)))]
    numbers = {chunk: number for number, chunk in enumerate(given)}
    places = {value: place for place, value in enumerate(outside)}
    within: dict[Chunk, tuple[Chunk, int, int]] = {}
    for pack in (each for each in packs if each[0] not in places):
        sizes = [aligned(value.size * WORD) for value in pack]
        whole, offset = Value((sum(sizes) // WORD,), int32), 0
        for value, size in zip(pack, sizes, strict=True):
            within[value, 0] = (whole, 0), offset, size
            offset += size

    lifetimes: dict[Chunk, range] = {}
    for time, together in yielding(enumerate(at_once(launches))):
        for used in (chunk for number in together for chunk in launches[number].chunks):
            if (chunk := within[used][0] if used in within else used) not in numbers:
                lifetimes[chunk] = range(lifetimes[chunk].start if chunk in lifetimes else time, time + 1)
    scratch, slots = _shared(lifetimes, textures, target)
    numbers |= {chunk: len(given) + slot for chunk, slot in slots.items()}
    numbers |= {chunk: number for number, chunk in enumerate(within, len(given) + len(scratch))}
    return Recipe(
        launches,
        [tuple(numbers[chunk] for chunk in each.chunks) for each in launches],
        scratch,
        [(numbers[whole], offset, size) for whole, offset, size in within.values()],
        [[places[value] for value in pack] for pack in packs if pack[0] in places],
    )


def _shared(
    lifetimes: dict[Chunk, range], textures: Collection[Value], target: Target
) -> tuple[list[Value], dict[Chunk, int]]:
    """Largest first, each into the smallest block of its kind that is free for all its life."""
    nbytes = {(x, n): target.chunk_sizes(x)[n] * element_bytes(x.dtype) for x, n in lifetimes}
    scratch: list[Value] = []
    slots: dict[Chunk, int] = {}
    busy: list[int] = []  # a bit for each time
    kinds: dict[bool, list[int]] = {False: [], True: []}  # the slots of buffers, and of textures
    for chunk in sorted(lifetimes, key=lambda chunk: -nbytes[chunk]):
        life = ((1 << len(lifetimes[chunk])) - 1) << lifetimes[chunk].start
        is_texture = chunk[0] in textures
        slots[chunk] = slot = next((n for n in reversed(kinds[is_texture]) if not busy[n] & life), len(busy))
        if slot == len(busy):
            words = ceil_div(nbytes[chunk], WORD)
            shape = (ceil_div(words, SCRATCH_PITCH), SCRATCH_PITCH)
            scratch.append(Tiled(shape, float32) if is_texture else Value((words,), int32))
            kinds[is_texture].append(slot)
            busy.append(0)
        busy[slot] |= life
    return scratch, slots
