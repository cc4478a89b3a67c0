"""Examples that are Python objects: arrays, and the data sets and loaders of `pw.utils.data`."""

# ruff: noqa: NPY002 - a data set may draw from NumPy's global generator

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.scope import Scope, current_scope
from ..core import Tensor
from ..core.devices import inside
from ..core.generator import stream
from ..core.host_examples import HostExamples
from ..core.modes import no_grad
from ..errors import ArgumentError, DTypeError, ShapeError
from ..utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)
from ..utils.data.datasets import examples_at
from ..utils.data.workers import global_generators
from .array_files import Labelled
from .arrays import (
    ArraysPreprocessor,
    as_inputs,
    as_pair,
    encode_array_targets,
    fit_arrays,
    from_arrays,
    hash_of_pairs,
    split_arrays,
)
from .dataset import IGNORE, Dataset, Examples, LazyExamples, Nested, hash_of
from .options import Options, listing
from .preprocessor import Encoded, Preprocessor
from .request import Request

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_CHUNK = 64  # examples that are read at once, if no loader says otherwise
_OWN_LOOP = "write a training loop of your own"
_UNSEEDED = (
    "The data set gives other examples each time, even with the generators of this library, NumPy and Python "
    "seeded. So the seed does not decide the run, and resuming is not bit for bit."
)


def _is_pair(data: Any) -> bool:
    return isinstance(data, tuple | list) and len(data) == 2


def _is_map_style(data: Any) -> bool:
    is_plain = isinstance(data, str | bytes | tuple | Mapping | Tensor) or hasattr(data, "__array__")
    return isinstance(data, DataLoader) or (hasattr(data, "__getitem__") and not is_plain)


def _as_tuples(batch: Any) -> Any:
    """Collating gives a list for an example's tuple. A list of numbers or texts is one column."""
    if isinstance(batch, Mapping):
        return {key: _as_tuples(each) for key, each in batch.items()}
    is_column = isinstance(batch, list) and all(map(np.isscalar, batch))
    if isinstance(batch, tuple) and batch and all(isinstance(each, str | bytes) for each in batch):
        return list(batch)
    return tuple(map(_as_tuples, batch)) if isinstance(batch, tuple | list) and not is_column else batch


def _without_targets(batch: Any) -> tuple[Any, Any]:
    """The inputs and the targets, which come last, or under one of the usual keys."""
    if isinstance(batch, Mapping) and (key := next((each for each in _TARGET_KEYS if each in batch), None)):
        return {name: each for name, each in batch.items() if name != key}, batch[key]
    if isinstance(batch, tuple) and len(batch) > 1:
        return batch[0] if len(batch) == 2 else batch[:-1], batch[-1]
    raise ArgumentError(
        f"an example needs a target: give (input, ..., target), or a dict with one of {listing(_TARGET_KEYS)}"
    )


def _arrays_in(dataset: Any) -> tuple[np.ndarray, ...] | None:
    """Those behind a `TensorDataset`, or a `Subset` of one. A subclass may change its examples."""
    if type(dataset) is Subset and (arrays := _arrays_in(dataset.dataset)):
        return tuple(each[list(dataset.indices)] for each in arrays)
    if type(dataset) is TensorDataset:
        return tuple(each.detach().numpy() for each in dataset.tensors)
    return None


class Batching(NamedTuple):
    """What a loader asks for, in the terms of a run, whose order must follow from its seed and position."""

    dataset: Any  # the examples of one pass
    batch_size: int
    is_shuffled: bool
    drop_last: bool


