"""Device memory: tensors' buffers and textures, and the pool that they return to."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from ...ir.dtypes import DType
from ...ir.layout import Shape
from ..base import Backend, Memory
from ..scope import Charge
from .device import Copy, Device, Handle, Span
from .target import ALIGNMENT, TEXEL, WORD, Target, aligned, element_bytes

IDLE_BYTES = 2**28  # the pool lets go of its blocks when it holds more than this, and more than is in use

Size = int | tuple[int, int]  # a buffer's bytes, or a texture's width and height


class Block:
    """A buffer or a texture."""

    __slots__ = ("handle", "nbytes", "resource", "size")

    offset = 0

    def __init__(self, device: Device, size: Size) -> None:
        self.size = size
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


class Part:
    """One value's bytes in a buffer that several share."""

    __slots__ = ("handle", "nbytes", "offset", "resource", "whole")

    def __init__(self, whole: Block, offset: int, nbytes: int) -> None:
        self.whole, self.handle, self.offset, self.nbytes = whole, whole.handle, offset, nbytes
        self.resource = Span(whole.handle, offset, nbytes)


class Pool:
    """Hands out buffers in a few sizes, so that a loop soon stops creating any."""

    def __init__(self, device: Device, target: Target, on_release: Callable[[], None]) -> None:
        self.target = target
        self._device, self._on_release = device, on_release
        self._idle: dict[Size, list[Block]] = defaultdict(list)
        self._idle_bytes = self._busy_bytes = 0
        # Held here too, or the cycle collector would release a block while its tensor hands it back.
        self._busy: set[Block | Part] = set()
        self.returned: deque[Block | Part] = deque()  # finalizers run anywhere, so they touch nothing else
        self.moves = 0  # how often memories have changed their blocks

    def take_buffer(self, nbytes: int) -> Block:
        step = max(ALIGNMENT, 2 ** (nbytes.bit_length() - 4))
        return self.take(min(-(-nbytes // step) * step, self.target.capacity * WORD))

    def take(self, size: Size) -> Block:
        self._take_back()
        if self._idle[size]:
            block = self._idle[size].pop()
            self._idle_bytes -= block.nbytes
        else:
            block = Block(self._device, size)
        self._busy.add(block)
        self._busy_bytes += block.nbytes
        if self._idle_bytes > max(IDLE_BYTES, self._busy_bytes):
            self.release_idle()
        return block

    def _take_back(self) -> None:
        while self.returned:
            block = self.returned.popleft()
            self._busy.remove(block)
            self._busy_bytes -= block.nbytes
            if isinstance(block, Part):  # its buffer goes with its last part
                self._on_release()
            else:
                self._idle[block.size].append(block)
                self._idle_bytes += block.nbytes

    def pack(self, memories: Iterable[DeviceMemory]) -> list[Copy]:
        """Moves memories of one buffer each into a shared one, and returns the commands that fill it.

        None moves twice, so that plans cannot take turns at moving them.
        """
        loose = {each: aligned(each.size * WORD) for each in memories if isinstance(each.chunks[0], Block)}
        if len(loose) < 2:
            return []
        whole, offset, copies = Block(self._device, sum(loose.values())), 0, []
        for memory, nbytes in loose.items():
            old, new = memory.chunks[0], Part(whole, offset, nbytes)
            copies.append(Copy(Span(old.handle, 0, nbytes), new.resource))
            memory.chunks[0] = new
            self._busy ^= {old, new}
            self._busy_bytes += nbytes - old.nbytes
            offset += nbytes
        self.moves += 1
        self._on_release()
        return copies

    def release_idle(self) -> None:
        self._idle.clear()
        self._idle_bytes = 0
        self._on_release()


class DeviceMemory(Memory):
    __slots__ = ("_charge", "_returned", "chunks")

    def __init__(self, backend: Backend, pool: Pool, shape: Shape, dtype: DType) -> None:
        super().__init__(shape, dtype)
        self.chunks: list[Block | Part] = []
        self._returned = pool.returned
        self._charge = Charge(backend, self.size * element_bytes(dtype))

    def __del__(self) -> None:
        self._returned.extend(self.chunks)


class TextureMemory(DeviceMemory):
    """What a `Tiled` value lies in. Only kernels can reach it."""

    __slots__ = ()

    def __init__(self, backend: Backend, pool: Pool, shape: Shape, dtype: DType) -> None:
        super().__init__(backend, pool, shape, dtype)
        self.chunks.extend(pool.take(tile.texels) for tile in pool.target.tiles(self))


class BufferMemory(DeviceMemory):
    __slots__ = ("chunk_bytes",)

    def __init__(self, backend: Backend, pool: Pool, shape: Shape, dtype: DType) -> None:
        super().__init__(backend, pool, shape, dtype)
        width = element_bytes(dtype)
        self.chunk_bytes = pool.target.chunk_length(self) * width
        self.chunks.extend(pool.take_buffer(size * width) for size in pool.target.chunk_sizes(self))

    def spans(self, start: int, count: int) -> Iterator[Span]:
        """Where a run of elements lies. It must start at a word, and is rounded up to whole ones."""
        width = element_bytes(self.dtype)
        return self._spans(start * width, -(-count * width // WORD) * WORD)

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
