"""`DataLoader`, which reads a data set in batches."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import cycle
from typing import Any, Generic, TypeVar

import numpy as np

from ...core import Tensor
from ...core.generator import Generator
from ...core.host_examples import HostExamples, host_random
from ...core.ops.checks import as_int
from ...core.ops.creation import tensor
from ...errors import ArgumentError, DTypeError
from .collation import default_collate, default_convert
from .datasets import IterableDataset, Subset, TensorDataset, examples_at
from .samplers import BatchSampler, RandomSampler, SequentialSampler, as_indices, batched, count_batches
from .uploading import uploaded
from .workers import Worker, WorkerInfo, replica

__all__ = ["DataLoader"]

T_co = TypeVar("T_co", covariant=True)
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")
_END = object()


class DataLoader(Generic[T_co]):
    """Yields a data set in batches. Examples are built on NumPy, and each batch moves to the default device.

    Args:
        dataset: an object with `__getitem__` and `__len__`, or an `IterableDataset`.
        batch_size: examples in a batch. With None, they come singly.
        shuffle: gives each pass a new order, which follows from `generator`, or else from the seed.
        sampler: yields the indices, in place of `shuffle`.
        batch_sampler: yields a list of indices for each batch.
        num_workers: no process is started. The workers take turns in this one, each with its own random
            streams and its own `get_worker_info()`.
        collate_fn: makes a batch of a list of examples. By default, `default_collate`.
        drop_last: leaves out a last batch that is short.
        worker_init_fn: is called with each worker's id, before its first batch.
        persistent_workers: keeps the workers from one pass to the next.
        pin_memory, pin_memory_device, timeout, multiprocessing_context, prefetch_factor, in_order: these
            tune PyTorch's processes, and change nothing.
    """

    __initialized = False  # subclasses written for PyTorch reset this, to change a sampler

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        has_order = sampler is not None or batch_sampler is not None
        if not (
            is_stream or (hasattr(dataset, "__getitem__") and (has_order or hasattr(dataset, "__len__")))
        ):
            raise DTypeError(
                f"DataLoader: a {type(dataset).__name__} has no __len__ and __getitem__, and is no "
                "IterableDataset"
            )
        self.num_workers = as_int("DataLoader", "num_workers", num_workers, minimum=0)
        if batch_size is not None:
            batch_size = as_int("DataLoader", "batch_size", batch_size, minimum=1)
        if prefetch_factor is not None:
            as_int("DataLoader", "prefetch_factor", prefetch_factor, minimum=0)
        for is_wrong, message in [
            (timeout < 0, "timeout must not be negative"),
            (not num_workers and prefetch_factor is not None, "prefetch_factor needs num_workers above 0"),
            (not num_workers and persistent_workers, "persistent_workers needs num_workers above 0"),
            (is_stream and (shuffle or has_order), "an IterableDataset takes no shuffle and no sampler"),
            (sampler is not None and shuffle, "give either a sampler or shuffle, not both"),
            (
                batch_sampler is not None
                and (batch_size != 1 or shuffle or sampler is not None or drop_last),
                "a batch_sampler takes the place of batch_size, shuffle, sampler and drop_last",
            ),
            (batch_size is None and drop_last, "drop_last needs a batch_size"),
        ]:
            if is_wrong:
                raise ArgumentError(f"DataLoader: {message}")

        if sampler is None and not is_stream:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None and sampler is not None:
            batch_sampler = BatchSampler(sampler, batch_size, bool(drop_last))
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.collate_fn = collate_fn or (default_collate if self._makes_batches else default_convert)
        self.generator, self.worker_init_fn = generator, worker_init_fn
        self.pin_memory, self.pin_memory_device, self.timeout = pin_memory, pin_memory_device, timeout
        self.prefetch_factor = 2 if num_workers and prefetch_factor is None else prefetch_factor
        self.multiprocessing_context, self.in_order = multiprocessing_context, in_order
        self.persistent_workers, self._workers = persistent_workers, list[Worker]()
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ArgumentError(f"DataLoader: {name} cannot change afterwards; make a new loader")
        super().__setattr__(name, value)

    @property
    def _makes_batches(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        return LoaderIterator(self)


class LoaderIterator:
    """One pass over a loader."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader, self._on_host = loader, HostExamples()
        readers: list[Reader] = [(each.info.dataset, each.turn) for each in self._workers()]
        readers = readers or [(loader.dataset, nullcontext)]
        if isinstance(loader.dataset, IterableDataset):
            self._batches = self._streamed(readers)
        else:
            with self._on_host.building():
                self._batches = self._indexed(readers, iter(as_indices(loader._index_sampler)))

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> LoaderIterator:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def _workers(self) -> list[Worker]:
        loader, workers = self._loader, []
        if loader._workers or not loader.num_workers:
            return loader._workers
        # Shuffling moves the stream on by itself, and so gives the same order with any number of workers.
        shuffles = type(loader.sampler) is RandomSampler and loader.sampler.generator is loader.generator
        seed = host_random(loader.generator, advance=not shuffles).getrandbits(62)
        may_change = loader.worker_init_fn or isinstance(loader.dataset, IterableDataset)
        for number in range(loader.num_workers):
            dataset = replica(loader.dataset) if may_change else loader.dataset
            workers.append(Worker(WorkerInfo(number, loader.num_workers, seed + number, dataset)))
            if loader.worker_init_fn:
                with workers[-1].turn(), self._on_host.building():
                    loader.worker_init_fn(number)
        if loader.persistent_workers:
            loader._workers = workers
        return workers

    def _indexed(self, readers: list[Reader], order: Iterator[Any]) -> Iterator[Any]:
        loader = self._loader
        for dataset, turn in cycle(readers):
            with self._on_host.building():
                indices: Any = next(order, _END)
                if indices is _END:
                    return
                if loader._makes_batches:
                    indices = as_indices(indices)
            is_plain = loader._makes_batches and loader.collate_fn is default_collate
            if is_plain and (rows := _gathered(dataset, indices)):
                yield rows
                continue
            with turn(), self._on_host.building():
                examples = examples_at(dataset, indices) if loader._makes_batches else dataset[indices]
                batch = loader.collate_fn(examples)
            yield uploaded(batch)

    def _streamed(self, readers: list[Reader]) -> Iterator[Any]:
        """Each worker reads the whole stream, unless the data set gives it a part, as in PyTorch."""
        waiting = deque((self._stream_of(dataset), turn) for dataset, turn in readers)
        while waiting:
            stream, turn = waiting.popleft()
            with turn(), self._on_host.building():
                batch = next(stream, _END)
            if batch is not _END:
                waiting.append((stream, turn))
                yield uploaded(batch)

    def _stream_of(self, dataset: Any) -> Iterator[Any]:
        size, drop_last = self._loader.batch_size, self._loader.drop_last
        yield from map(
            self._loader.collate_fn, dataset if size is None else batched(dataset, size, drop_last)
        )


Reader = tuple[Any, Callable[[], AbstractContextManager[None]]]  # a data set, and the context to read it in


def _gathered(dataset: Any, rows: Any) -> list[Tensor] | None:
    """A batch of a `TensorDataset`, by one gather on each tensor's device. A subclass may change its rows."""
    if type(dataset) is Subset:
        return _gathered(dataset.dataset, [dataset.indices[row] for row in rows])
    if type(dataset) is not TensorDataset:
        return None
    index = tensor(np.array(list(rows)), device=dataset.tensors[0].device)
    return [each[index] for each in dataset.tensors]
