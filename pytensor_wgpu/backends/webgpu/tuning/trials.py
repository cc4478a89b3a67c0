"""Times the tilings of one product, and checks that the fastest gives the default's bits.

A trial is a generator that yields the futures that it needs next, so a run can advance it between its steps,
and waits for no compiler. It has buffers of its own, and none of them outlives the round that made it.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from functools import cache
from statistics import median
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np

from ....errors import DeviceError, Error
from ....ir.dtypes import bool_
from ...base import nothing
from ...scope import Reservation, current_scope
from ..binding import PipelineCache, Prepared
from ..device import Copy, Dispatch, FaultLog, Readback, Span
from ..lowering.launches import Launch, Recipe
from ..lowering.splitting import MAX_WORK
from ..memory import Block
from ..shaders import Shader
from ..target import WORD
from ..tasks import ceil_div
from ..timing import are_timestamps
from ..workers import Future
from .products import Product

T = TypeVar("T")
Steps = Generator[Sequence[Future], None, T]

HEATS = 3  # rounds for all tilings
FINALISTS, FINALS = 2, 7  # each of the best meets the default in this many rounds, and may lose one
MARGIN = 0.95  # a tiling must take less than this share of the default's time
SAMPLE, HOST_SAMPLE = 0.002, 0.03  # seconds. Browsers round a timestamp to 0.1 ms, and a read-back is slow
MAX_REPEATS = 64
FILL_SPEED = 2e10  # bytes a second, of a slow GPU
PATTERN_WORDS = 2**18 + 44  # so that rows of a round length differ

# A sum of hashes of each word and its place, which no order of threads changes.
_FINGERPRINT = Shader(
    "fingerprint",
    """
@group(0) @binding(0) var<storage, read> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> total: atomic<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) thread: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
  var sum = 0u;
  for (var n = thread.x; n < arrayLength(&words); n += 64u * grid.x) {
    var hash = (words[n] ^ (n * 0x9e3779b9u)) * 0x85ebca6bu;
    hash = (hash ^ (hash >> 15u)) * 0xc2b2ae35u;
    sum += hash ^ (hash >> 16u);
  }
  atomicAdd(&total, sum);
}
""",
    ("read-only-storage", "storage"),
    logs_faults=False,
    draws_normals=False,
)
_FINGERPRINT_WORDS = 64 * 1024  # for each workgroup


class NoTimestampsError(DeviceError):
    """The adapter's timestamps do not advance."""


class Verdict(NamedTuple):
    number: int  # of the tiling to use
    default_seconds: float
    seconds: float


@cache
def _pattern(kind: str) -> np.ndarray:
    """Words that are moderate numbers as float32, and as pairs of float16 or bfloat16."""
    bits = np.random.default_rng(0).integers(2**32, size=PATTERN_WORDS, dtype=np.uint32)
    if kind == "bool":
        return bits & 1
    return bits & (0x83FF83FF if kind == "signed" else 0x03FF03FF) | 0x3C003C00


