"""Keeps the device busy, but never more than about 100 ms of work, or one step, ahead.

Work goes out in bursts, and each ends in a read-back whose arrival shows that the burst is done. Reads
overlap with later bursts, so a slow one (100 ms in Firefox) delays the reports and not the training.
"""

from __future__ import annotations

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.modes import no_grad
from ..core.nested import map_leaves
from ..core.ops.joining import cat
from ..ir.dtypes import DType

BUNDLE = 2**18  # elements: no device's limits are lower than this megabyte
AT_ONCE = 32

IN_FLIGHT = 0.1  # seconds of work
BURST = 0.04  # seconds of work, or of the host's time, between two reads
MAX_BURST_STEPS, MAX_BURSTS = 128, 8
MEMORY = 0.5  # seconds over which the speed is averaged


@dataclass
class Controls:
    """What any thread may set while a run goes on. None of it changes the result of a step."""

    pause_wanted: bool = False
    checkpoint_wanted: bool = False
    is_stepping: bool = False  # one step at a time, to watch: the weights are kept however high the loss
    max_burst_steps: int = MAX_BURST_STEPS  # between two calls of `on_update`
    seconds_spent: float = 0.0  # by an earlier trainer whose GPU was lost; they count toward `minutes`


def tensors_in(thing: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(lambda leaf: found.append(leaf) if isinstance(leaf, Tensor) else None, thing)
    return found


class Readback:
    """Nested tensors that are being read back to the host. Small ones are first copied into bundles.

    Large ones are copied too if `copy` is true. If not, they must not change until `result` returns.
    """

    @no_grad()
    def __init__(self, thing: Any, copy: bool = True) -> None:
        self._thing = thing
        groups: dict[DType, list[list[Tensor]]] = defaultdict(list)
        sizes: dict[DType, int] = {}
        for each in dict.fromkeys(tensors_in(thing)):
            if sizes.get(each.dtype, BUNDLE + 1) + each.numel() > BUNDLE:
                groups[each.dtype].append([])
                sizes[each.dtype] = 0
            groups[each.dtype][-1].append(each)
            sizes[each.dtype] += each.numel()
        self._groups = [group for alike in groups.values() for group in alike]
        self._bundles = [_bundled(group, copy) for group in self._groups]

    async def result(self) -> Any:
        """The same nesting, with arrays in the tensors' places."""
        flats: list[np.ndarray] = []
        while self._bundles:
            some, self._bundles = self._bundles[:AT_ONCE], self._bundles[AT_ONCE:]
            flats += await asyncio.gather(*(bundle.numpy_async() for bundle in some))
        arrays: dict[Tensor, np.ndarray] = {}
        for group, flat in zip(self._groups, flats, strict=True):
            parts = np.split(flat.reshape(-1), np.cumsum([each.numel() for each in group])[:-1])
            arrays |= {each: part.reshape(each.shape) for each, part in zip(group, parts, strict=True)}
        return map_leaves(lambda leaf: arrays[leaf] if isinstance(leaf, Tensor) else leaf, self._thing)


def _bundled(group: list[Tensor], copy: bool) -> Tensor:
    if len(group) > 1:
        return cat([each.reshape(each.numel()) for each in group])
    return group[0].clone() if copy else group[0]


class Speed:
    """Seconds for a unit of work, lately and overall. The first burst compiles, and is left out."""

    def __init__(self) -> None:
        self._first: float | None = None
        self._recent_seconds = self._recent_units = self._seconds = self._units = 0.0

    def add(self, seconds: float, units: int) -> None:
        if self._first is None:
            self._first = seconds / units
            return
        kept = math.exp(-seconds / MEMORY)
        self._recent_seconds = self._recent_seconds * kept + seconds
        self._recent_units = self._recent_units * kept + units
        self._seconds += seconds
        self._units += units

    @property
    def recent(self) -> float | None:
        return self._recent_seconds / self._recent_units if self._units else self._first

    @property
    def overall(self) -> float | None:
        return self._seconds / self._units if self._units else self._first


@dataclass
class _Burst:
    read: asyncio.Task[tuple[Any, float]]
    receive: Callable[[Any], Awaitable[None]]
    started: float
    units: int
    speed: Speed | None

    @property
    def seconds(self) -> float:
        return self.units * (self.speed.recent or math.inf) if self.speed and self.units else 0.0


class Pacer:
    """Submits bursts of work, and reads their results back in order."""

    def __init__(self, should_stop: Callable[[], bool], is_immediate: bool = False) -> None:
        """`is_immediate` says that work is done once it is submitted, as on NumPy."""
        self._should_stop, self._is_immediate = should_stop, is_immediate
        self._bursts: deque[_Burst] = deque()
        self._latency, self._max_units = 0.0, 0
        self._last_arrival = -math.inf

    async def measure_latency(self, read: Callable[[], Awaitable[Any]]) -> None:
        """Times a read-back. `read` must be of something tiny, on an idle device."""
        started = perf_counter()
        await read()
        self._latency = min(perf_counter() - started, 2 * IN_FLIGHT)

    async def send(
        self,
        work: Callable[[Iterator[int]], Awaitable[Awaitable[Any]]],
        receive: Callable[[Any], Awaitable[None]],
        speed: Speed | None = None,
        most: int = MAX_BURST_STEPS,
    ) -> None:
        """Waits for room, then calls `work(turns)`. That submits one unit for each turn, and gives a read."""
        unit = (speed.recent if speed else 0.0) or math.inf
        allowed = min(max(int(BURST / unit), 1), most, MAX_BURST_STEPS)
        while self._bursts and (self._bursts[0].read.done() or not self._has_room(allowed * unit, speed)):
            await self._receive_oldest()
        if self._is_immediate:  # the deadline is then exact, while `speed` counts a busy event loop's delays
            allowed = min(max(allowed, 2 * self._max_units), most, MAX_BURST_STEPS)
        started, units = perf_counter(), 0

        def turns() -> Iterator[int]:
            nonlocal started, units
            started = perf_counter()  # the wait for a thread, if counted, would shrink a crowd's bursts
            deadline = started + BURST
            while units < allowed and not self._should_stop() and not (units and perf_counter() > deadline):
                units += 1
                yield units

        readback = await work(turns())
        read = asyncio.ensure_future(_timed(readback))
        if asyncio.iscoroutine(readback):  # which never begins, if the task is cancelled at once
            read.add_done_callback(lambda _: readback.close())
        self._bursts.append(_Burst(read, receive, started, units, speed))
        self._max_units = max(self._max_units, units)
        await asyncio.sleep(0)  # lets the read begin

    def _has_room(self, seconds: float, speed: Speed | None) -> bool:
        if len(self._bursts) >= MAX_BURSTS:
            return False
        ahead = [burst.seconds for burst in self._bursts if burst.seconds]
        if speed is None or not ahead or sum(ahead) + seconds <= IN_FLIGHT + self._latency:
            return True
        # The device must not run dry while the oldest result is read back.
        return self._latency > max(sum(ahead[1:]), ahead[0] / 20)

    async def _receive_oldest(self) -> None:
        burst = self._bursts.popleft()
        value, arrival = await burst.read
        if burst.speed and burst.units:
            seconds = arrival - max(self._last_arrival, burst.started)
            without_travel = arrival - max(self._last_arrival, burst.started + self._latency)
            burst.speed.add(max(without_travel, seconds / 2, 1e-6), burst.units)  # the latency is a guess
        self._last_arrival = max(arrival, self._last_arrival)
        await burst.receive(value)

    async def drain(self) -> None:
        """Waits for all that was submitted, and receives its results."""
        while self._bursts:
            await self._receive_oldest()

    async def discard(self) -> None:
        """Waits for the pending read-backs, and ignores their results."""
        reads = [burst.read for burst in self._bursts]
        self._bursts.clear()
        await asyncio.gather(*reads, return_exceptions=True)


async def _timed(read: Awaitable[Any]) -> tuple[Any, float]:
    return await read, perf_counter()
