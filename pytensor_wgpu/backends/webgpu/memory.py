"""Device memory: tensors' buffers and textures, and the pool that they return to."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from itertools import accumulate, count
from typing import Any

import numpy as np

from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import (
    INT_MAX,
    INT_MIN,
    DType,
    bool_,
    from_stored,
    int64,
    overflow_message,
    to_stored,
)
from ...ir.graph import Value
from ...ir.layout import Shape
from ..base import Backend, Memory
from ..scope import TrackedAllocation
from .device import Copy, Device, Handle, Span
from .target import ALIGNMENT, TEXEL, WORD, Target, aligned, element_bytes
from .tasks import WGSL_TYPES

IDLE_BYTES = 2**28  # the pool lets go of its blocks when it holds more than this, and more than is in use
RECENT_RUNS = 256

Size = int | tuple[int, int, bool]  # a buffer's bytes, or a texture's width, height and kind

_numbers = count()


class Block:
    """A buffer or a texture."""

    __slots__ = ("handle", "nbytes", "number", "resource", "size")

    offset, stays = 0, False

    def __init__(self, device: Device, size: Size) -> None:
        self.size, self.number = size, next(_numbers)
        self.resource: Span | Handle  # for a bind group
        if isinstance(size, int):
            self.handle, self.nbytes = device.create_buffer(size), size
            self.resource = Span(self.handle, 0, size)
        else:
            self.resource = self.handle = device.create_texture(*size)
            self.nbytes = size[0] * size[1] * TEXEL * WORD

    @property
    def whole(self) -> Block:
        return self

    def parts(self, sizes: Sequence[int], stay: bool = False) -> list[Part]:
        """The sizes are aligned."""
        return [Part(self, end - n, n, stay) for n, end in zip(sizes, accumulate(sizes), strict=True)]


class Part:
    """One value's bytes in a buffer that several share."""

    __slots__ = ("handle", "nbytes", "offset", "resource", "stays", "whole")

    def __init__(self, whole: Block, offset: int, nbytes: int, stays: bool = False) -> None:
        self.whole, self.handle, self.offset, self.nbytes = whole, whole.handle, offset, nbytes
        self.resource = Span(whole.handle, offset, nbytes)
        self.stays = stays  # it has moved here, and moves no more