class Trial:
    def __init__(self, product: Product, cache: PipelineCache, by_host: bool = False) -> None:
        """`by_host` times with the host's clock, for which the device must be idle."""
        self._product, self._cache, self._device, self._by_host = product, cache, cache.device, by_host
        self._launches: dict[int, Launch] = {}  # by the number of the tiling
        self.cost = 0.0  # seconds of the device, less those in which the host waited for a run's own work

    def shaders(self) -> Iterator[Shader]:
        yield _FINGERPRINT
        yield from (self._product.launch(n).shader for n in range(len(self._product.tilings)))

    def run(self) -> Steps[Verdict]:
        for number, shader in enumerate(self.shaders(), -1):
            if shader not in self._cache:
                yield [future := self._cache.workers.start_compiling(shader)]
                if number > 0 and isinstance(future.exception(), Error):
                    continue  # this driver cannot compile that tiling
                self._cache.add(shader, future.result())
            if number >= 0:
                self._launches[number] = self._product.launch(number)
        repeats = yield from self._warmed_up()
        times = yield from self._timed(list(self._launches), HEATS, repeats)
        usual = median(times[0])
        # The best of many is often only lucky, so it must win again in rounds of its own.
        leaders = [
            n for n in sorted(times, key=lambda n: median(times[n])) if median(times[n]) < MARGIN * usual
        ]
        for number in leaders[:FINALISTS]:
            final = yield from self._timed([0, number], FINALS, repeats)
            ratios = sorted(x / y for x, y in zip(final[number], final[0], strict=True))
            if median(ratios) < MARGIN and ratios[-2] < 1:
                expected, found = yield from self._read(self._fingerprints([0, number]))
                self.cost += 2 * usual
                if found == expected:
                    return Verdict(number, median(final[0]), median(final[0]) * median(ratios))
        return Verdict(0, usual, usual)

    def _warmed_up(self) -> Steps[int]:
        """Runs each tiling, since some drivers compile only then. Gives the dispatches that fill a sample."""
        most = min(max(MAX_WORK // 2 // self._product.default.work, 1), MAX_REPEATS)
        fastest = max(min((yield from self._round(list(self._launches), min(most, 2))).values()), 1e-9)
        if self._by_host:  # then most of a short time is the read-back
            return most if fastest < HOST_SAMPLE else 1
        return min(math.ceil(SAMPLE / fastest) + 1, most)

    def _timed(self, numbers: list[int], rounds: int, repeats: int) -> Steps[dict[int, list[float]]]:
        """Each tiling's seconds in each round. The order alternates, as a GPU's clock drifts."""
        times: dict[int, list[float]] = {number: [] for number in numbers}
        for turn in range(rounds):
            for number, seconds in (
                yield from self._round(numbers[:: -1 if turn % 2 else 1], repeats)
            ).items():
                if seconds <= 0:
                    raise NoTimestampsError(f"{self._device.adapter.name} gives no timestamps")
                times[number].append(seconds)
        return times

    def _round(self, numbers: list[int], repeats: int) -> Steps[dict[int, float]]:
        """Each tiling has a submit of its own, so that none is long enough to reset a GPU."""
        if self._by_host:
            return (yield from self._round_by_host(numbers, repeats))

        def submits() -> Iterator[Readback]:
            for n, dispatch in enumerate(self._filled(numbers)[0]):
                started = perf_counter()
                readback = self._device.submit_and_time([dispatch] * repeats)
                self.cost -= 0 if n else perf_counter() - started
                yield readback

        found = {}
        for number, data in zip(numbers, (yield from self._read(submits())), strict=True):
            ticks = np.frombuffer(data, np.int64).tolist()
            # Earlier work may overlap the first dispatch, so the clock starts at its end.
            span = (ticks[-1] - ticks[1]) / (repeats - 1) if repeats > 1 else ticks[1] - ticks[0]
            found[number] = span * self._device.timestamp_period / 1e9 if are_timestamps(data) else 0
        self.cost += repeats * sum(max(each, 0) for each in found.values())
        return found

    def _round_by_host(self, numbers: list[int], repeats: int) -> Steps[dict[int, float]]:
        dispatches: list[Dispatch] = []
        mark = Span(self._device.create_buffer(WORD), 0, WORD)

        def submit(work: list[Dispatch]) -> Iterator[Readback]:
            if not dispatches:
                dispatches.extend(self._filled(numbers)[0])
            yield self._device.submit_and_read(work, [mark])

        yield from self._read(submit([]))
        found = {}
        for number, dispatch in zip(numbers, dispatches, strict=True):
            started = perf_counter()
            yield from self._read(submit([dispatch] * repeats))
            found[number] = (perf_counter() - started) / repeats
        return found

    def _read(self, submits: Iterator[Readback]) -> Steps[list[bytes]]:
        yield []  # in the background, this is where the trial waits for its share of the time
        yield (futures := self._cache.workers.start_reading(submits))
        return [each.result() for each in futures]

    def _fingerprints(self, numbers: list[int]) -> Iterator[Readback]:
        """Of all that each tiling writes, from the same inputs."""
        device, pipeline = self._device, self._cache.pipelines([_FINGERPRINT])[_FINGERPRINT]
        dispatches, blocks, fill = self._filled(numbers)
        bindings = self._product.default.variant.bindings
        written = [block for block, binding in zip(blocks, bindings, strict=True) if binding.is_written]
        for dispatch in dispatches:
            totals = [Span(device.create_buffer(WORD), 0, WORD) for _ in written]
            hashing = [
                Dispatch(
                    pipeline,
                    device.create_bind_group(pipeline, [block.resource, total]),
                    ceil_div(block.nbytes, WORD * _FINGERPRINT_WORDS),
                    1,
                )
                for block, total in zip(written, totals, strict=True)
            ]
            yield device.submit_and_read([*fill, dispatch, *hashing], totals)

    def _filled(self, numbers: list[int]) -> tuple[list[Dispatch], list[Block], list[Copy]]:
        """A dispatch for each tiling, the new buffers that they share, and the copies that filled those."""
        default, sizes = self._product.default, self._product.buffer_sizes
        assert default.draft
        Reservation(current_scope().tenant, sum(sizes), "tuning")  # raises if a server has no room
        blocks, fill = [Block(self._device, size) for size in sizes], []
        patterns: dict[str, Span] = {}
        for chunk, block in zip(default.chunks, blocks, strict=True):
            # An epilogue may take the root of what it loads, as an optimizer's update does.
            is_factor = not {"a", "b"}.isdisjoint(default.draft.names_of(chunk))
            kind = "bool" if chunk[0].dtype is bool_ else "signed" if is_factor else "positive"
            if kind not in patterns:
                patterns[kind] = self._cache.constant(_pattern(kind).tobytes())
            for start in range(0, block.nbytes, WORD * PATTERN_WORDS):
                size = min(WORD * PATTERN_WORDS, block.nbytes - start)
                fill.append(Copy(patterns[kind]._replace(size=size), Span(block.handle, start, size)))
        launches = [self._launches[number] for number in numbers]
        prepared = Prepared(
            Recipe(launches, [tuple(range(len(blocks)))] * len(launches), [], [], []), self._cache
        )
        bound = prepared.bound(blocks, FaultLog(self._device) if prepared.logs_faults else None)
        count = max((variable.index + 1 for _, (variable, _) in default.uniforms.variables), default=0)
        prepared.set_variables([0.5] * count, nothing)
        self._device.submit(fill)
        self.cost += sum(sizes) / FILL_SPEED
        return bound.dispatches, blocks, fill
