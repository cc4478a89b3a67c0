"""All that lowering knows of a device."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ...ir.dtypes import DType, float32, int32, int64
from ...ir.graph import Value
from ...ir.layout import Shape
from .device import Adapter

WORD = 4  # bytes; it holds several halves or small integers, or one element of any other type, booleans too
ALIGNMENT = 256
TEXEL = 4  # floats
MAX_TEXTURE_SIDE = 2**14  # texels
SMALL_WORK = 2048  # elements


def element_bytes(dtype: DType) -> int:
    return dtype.device_bytes


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def per_texel(dtype: DType) -> int:
    return TEXEL * WORD // element_bytes(dtype)


class Tiled(Value):
    """A matrix in a grid of textures. A texel holds four neighbours of a row, or eight of bfloat16."""

    __slots__ = ()


class Tile(NamedTuple):
    rows: range
    columns: range

    @property
    def texels(self) -> tuple[int, int]:
        """Width and height."""
        return -(-len(self.columns) // TEXEL), len(self.rows)

    def texture_for(self, dtype: DType) -> tuple[int, int, bool]:
        """The arguments of `create_texture`."""
        return -(-len(self.columns) // per_texel(dtype)), len(self.rows), dtype is not float32


class Target(NamedTuple):
    cooperative: bool  # the GPU kernel family, whose threads share workgroup memory
    style: str  # within the family; see STYLES
    capacity: int  # words in the largest buffer that can be bound
    texture_side: int
    storage_buffers: int
    grid_side: int
    has_f16: bool
    has_subgroups: bool
    long_words: bool  # memory is moved 64 bits at a time, for a software adapter pays by the word
    compiles_slowly: bool  # a browser's software adapter, whose compiler is most of a first step
    half_slabs: bool  # a matmul keeps float16 operands as they are in workgroup memory
    tiling: Any = None  # the tuner's choice for one product, in place of its default

    @classmethod
    def of(
        cls, limits: Mapping[str, int], features: Collection[str], kernels: str, api: str = "", name: str = ""
    ) -> Target:
        # A read-back's staging buffer holds a whole chunk and the deferred errors.
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"] - ALIGNMENT, 2**30)
        family, style = kernels.split("/")
        return cls(
            family == "gpu",
            style,
            largest // ALIGNMENT * ALIGNMENT // WORD,
            min(limits["max-texture-dimension-2d"], MAX_TEXTURE_SIDE),
            min(limits["max-storage-buffers-per-shader-stage"], 16),
            min(limits["max-compute-workgroups-per-dimension"], 65535),
            "shader-f16" in features,
            "subgroups" in features,
            "shader-int64" in features and family == "software",
            api == "browser" and family == "software",
            # NVIDIA and Intel cannot multiply halves into a float32 sum, and would convert each at every use.
            "shader-f16" in features and not re.search("nvidia|nvk|intel", name, re.IGNORECASE),
        )

    @property
    def prefers_textures(self) -> bool:
        return self.style == "textures"

    @property
    def is_tunable(self) -> bool:
        """Whether the tuner may choose tiles. "small-tiles" is for a driver that fails with larger ones."""
        return self.cooperative and self.style != "small-tiles"

    def is_small(self, shape: Shape, limit: int = SMALL_WORK) -> bool:
        """Whether this is best done an element at a time, which compiles two to four times as fast."""
        return self.compiles_slowly and math.prod(shape) < limit

    def grid(self, workgroups: int) -> tuple[int, int]:
        rows = -(-workgroups // self.grid_side)
        return -(-workgroups // rows), rows

    def chunk_length(self, value: Value) -> int:
        """A value too large for one buffer lies in several, each holding whole rows if a row fits."""
        per_word = WORD // element_bytes(value.dtype)
        if value.size <= self.capacity * per_word:
            return self.capacity * per_word
        row = 1
        for n in reversed(value.shape):
            if row * n > self.capacity:
                break
            row *= n
        rows, total = self.capacity // row * per_word, value.size // row
        fours = rows // 4 * 4  # which keep `vec4`s aligned in products with each part
        return row * (fours if fours and -(-total // fours) == -(-total // rows) else rows)

    def chunk_sizes(self, value: Value) -> list[int]:
        """In elements, for each buffer or texture."""
        if isinstance(value, Tiled):
            return [len(rows) * len(columns) for rows, columns in self.tiles(value)]
        length = self.chunk_length(value)
        return [min(length, value.size - start) for start in range(0, value.size, length)]

    def tiles(self, matrix: Value) -> list[Tile]:
        sides = zip(matrix.shape, (self.texture_side, self.texture_side * TEXEL), strict=True)
        down, across = ([range(n)[start : start + side] for start in range(0, n, side)] for n, side in sides)
        return [Tile(rows, columns) for rows in down for columns in across]

    def stores_alike(self, a: Value, b: Value) -> bool:
        """Whether one value can take the other's buffers."""
        is_alike = a.dtype is b.dtype or {a.dtype, b.dtype} == {int32, int64}
        return is_alike and a.size == b.size and self.chunk_length(a) == self.chunk_length(b)


# The sets of kernels that an adapter can be given, as "family/style".
STYLES = {
    # These give the same bits, and say only which tiling a product has until the tuner has timed it.
    "gpu": ("large-tiles", "small-tiles", "prefetch"),
    # Loads are what a software adapter is slow at. It can make few from large tiles in registers, make them
    # from textures, or make them from workgroup memory, at one address for all the threads that share a row.
    # `bench --tune` times these as wholes, since they add in different orders.
    "software": ("registers", "textures", "shared-rows"),
}
ALL_KERNELS = tuple(f"{family}/{style}" for family, styles in STYLES.items() for style in styles)


def family_of(kernels: str) -> str:
    return kernels.partition("/")[0]


def default_kernels(adapter: Adapter, family: str) -> str:
    """What was fastest on adapters of this kind, for one that has not been timed."""
    if family == "gpu":
        return "gpu/large-tiles"
    llvm = re.search(r"llvmpipe \(LLVM (\d+)", adapter.name)  # its version stands in for Mesa's
    return "software/shared-rows" if llvm and int(llvm[1]) >= 19 else "software/textures"