def batching_of(loader: DataLoader[Any]) -> Batching:
    dataset, batches = loader.dataset, loader.batch_sampler
    if isinstance(dataset, IterableDataset):
        raise DTypeError(f"a run takes examples by index, and an IterableDataset has none; {_OWN_LOOP}")
    if type(batches) is not BatchSampler:
        cause = "batch_size=None" if batches is None else f"the batch_sampler, a {type(batches).__name__}"
        raise ArgumentError(
            f"a run makes batches of one size itself, so it cannot follow {cause}; {_OWN_LOOP}"
        )
    sampler, kind = batches.sampler, type(batches.sampler)
    if kind is SubsetRandomSampler:
        dataset, is_shuffled = Subset(dataset, sampler.indices), True
    elif isinstance(sampler, list | tuple | range | np.ndarray | Tensor):
        dataset, is_shuffled = Subset(dataset, sampler), False
    elif kind is DistributedSampler and len(sampler) == len(dataset):
        is_shuffled = sampler.shuffle
    elif kind is SequentialSampler or (
        kind is RandomSampler and not sampler.replacement and len(sampler) == len(sampler.data_source)
    ):
        is_shuffled = kind is RandomSampler
        dataset = dataset if len(sampler) == len(dataset) else Subset(dataset, range(len(sampler)))
    else:
        raise ArgumentError(
            f"a run takes each example once an epoch, so it cannot follow this {kind.__name__}. Pass "
            f"Subset(dataset, list(sampler)) with validation=, or {_OWN_LOOP}"
        )
    return Batching(dataset, batches.batch_size, is_shuffled, batches.drop_last)


class _Reader:
    """Reads a map-style data set in batches. What it draws follows from the seed and the batch's place."""

    def __init__(self, source: Any, seed: int) -> None:
        loader = source if isinstance(source, DataLoader) else DataLoader(source, _CHUNK)
        self.dataset, self._batch_size, *_ = batching_of(loader)
        self._collate, self._on_host = loader.collate_fn, HostExamples()
        self.rows, self._seed, outer = np.arange(len(self.dataset)), seed, current_scope()
        self._scope = Scope(outer.backend, outer.budget, outer.tenant)
        self.is_ragged = loader.collate_fn is not default_collate  # it may pad each batch on its own
        if not len(self.rows):
            raise ArgumentError("the data set has no examples")

    @contextmanager
    def _seeded(self, *place: int) -> Iterator[None]:
        seed = int(np.random.SeedSequence([self._seed, *place]).generate_state(1)[0])
        with global_generators, inside(self._scope), no_grad():
            of_numpy, of_python = np.random.get_state(), random.getstate()
            self._scope.generator = stream(seed, 0)
            np.random.seed(seed)
            random.seed(seed)
            try:
                yield
            finally:
                np.random.set_state(of_numpy)
                random.setstate(of_python)

    def batch(self, rows: np.ndarray, position: int = 0) -> Any:
        with self._seeded(position, int(rows[0])), self._on_host.building():
            return _as_tuples(self._collate(examples_at(self.dataset, rows.tolist())))

    def pair(self, rows: np.ndarray, position: int = 0) -> Labelled:
        pair = as_pair(*_without_targets(self.batch(rows, position)), is_nested=True)
        if len(pair.inputs) != len(rows):
            raise ShapeError(f"{len(rows)} examples made a batch of {len(pair.inputs)}; put the batch first")
        return pair

    def scan(self, rows: np.ndarray) -> tuple[np.ndarray, str]:
        """One pass, for the targets and the hash. Labels of different lengths are padded with `IGNORE`."""
        size, targets, hashes = self._batch_size, [], []
        for start in range(0, len(rows), size):
            pair = self.pair(rows[start : start + size])
            targets.append(np.asarray(pair.targets))
            hashes.append(hash_of_pairs([pair]))
        if len({each.shape[1:] for each in targets}) > 1:
            if any(each.ndim != 2 or each.dtype.kind != "i" for each in targets):
                raise ShapeError("the targets differ in shape between batches; pad them all to one length")
            longest = max(each.shape[1] for each in targets)
            targets = [
                np.pad(x, ((0, 0), (0, longest - x.shape[1])), constant_values=IGNORE) for x in targets
            ]
        return np.concatenate(targets), hash_of(np.array(hashes, "S"))


