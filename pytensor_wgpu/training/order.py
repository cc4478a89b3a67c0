"""Which examples a step sees. That follows from the seed and the position alone, so a run can resume."""

from __future__ import annotations

import numpy as np

from ..core.generator import Generator, stream
from ..core.ops.random import rand, randint
from ..data import Examples, Split, TokenStream
from .streams import BATCHES

BLOCK = 2**14  # about this many indices are drawn at a time


def stride_of(split: Split) -> int:
    """From one example to the first whose input does not overlap it."""
    if isinstance(split, Examples):
        return 1
    return split.context if isinstance(split, TokenStream) else split.window


class RandomOrder:
    """Each example once an epoch, shuffled anew for each. A text has no epochs: any place is as likely."""

    def __init__(self, split: Split, seed: int) -> None:
        self._size, self._seed = len(split), seed
        self._epochs = 0 if isinstance(split, TokenStream) else max(BLOCK // self._size, 1)
        self._block_size = self._epochs * self._size or BLOCK
        self._latest = -1, np.empty(0, np.int32)

    def indices(self, position: int, count: int) -> np.ndarray:
        parts = []
        while count:
            number, offset = divmod(position, self._block_size)
            parts.append(self._block(number)[offset : offset + count])
            position, count = position + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def _block(self, number: int) -> np.ndarray:
        if self._latest[0] != number:
            generator = stream(self._seed, BATCHES + number)
            if self._epochs:
                drawn = rand(self._epochs, self._size, generator=generator, device="cpu").argsort().numpy()
            else:
                drawn = _below(self._size, generator)
            self._latest = number, drawn.reshape(-1)
        return self._latest[1]


def _below(size: int, generator: Generator) -> np.ndarray:
    """A corpus may have more places than an int32 counts."""
    if size < 2**31:
        return randint(size, (BLOCK,), generator=generator, device="cpu").numpy()
    high, low = randint(2**30, (2, BLOCK), generator=generator, device="cpu").numpy().astype(np.int64)
    return (high * 2**30 + low) % size


class SequentialOrder:
    """Rows in their order. In a text or a series, each lane of a batch goes on from where it left off."""

    def __init__(self, split: Split, lanes: int) -> None:
        self._split, self._lanes = split, lanes

    def indices(self, position: int, count: int) -> np.ndarray:
        places, size = position + np.arange(count, dtype=np.int64), len(self._split)
        if not isinstance(self._split, Examples):
            batch, lane = np.divmod(places, self._lanes)
            places = lane * (size // self._lanes) + batch * stride_of(self._split)
        return places % size


Order = RandomOrder | SequentialOrder
