"""The launches that have several tilings."""

from __future__ import annotations

import hashlib
from functools import cached_property, lru_cache

from ..lowering.launches import Launch, launch
from ..target import Target, Tiled, aligned, element_bytes

MIN_WORK = 2**22  # multiply-adds; with fewer, a GPU spends its time on starting the dispatch


@lru_cache(maxsize=2048)
def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Product:
    """One launch with its default tiling. Those with the same `key` share a choice.

    The key covers the shader's text, so a choice is never used for a kernel that it was not checked with.
    """

    def __init__(self, default: Launch, target: Target) -> None:
        assert default.draft
        self.default, self._draft, self._target = default, default.draft, target
        call = self._draft.call
        self.tilings = call.kernel.tilings(call, target)
        strides = [operand.layout.strides for _, operand in call.strided()]
        self.key = digest(repr((digest(default.shader.source), call.shape, strides, self.tilings)))

    @classmethod
    def of(cls, default: Launch, target: Target) -> Product | None:
        if default.draft is None or default.work < MIN_WORK:
            return None
        return None if any(isinstance(value, Tiled) for value, _ in default.chunks) else cls(default, target)

    def launch(self, number: int) -> Launch:
        """With the tiling of that number. The default is 0."""
        if not number:
            return self.default
        call = self._draft.call
        setup = call.kernel.setup(call, self._target._replace(tiling=self.tilings[number]))
        return launch(self._draft._replace(setup=setup), (), self._target)

    @cached_property
    def buffer_sizes(self) -> list[int]:
        """In bytes, for each binding."""
        sizes = self._target.chunk_sizes
        return [aligned(sizes(value)[n] * element_bytes(value.dtype)) for value, n in self.default.chunks]

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Matrices, rows, columns and terms."""
        call = self._draft.call
        rows, columns, terms = map(call.length, ("row", "column", "term"))
        return self.default.flops // (2 * rows * columns * terms), rows, columns, terms