class _Source:
    """Arrays or a data set. `pair` has all the targets; with a `reader`, only the first inputs."""

    def __init__(self, data: Any, seed: int) -> None:
        if not (_is_pair(data) or _is_map_style(data)):
            raise DTypeError(
                "expected a path, arrays (inputs, targets), a data set with __len__ and __getitem__, or a "
                f"pw.utils.data.DataLoader, not a {type(data).__name__}"
            )
        self.reader, self.is_repeatable = None if _is_pair(data) else _Reader(data, seed), True
        if (reader := self.reader) is None:
            self.pair = as_pair(*data)
        elif not reader.is_ragged and (arrays := _arrays_in(reader.dataset)):
            self.reader, self.pair = None, as_pair(*_without_targets(arrays), is_nested=True)
        else:
            targets, digest = reader.scan(reader.rows)
            self.pair = Labelled(reader.pair(reader.rows[:1]).inputs, targets)
            self.is_repeatable = len({reader.scan(reader.rows[:_CHUNK])[1] for _ in range(2)}) == 1
            self.hash = digest if self.is_repeatable else hash_of(np.array(targets.shape[:1]))
            return
        self.hash = hash_of_pairs([self.pair])

    def examples(self, fitted: ArraysPreprocessor, rows: Any = slice(None)) -> Examples:
        if (reader := self.reader) is None:
            return Examples(*fitted.labelled(self.pair).take(rows))
        targets = encode_array_targets(fitted.targets, self.pair)[rows]

        def read(some: np.ndarray, position: int) -> tuple[Any, np.ndarray]:
            batch = fitted.labelled(reader.pair(some, position))
            return batch.inputs, batch.targets.reshape(len(some), -1) if targets.ndim == 2 else batch.targets

        return LazyExamples(reader.rows[rows], targets, read=read)


def dataset_of(data: Any, validation: Any, seed: int) -> Dataset:
    """A data set or a loader keeps its order. Without `validation`, a fifth of `data` is held out."""
    if _is_pair(data) and all(_is_map_style(x) and not isinstance(x, list | range) for x in data):
        raise DTypeError("these are two data sets; pass the first as data, and the second as validation=")
    if _is_pair(data) and (validation is None or _is_pair(validation)):
        return from_arrays(*data, validation=validation, seed=seed)
    own, held = _Source(data, seed), None if validation is None else _Source(validation, seed)
    sources, request = [own, held] if held else [own], Request("arrays", Options(), seed)
    task, train, rest = split_arrays(request, own.pair, held.pair if held else None)
    fitted = fit_arrays([each.pair for each in sources], train, task, scale=False)
    fitted = replace(fitted, is_ragged=any(each.reader and each.reader.is_ragged for each in sources))
    training = own.examples(fitted, np.sort(train))
    held_out = held.examples(fitted) if held else own.examples(fitted, rest)
    digest = hash_of(np.array([each.hash for each in sources], "S"))
    warnings = [_UNSEEDED] * (not all(each.is_repeatable for each in sources))
    details = {"drop_last": isinstance(data, DataLoader) and batching_of(data).drop_last}
    name = type(getattr(data, "dataset", data)).__name__
    dataset = Dataset(name, task, training, held_out, fitted, digest, warnings, details)
    dataset.origin["seed"] = seed
    return dataset


def _of_arrays(fitted: Preprocessor, options: Mapping[str, Any]) -> ArraysPreprocessor:
    if not isinstance(fitted, ArraysPreprocessor):
        raise DTypeError(f"this run was trained on {fitted.kind} from files, so it takes a path or uploads")
    if options:
        raise ArgumentError(f"the option {listing(options)} is for files, so leave it out")
    return fitted


def examples_of(fitted: Preprocessor, data: Any, options: Mapping[str, Any]) -> Examples:
    """As `Preprocessor.examples`, for arrays `(inputs, targets)`, a data set or a loader."""
    fitted = _of_arrays(fitted, options)
    if _is_pair(data):
        return fitted.labelled(as_pair(data[0], data[1], is_nested=bool(fitted.parts)))
    return _Source(data, 0).examples(fitted)


def inputs_of(fitted: Preprocessor, data: Any, options: Mapping[str, Any]) -> Encoded:
    """As `Preprocessor.read`, for inputs alone, or for a data set or a loader, with or without targets."""
    fitted = _of_arrays(fitted, options)
    if _is_map_style(data) and not isinstance(data, list):
        reader = _Reader(data, 0)
        data = reader.batch(reader.rows)
        data = data[0] if isinstance(data, tuple) and len(data) == 1 else data
        if isinstance(data, tuple | Mapping) and Nested(data).named.keys() != fitted.parts.keys():
            data = _without_targets(data)[0]
    inputs = fitted.batch(as_inputs(data, is_nested=bool(fitted.parts)))
    return Encoded(inputs, {"row": list(range(1, len(inputs) + 1))})
