"""Computes the output of an encoder's frozen part once for each example, and keeps it for later trainers.

A table is found by the content of the inputs and the weights, so it is never stale. Its batches depend on the
examples alone, so a resumed run gets the same bits.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.scheduler import hold_result, reserve_for_job, yield_point
from ..backends.scope import Tenant, current_scope
from ..core import Tensor
from ..core.devices import Device
from ..core.ops.creation import tensor
from ..data import Dataset, Examples
from ..data.dataset import LazyExamples, Nested, hash_of
from ..data.images.pixel_array import PixelArray
from ..errors import ArgumentError
from ..models import BERT, Encoder
from .frozen import FrozenPart, Wiring, input_of
from .padding import trimmed

if TYPE_CHECKING:
    from .session import Session

MAX_KEPT_BYTES = 2**28  # of all tables that wait for a later trainer, and of one from inside an encoder
# Of one batch. On NumPy it is small, since a pause or another visitor must wait for it.
PIXEL_VALUES = {"cpu": 2**19 + 2**17, "webgpu": 2**21 + 2**19}
TOKENS = {"cpu": 512, "webgpu": 4096}
BYTES_PER_PIXEL_VALUE, BYTES_PER_TOKEN = 2**8, 2**16  # of working memory, for the larger encoders
LENGTH_STEP = 8  # texts are trimmed to a multiple of this, so that few shapes occur
HASHED_VALUES = 2**22  # at a time

OnProgress = Callable[[int], Awaitable[bool]]  # gets the count of examples done, and says whether to go on
Batch = tuple[np.ndarray, int | None]  # rows, and for texts the length that they are trimmed to


@dataclass(eq=False)
class Table:
    """The outputs for one split, of which `batches` are still to be computed."""

    batches: list[Batch]
    values: np.ndarray | None = None

    @property
    def nbytes(self) -> int:
        return 0 if self.values is None else self.values.nbytes

    @property
    def left(self) -> int:
        return sum(len(rows) for rows, _ in self.batches)


@dataclass
class _Shelf:
    """The tables of one tenant, the latest used last."""

    tables: dict[Hashable, Table] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def keep(self, key: Hashable, table: Table) -> None:
        room = min(MAX_KEPT_BYTES, current_scope().memory_budget() // 8)
        with self.lock:
            self.tables.pop(key, None)
            self.tables[key] = table
            while sum(each.nbytes for each in self.tables.values()) > room:
                del self.tables[next(iter(self.tables))]


_OF_PROCESS = _Shelf()
_OF_TENANTS: WeakKeyDictionary[Tenant, _Shelf] = WeakKeyDictionary()


def _shelf() -> _Shelf:
    tenant = current_scope().tenant
    return _OF_PROCESS if tenant is None else _OF_TENANTS.setdefault(tenant, _Shelf())


def can_cache(data: Dataset) -> bool:
    """Whether each example is one array, which is the same whenever it is read."""
    return all(
        isinstance(split, Examples)
        and not isinstance(split, LazyExamples)
        and not isinstance(split.inputs, Nested)
        for split in (data.train, data.validation)
    )


class TooLarge(Exception):
    """The outputs of a block in the middle would take more memory than they are worth."""


class FeatureCache:
    """Makes the tables of one session. Its coroutines may run beside the training loop."""

    def __init__(self, session: Session, encoder: Encoder) -> None:
        self._session, self.encoder = session, encoder
        self._inputs: dict[Examples, tuple[Any, str]] = {}  # what the encoder gets, and its hash
        self._hashed: tuple[list[Hashable], str] = [], ""  # the parameters' versions, and their hash
        self._latest: dict[tuple[Examples, int | None], tuple[Hashable, Table]] = {}

    async def takes_input_itself(self, split: Examples) -> bool:
        """Whether the model passes its input on to the encoder as it is."""

        def probe(model: Any) -> bool:
            inputs = tensor(split.take(np.arange(min(2, len(split))))[0])
            return input_of(self.encoder, model, inputs) is inputs

        return await self._look(probe)

    async def outputs(self, part: FrozenPart, split: Examples, on_progress: OnProgress) -> np.ndarray | None:
        """A row for each example. None if `on_progress` stopped the work, which a later call takes up."""
        session, (inputs, digest) = self._session, await self._encoder_inputs(split)
        assert session.scope.backend is not None
        versions, device = part.versions, Device(session.scope.backend)
        size = await session.call(_batch_size, self.encoder, inputs, session.is_on_host)
        key = (
            digest,
            await self._hash_of(part),
            part.blocks,
            size,
            str(device),
            device.adapter,
            device.kernels,
        )
        known_key, table = self._latest.get((split, part.blocks), (None, None))
        if table is None or known_key != key:
            table = await session.call(
                lambda: _shelf().tables.get(key) or Table(_batches(self.encoder, inputs, size))
            )
            self._latest[split, part.blocks] = key, table
        while table.batches:
            if not await on_progress(len(split) - table.left):
                return None
            for batch in table.batches[:1]:  # another coroutine may have finished it meanwhile
                found = await self._look(lambda _, batch=batch: part.run(_uploaded(inputs, *batch)))
                await session.call(_fill, self.encoder, table, batch, found, inputs)
        if part.versions == versions:
            await session.call(lambda: _shelf().keep(key, table))
        else:  # the encoder has learned meanwhile
            self._latest.pop((split, part.blocks), None)
        return table.values

    async def _look(self, function: Callable[..., Any]) -> Any:
        return await self._session.fetch(self._session.look, function)

    async def _encoder_inputs(self, split: Examples) -> tuple[Any, str]:
        if split not in self._inputs:
            inputs = split.inputs
            if not await self.takes_input_itself(split):
                inputs = np.concatenate([await self._passed_on(inputs[rows]) for rows in _chunks(inputs)])
            self._inputs[split] = inputs, await self._session.call(_hash_of_rows, inputs)
        return self._inputs[split]

    async def _passed_on(self, inputs: np.ndarray) -> np.ndarray:
        found = await self._look(lambda model: input_of(self.encoder, model, tensor(inputs)))
        if found is None:
            raise ArgumentError("the model never calls its encoder, so there are no features")
        return found

    async def _hash_of(self, part: FrozenPart) -> Hashable:
        """Of all that decides the part's output. Buffers are read each time: each look writes them back."""
        session = self._session
        if self._hashed[0] != (versions := part.versions):
            arrays = await session.fetch(session.read_in_place, part.parameters)
            self._hashed = versions, await session.call(hash_of, *arrays)
        buffers = await session.fetch(session.read_in_place, list(self.encoder.buffers()))
        return self._hashed[1], hash_of(*buffers), *map(_arguments_of, self.encoder.modules())


