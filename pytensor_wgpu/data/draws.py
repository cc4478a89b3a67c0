"""Random numbers for splits and generated data: the library's generator, as NumPy arrays."""

from __future__ import annotations

import numpy as np

from ..core.generator import stream
from ..core.ops.random import rand, randn, randperm
from ..errors import ArgumentError

# Far from the streams that a training run takes from the same seed.
SPLIT_STREAM, CONTENT_STREAM = 1000, 1001


class Draws:
    """One stream. The same seed gives the same numbers on every machine."""

    def __init__(self, seed: int, number: int = CONTENT_STREAM) -> None:
        self._generator = stream(seed, number)

    def uniform(self, *shape: int) -> np.ndarray:
        return rand(shape, generator=self._generator, device="cpu").numpy().astype(np.float64)

    def normal(self, *shape: int) -> np.ndarray:
        return randn(shape, generator=self._generator, device="cpu").numpy().astype(np.float64)

    def below(self, high: int, *shape: int) -> np.ndarray:
        return (self.uniform(*shape) * high).astype(np.int64)

    def permutation(self, count: int) -> np.ndarray:
        return randperm(count, generator=self._generator, device="cpu").numpy().astype(np.int64)


def split_indices(
    count: int, share: float | None, seed: int, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled training and validation indices. With labels, each class is split in about the same share."""
    if count < 2:
        raise ArgumentError(f"training and validation need at least 2 examples, and there are {count}")
    held = min(max(round(count * (share or 0.2)), 1), count - 1)
    order = Draws(seed, SPLIT_STREAM).permutation(count)
    if labels is None:
        return order[held:], order[:held]
    shuffled = np.unique(labels, return_inverse=True)[1][order]
    sizes, by_class = np.bincount(shuffled), np.argsort(shuffled, kind="stable")
    rank = np.empty(count)
    rank[by_class] = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    # The last of each class is held out last of all, so that training sees every class if it can.
    place = np.where(rank + 1 == sizes[shuffled], 1.0, (rank + 0.5) / sizes[shuffled])
    is_held = np.zeros(count, bool)
    is_held[np.argsort(place, kind="stable")[:held]] = True
    return order[~is_held], order[is_held]
