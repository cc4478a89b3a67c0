"""Samplers: the order in which a loader takes examples. They draw on NumPy, where nothing is read back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import cycle, islice
from typing import Any, Generic, TypeVar

import numpy as np

from ...core.dispatch import is_tensor
from ...core.generator import Generator
from ...core.ops.checks import as_int
from ...core.ops.creation import tensor
from ...core.ops.random import rand, randint, randperm
from ...errors import ArgumentError, DTypeError, ShapeError

__all__ = [
    "Sampler", "SequentialSampler", "RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler",
    "BatchSampler", "DistributedSampler",
]  # fmt: skip

T_co = TypeVar("T_co", covariant=True)
_BLOCK = 1024  # indices that are drawn at a time, since a sampler may be all but endless


def shuffled(size: int, generator: Generator | None) -> list[int]:
    return randperm(size, generator=generator, device="cpu").tolist()


def as_indices(indices: Any) -> Any:
    """A tensor of indices is read back once, not for each of them."""
    return indices.tolist() if is_tensor(indices) else indices


def _flag(op: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise DTypeError(f"{op}: {name} must be True or False, got {value!r}")
    return bool(value)


class Sampler(Generic[T_co]):
    """A subclass defines `__iter__`, which yields indices, and mostly `__len__`. `data_source` is unused."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__")


class SequentialSampler(Sampler[int]):
    """The examples of `data_source` in their order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))


class RandomSampler(Sampler[int]):
    """`num_samples` examples of `data_source`, by default as many as it has, in a new order for each pass.

    Without `replacement`, none comes again before all have come.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement = data_source, _flag("RandomSampler", "replacement", replacement)
        self._num_samples, self.generator = num_samples, generator
        if num_samples is not None:
            self._num_samples = as_int("RandomSampler", "num_samples", num_samples, minimum=1)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        size, left = len(self.data_source), self.num_samples
        if left and not size:
            raise ArgumentError("RandomSampler: the data set has no examples")
        while left:
            if self.replacement:
                drawn = randint(size, (min(left, _BLOCK),), generator=self.generator, device="cpu").tolist()
            else:
                drawn = shuffled(size, self.generator)[: min(left, size)]
            left -= len(drawn)
            yield from drawn


class SubsetRandomSampler(Sampler[int]):
    """Each of `indices` once, in a new order for each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = as_indices(indices), generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        for place in shuffled(len(self.indices), self.generator):
            yield self.indices[place]


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each as likely as its share of the `weights`, with or without `replacement`."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        op = "WeightedRandomSampler"
        self.num_samples = as_int(op, "num_samples", num_samples, minimum=1)
        self.replacement, self.generator = _flag(op, "replacement", replacement), generator
        self.weights = tensor(np.array(weights, np.float64), device="cpu")
        if self.weights.ndim != 1:
            raise ShapeError(f"{op}: expected one weight for each example, got shape {self.weights.shape}")

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        weights, needed = np.array(self.weights, np.float64), 1 if self.replacement else self.num_samples
        if not np.isfinite(weights).all() or (weights < 0).any() or np.count_nonzero(weights) < needed:
            raise ArgumentError(
                f"WeightedRandomSampler: the weights must be finite and not negative, with {needed} or more "
                "above 0"
            )
        if self.replacement:
            totals = weights.cumsum()
            for start in range(0, self.num_samples, _BLOCK):
                shares = self._uniform(min(self.num_samples - start, _BLOCK))
                yield from totals.searchsorted(shares * totals[-1], "right").tolist()
        else:  # each waits an exponential time with its weight for a rate, and the first to arrive win
            (possible,) = weights.nonzero()
            waits = -np.log1p(-self._uniform(len(possible))) / weights[possible]
            yield from possible[waits.argsort()[: self.num_samples]].tolist()

    def _uniform(self, count: int) -> np.ndarray:
        """With 48 bits, since one float32 cannot tell millions of examples apart."""
        high, low = np.array(rand(2, count, generator=self.generator, device="cpu"), np.float64)
        return high + low * 2.0**-24


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices from `sampler`. With `drop_last`, a shorter last one is left out."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size = as_int("BatchSampler", "batch_size", batch_size, minimum=1)
        self.drop_last = _flag("BatchSampler", "drop_last", drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        return batched(as_indices(self.sampler), self.batch_size, self.drop_last)


def count_batches(examples: int, size: int, drop_last: bool) -> int:
    whole, rest = divmod(examples, size)
    return whole + bool(rest and not drop_last)


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    stream = iter(items)
    while len(batch := list(islice(stream, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


class DistributedSampler(Sampler[T_co]):
    """Part `rank` of `num_replicas` equal parts of `dataset`. By default there is one part.

    With `shuffle`, the order follows from `seed` and from the number given to `set_epoch`. The parts are
    evened out by repeating the first examples, or with `drop_last` by leaving out the last.
    """

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        op = "DistributedSampler"
        self.num_replicas = 1 if num_replicas is None else as_int(op, "num_replicas", num_replicas, minimum=1)
        self.rank = 0 if rank is None else as_int(op, "rank", rank, minimum=0)
        if self.rank >= self.num_replicas:
            raise ArgumentError(f"{op}: rank {rank} must be below num_replicas, {self.num_replicas}")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size, self.epoch = self.num_samples * self.num_replicas, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[Any]:
        size, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        order = shuffled(size, generator) if self.shuffle else range(size)
        return islice(cycle(order), self.rank, self.total_size, self.num_replicas)