def _arguments_of(module: Any) -> tuple[type, str]:
    plain = {name: x for name, x in vars(module).items() if isinstance(x, int | float | str | tuple)}
    return type(module), repr({name: x for name, x in plain.items() if name[0] != "_" and name != "training"})


def _chunks(inputs: Any) -> list[np.ndarray]:
    size = max(HASHED_VALUES // math.prod(inputs.shape[1:]), 1)
    return np.split(np.arange(len(inputs)), range(size, len(inputs), size))


def _hash_of_rows(inputs: Any) -> str:
    digests = []
    for rows in _chunks(inputs):
        yield_point()
        if isinstance(inputs, PixelArray):  # whose bytes are a quarter of its floats
            digests.append(hash_of(inputs.offset, inputs.scale, *(inputs.images[row] for row in rows)))
        else:
            digests.append(hash_of(inputs[rows]))
    return hash_of(np.array(digests))


def _batch_size(encoder: Encoder, inputs: Any, is_on_host: bool) -> int:
    """In tokens or in images."""
    device, room = "cpu" if is_on_host else "webgpu", current_scope().memory_budget() // 2
    if isinstance(encoder, BERT):
        return min(TOKENS[device], room // BYTES_PER_TOKEN)
    return max(min(PIXEL_VALUES[device], room // BYTES_PER_PIXEL_VALUE) // math.prod(inputs.shape[1:]), 1)


def _batches(encoder: Encoder, inputs: Any, size: int) -> list[Batch]:
    """Texts of like length go together, without the padding that all of them have."""
    if not isinstance(encoder, BERT):
        return [(rows, None) for rows in np.split(np.arange(len(inputs)), range(size, len(inputs), size))]
    lengths = encoder.used_widths(inputs[:], LENGTH_STEP)
    batches: list[Batch] = []
    for length in np.unique(lengths).tolist():
        rows, count = np.flatnonzero(lengths == length), max(size // length, 1)
        batches += [(some, length) for some in np.split(rows, range(count, len(rows), count))]
    return batches


def _uploaded(inputs: Any, rows: np.ndarray, length: int | None) -> Tensor:
    return tensor(inputs[rows][:, :length])


def _fill(encoder: Encoder, table: Table, batch: Batch, found: np.ndarray, inputs: Any) -> None:
    if all(each is not batch for each in table.batches):  # another coroutine was faster
        return
    if table.values is None:
        shape = [len(inputs), *found.shape[1:]]
        if isinstance(encoder, BERT) and found.ndim == 3:
            shape[1] = inputs.shape[1] - encoder.other_inputs
        nbytes = 4 * math.prod(shape)
        if found.ndim > 2 and nbytes > min(MAX_KEPT_BYTES, current_scope().memory_budget() // 8):
            raise TooLarge
        reserve_for_job("features", nbytes, "the encoder's features")
        table.values = np.zeros(shape, np.float32)
        hold_result(table.values, "the encoder's features")
    table.values[batch[0], : found.shape[1]] = found
    table.batches = [each for each in table.batches if each is not batch]
    table.values.flags.writeable = bool(table.batches)


def on_features(split: Examples, values: np.ndarray, wiring: Wiring, part: FrozenPart) -> Examples:
    """The split as `OnFeatures` takes it. A text's later blocks need its ids, to know the padding."""
    of_text = part.encoder if isinstance(part.encoder, BERT) and part.blocks is not None else None
    if wiring.is_sole_reader and not of_text:
        return Examples(values, split.targets)

    def read(rows: np.ndarray, position: int) -> tuple[Nested, np.ndarray]:
        inputs, targets = split.take(rows)
        if of_text and wiring.is_sole_reader:
            inputs = trimmed(of_text, inputs)
            return Nested((values[rows, : inputs.shape[1] - of_text.other_inputs], inputs)), targets
        return Nested((values[rows], inputs)), targets

    return LazyExamples(np.arange(len(split)), split.targets, read=read)