class Pool:
    """Hands out buffers in a few sizes, so that a loop soon stops creating any."""

    def __init__(self, device: Device, target: Target, on_release: Callable[[], None]) -> None:
        self.target = target
        self._device, self._on_release = device, on_release
        self._idle: dict[Size, list[tuple[int, Block]]] = defaultdict(list)  # heaps
        self._idle_bytes = self._busy_bytes = 0
        # With the number of its users. Held here too, or the cycle collector would release a block while
        # its tensor hands it back.
        self._busy: dict[Block, int] = {}
        self.returned: deque[Block | Part] = deque()  # finalizers run anywhere, so they touch nothing else
        self.moves = 0  # how often memories have changed their blocks
        self.buffers_for = lru_cache(4096)(self._buffers_for)

    def _buffers_for(self, shape: Shape, dtype: DType) -> tuple[int, list[int]]:
        """The bytes that each of a value's buffers but the last holds, and the sizes to take for all."""
        value, width = Value(shape, dtype), element_bytes(dtype)
        sizes = [self.size_for(size * width) for size in self.target.chunk_sizes(value)]
        return self.target.chunk_length(value) * width, sizes

    def size_for(self, nbytes: int) -> int:
        step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))
        return min(-(-nbytes // step) * step, self.target.capacity * WORD)

    def take(self, size: Size, users: int = 1) -> Block:
        """A block that comes back when each of its users has returned it, or a part of it.

        It is the oldest free one, so each step of a loop gets the same blocks, however they came back.
        """
        if self.returned:
            self._take_back()
        if idle := self._idle[size]:
            _, block = heappop(idle)
            self._idle_bytes -= block.nbytes
        else:
            if self._idle_bytes > max(IDLE_BYTES, self._busy_bytes):
                self.release_idle()
            block = Block(self._device, size)
        self._busy[block] = users
        self._busy_bytes += block.nbytes
        return block

    def _take_back(self, released: Collection[Block] = ()) -> None:
        while self.returned:
            block = self.returned.popleft().whole
            self._busy[block] -= 1
            if not self._busy[block]:
                del self._busy[block]
                self._busy_bytes -= block.nbytes
                if block not in released:
                    heappush(self._idle[block.size], (block.number, block))
                    self._idle_bytes += block.nbytes

    def take_parts(self, sizes: Sequence[int], stay: bool = False) -> list[Part]:
        return self.take(self.size_for(sum(sizes)), len(sizes)).parts(sizes, stay)

    def pack(self, memories: Iterable[DeviceMemory], recurs: bool = False) -> list[Copy]:
        """Moves memories of one buffer each into a shared one, and returns the commands that fill it.

        None moves twice, so that plans cannot take turns at moving them. The old buffers are released, unless
        this `recurs` with new memories.
        """
        loose = [each for each in memories if not each.chunks[0].stays]
        olds = [each.chunks[0] for each in loose]
        wholes = {each.whole for each in olds}
        self._take_back()
        # Results may have been made in one pack. That serves, unless it also holds tensors in other roles.
        if len(loose) < 2 or (len(wholes) == 1 and self._busy[olds[0].whole] == len(loose)):
            return []
        parts = self.take_parts([aligned(each.size * WORD) for each in loose], stay=True)
        for memory, part in zip(loose, parts, strict=True):
            memory.chunks[0] = part
        self.returned.extend(olds)
        self.moves += 1
        if not recurs:
            self._take_back(released=wholes)
            self._on_release()
        return [
            Copy(Span(x.handle, x.offset, y.nbytes), y.resource) for x, y in zip(olds, parts, strict=True)
        ]

    def release_idle(self) -> None:
        self._take_back()
        self._idle.clear()
        self._idle_bytes = 0
        self._on_release()

    def release_busy(self) -> None:
        """They no longer come back, and so go with their tensors."""
        self.returned, self._busy, self._busy_bytes = deque(), {}, 0


class Arena:
    """The temporary memory of all shared plans. They run one after another, so each may use all of it."""

    def __init__(self, device: Device, on_release: Callable[[], None]) -> None:
        self._device, self._on_release = device, on_release
        self._blocks: dict[str, list[Block]] = defaultdict(list)
        self._runs = self._recent_need = 0

    def blocks(self, kind: str, sizes: Sequence[Size]) -> list[Block]:
        """A block of at least each size. Those of a kind are all buffers, or textures of one width."""
        known, found = self._blocks[kind], {}
        for rank, n in enumerate(sorted(range(len(sizes)), key=lambda n: _extent(sizes[n]), reverse=True)):
            if rank == len(known):
                known.append(Block(self._device, sizes[n]))
            elif _extent(known[rank].size) < _extent(sizes[n]):
                self._on_release()
                known[rank] = Block(self._device, sizes[n])
            found[n] = known[rank]
        return [found[n] for n in range(len(sizes))]

    def note_run(self, nbytes: int) -> None:
        """Lets go of what only a plan of long ago has needed."""
        self._runs += 1
        self._recent_need = max(self._recent_need, nbytes)
        if self._runs % RECENT_RUNS == 0:
            self.release(above=max(IDLE_BYTES, 2 * self._recent_need))
            self._recent_need = 0

    def release(self, above: int = 0) -> None:
        if sum(block.nbytes for blocks in self._blocks.values() for block in blocks) > above:
            self._blocks.clear()
            self._on_release()


def _extent(size: Size) -> int:
    return size if isinstance(size, int) else size[1]


class DeviceMemory(Memory):
    __slots__ = ("_allocation", "_returned", "chunks")

    def __init__(self, backend: Backend, pool: Pool, shape: Shape, dtype: DType) -> None:
        super().__init__(shape, dtype)
        self.chunks: list[Block | Part] = []
        self._returned = pool.returned
        self._allocation = TrackedAllocation(backend, self.size * element_bytes(dtype))

    def __del__(self) -> None:
        self._returned.extend(self.chunks)


class TextureMemory(DeviceMemory):
    """What a `Tiled` value lies in. Only kernels can reach it."""

    __slots__ = ()

    def __init__(self, backend: Backend, pool: Pool, shape: Shape, dtype: DType) -> None:
        super().__init__(backend, pool, shape, dtype)
        self.chunks.extend(pool.take(tile.texture_for(dtype)) for tile in pool.target.tiles(self))


class BufferMemory(DeviceMemory):
    __slots__ = ("chunk_bytes",)

    def __init__(
        self, backend: Backend, pool: Pool, shape: Shape, dtype: DType, takes_chunks: bool = True
    ) -> None:
        super().__init__(backend, pool, shape, dtype)
        self.chunk_bytes, sizes = pool.buffers_for(shape, dtype)
        if takes_chunks:
            self.chunks.extend(map(pool.take, sizes))

    def spans(self, start: int, length: int) -> Iterator[Span]:
        """Where a run of elements lies. It must start at a word, and is rounded up to whole ones."""
        width = element_bytes(self.dtype)
        return self._spans(start * width, -(-length * width // WORD) * WORD)

    def _spans(self, offset: int, nbytes: int) -> Iterator[Span]:
        end = offset + nbytes
        while offset < end:
            chunk, within = divmod(offset, self.chunk_bytes)
            length = min(self.chunk_bytes - within, end - offset)
            block = self.chunks[chunk]
            yield Span(block.handle, block.offset + within, length)
            offset += length

    def copies_from(self, source: BufferMemory, start: int = 0) -> Iterator[Copy]:
        """Commands that fill this memory with the source's elements from `start` on."""
        done = 0
        for buffer, offset, size in source.spans(start, self.size):
            for part in self._spans(done, size):
                yield Copy(Span(buffer, offset, part.size), part)
                offset += part.size
            done += size


def expect_storable(dtype: DType) -> None:
    if dtype not in WGSL_TYPES:
        raise DTypeError(
            f"WebGPU has no {dtype}; use float32, as with .float(), or compute it on the device 'cpu': "
            "call .cpu() first, or pw.set_device('cpu'), or use `pytensor-wgpu run --device cpu`"
        )


def _stored_as(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.int32) if dtype in (bool_, int64) else dtype.stored


def to_words(array: np.ndarray, dtype: DType) -> np.ndarray:
    if dtype is int64 and array.size:
        for extreme in (array.min().item(), array.max().item()):
            if not INT_MIN <= extreme <= INT_MAX:
                raise ArgumentError(overflow_message("tensor", str(extreme)))
    elements = np.ascontiguousarray(to_stored(array, dtype), _stored_as(dtype)).reshape(-1)
    if elements.nbytes % WORD:
        elements = np.pad(elements, (0, -elements.nbytes % WORD // elements.itemsize))
    return elements.view(np.uint32)


def from_words(data: bytearray, shape: Shape, dtype: DType) -> np.ndarray:
    words = np.frombuffer(data, _stored_as(dtype), math.prod(shape))
    return from_stored(words.astype(dtype.stored, copy=False), dtype).reshape(shape)
