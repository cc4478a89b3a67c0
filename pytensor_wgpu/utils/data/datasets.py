"""Data sets, and the ways to join and split them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.generator import Generator
from ...errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from .samplers import as_indices, shuffled

__all__ = [
    "Dataset", "IterableDataset", "TensorDataset", "StackDataset", "ConcatDataset", "ChainDataset", "Subset",
    "random_split",
]  # fmt: skip

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """A subclass defines `__len__` and `__getitem__`. Any other object with those two serves as well.

    If it also has `__getitems__(indices)`, a loader asks that for all the examples of a batch.
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of examples. A subclass defines `__iter__`."""

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ChainDataset([self, other])


def examples_at(dataset: Any, indices: Sequence[Any]) -> Any:
    if getattr(type(dataset), "__getitems__", None):  # not one that a wrapper's `__getattr__` passes on
        return dataset.__getitems__(indices)
    return [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Example `n` is row `n` of each of the `tensors`."""

    def __init__(self, *tensors: Tensor) -> None:
        expect_tensors("TensorDataset", *tensors)
        if len({each.shape[:1] for each in tensors}) != 1 or not tensors[0].ndim:
            shapes = [each.shape for each in tensors]
            raise ShapeError(f"TensorDataset: expected tensors with as many rows each, got {shapes}")
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(each[index] for each in self.tensors)


class StackDataset(Dataset[Any]):
    """Data sets of one length, side by side. An example is a tuple for `args`, or a dict for `kwargs`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ArgumentError("StackDataset: give the data sets either all by position or all by name")
        if len(lengths := {len(each) for each in args or kwargs.values()}) > 1:
            raise ShapeError(f"StackDataset: the data sets differ in length: {sorted(lengths)}")
        self.datasets: Any = args or kwargs
        (self._length,) = lengths

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: each[index] for name, each in self.datasets.items()}
        return tuple(each[index] for each in self.datasets)

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        is_named = isinstance(self.datasets, dict)
        parts = self.datasets.values() if is_named else self.datasets
        rows = zip(*(examples_at(each, indices) for each in parts), strict=True)
        return [dict(zip(self.datasets, row, strict=True)) if is_named else row for row in rows]


class ConcatDataset(Dataset[T_co]):
    """The examples of `datasets`, end to end. `first + second` makes one too."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ArgumentError("ConcatDataset: expected at least one data set")
        if any(isinstance(each, IterableDataset) for each in self.datasets):
            raise DTypeError("ConcatDataset: an IterableDataset has no indices; use ChainDataset")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(accumulate(map(len, sequence)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> T_co:
        if not -len(self) <= index < len(self):
            raise OutOfRangeError(f"ConcatDataset: index {index} is out of range for {len(self)} examples")
        index = int(index) % len(self)
        part = bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]


class ChainDataset(IterableDataset[Any]):
    """The streams of `datasets`, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for each in self.datasets:
            if not isinstance(each, IterableDataset):
                raise DTypeError(f"ChainDataset: a {type(each).__name__} is no IterableDataset")
            yield each

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[T_co]):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, as_indices(indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> list[T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass may change its examples
            return [self[index] for index in indices]
        return examples_at(self.dataset, [self.indices[index] for index in indices])


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Parts of `dataset` with no example in common. `lengths` are counts, or shares that add up to 1."""
    size, counts = len(dataset), list(lengths)
    if math.isclose(sum(counts), 1):
        counts = [math.floor(size * share) for share in counts]
        counts = [count + (n < size - sum(counts)) for n, count in enumerate(counts)]
    if sum(counts) != size or any(count < 0 or count != int(count) for count in counts):
        raise ArgumentError(f"random_split: {list(lengths)} must add up to the {size} examples, or to 1")
    order, ends = shuffled(size, generator), list(accumulate(map(int, counts)))
    return [Subset(dataset, order[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
