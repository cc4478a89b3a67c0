"""A recipe made real on one device: its pipelines and uniforms exist, and it can be bound to buffers."""

from __future__ import annotations

import math
import struct
import threading
from bisect import bisect
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ...ir.randomness import normal_table
from ..scheduler import active_job, yielding
from .device import Device, Dispatch, FaultLog, Handle, Span
from .lowering.launches import Launch, Recipe, Typed, Uniforms, at_once
from .lowering.splitting import MAX_WORK
from .memory import Block, Part
from .shaders import Shader, shader_for
from .target import WORD, Target, aligned
from .tasks import ceil_div
from .workers import workers_for

KEPT_PIPELINES = 2048
TENANTS_BATCH = 1024  # dispatches, after which others may use the device
UNIFORM_BUFFER = 2**16  # bytes: the least that a device may limit a buffer to


class PipelineCache:
    """The compiled shaders of one device, and the constants that they share."""

    def __init__(self, device: Device, target: Target) -> None:
        self.device, self.target = device, target
        self.workers = workers_for(device)
        self._pipelines: OrderedDict[Shader, Handle] = OrderedDict()  # the latest used is last
        self._lock = threading.Lock()

    def __contains__(self, shader: Shader) -> bool:
        return shader in self._pipelines

    def add(self, shader: Shader, pipeline: Handle) -> None:
        with self._lock:
            self._pipelines[shader] = pipeline
            if len(self._pipelines) > KEPT_PIPELINES:
                self._pipelines.popitem(last=False)

    def pipelines(self, shaders: Iterable[Shader], may_yield: bool = False) -> dict[Shader, Handle]:
        """The new ones compile side by side. `may_yield` says that the device's lock is not held."""
        wanted = dict.fromkeys(shaders)
        with self._lock:
            found = {each: self._pipelines[each] for each in wanted if each in self._pipelines}
            for each in found:
                self._pipelines.move_to_end(each)
        if new := [each for each in wanted if each not in found]:
            for shader, pipeline in self.workers.compile(new, may_yield):
                found[shader] = pipeline
                self.add(shader, pipeline)
        return found

    def constant(self, data: bytes) -> Span:
        data = _padded(data)
        buffer = self.device.create_buffer(len(data))
        self.device.write(buffer, np.frombuffer(data, np.uint32))
        return Span(buffer, 0, len(data))

    @cached_property
    def normal_table(self) -> Span:
        return self.constant(normal_table().tobytes())


def _padded(data: bytes) -> bytes:
    return data.ljust(aligned(len(data)), b"\0")


class Bound(NamedTuple):
    dispatches: list[Dispatch]
    launches: list[Launch]  # one for each


class _UniformBuffer(NamedTuple):
    """One in which some words are variables."""

    buffer: Handle
    words: np.ndarray
    places: np.ndarray
    indices: np.ndarray  # of the variable for each place


class Prepared:
    def __init__(self, recipe: Recipe, cache: PipelineCache, may_yield: bool = False) -> None:
        self.scratch, self.packs = recipe.scratch, recipe.packs
        self.logs_faults = any(launch.shader.logs_faults for launch in recipe.launches)
        self._recipe, self._cache = recipe, cache
        # Now, since binding may hold a lock that other threads need.
        alone = (launch.shader for launch in yielding(recipe.launches) if launch.bundle is None)
        self._pipelines = cache.pipelines(alone, may_yield)
        self.groups = list(at_once(recipe.launches))
        self._uniforms: dict[Uniforms, Span] = {}
        self._variable_buffers: list[_UniformBuffer] = []
        variables = dict.fromkeys(x for launch in recipe.launches for _, x in launch.uniforms.variables)
        self._variables = {each: n for n, each in enumerate(variables)}
        self._conversions = [(x.index, x.then or (float if kind == "f" else int)) for x, kind in variables]
        self._pack = struct.Struct("<" + "".join(kind for _, kind in variables)).pack
        self._written: bytes | None = None  # the variables as the device has them

    def bound(
        self,
        given: Sequence[Block | Part],
        faults: FaultLog | None,
        known: dict[Hashable, Bound] | None = None,
        may_yield: bool = False,
    ) -> Bound:
        """`known` remembers each dispatch by its memory, so that only what has changed is bound again.

        `may_yield` says that the device's lock is not held.
        """
        each_of: Callable[[Iterable[Any]], Iterable[Any]] = yielding if may_yield else iter
        launches, numbers, _, parts, _ = self._recipe
        known = {} if known is None else known
        blocks = [*given, *(Part(given[n].whole, offset, size) for n, offset, size in parts)]
        keys = [
            (together[0], faults, *[blocks[number].resource for n in together for number in numbers[n]])
            for together in each_of(self.groups)
        ]
        new: dict[Hashable, list[Placed]] = {}
        for key, together in each_of(zip(keys, self.groups, strict=True)):
            if key not in known:
                members = [Placed(launches[n], [blocks[number] for number in numbers[n]]) for n in together]
                some = joined(members, self._cache.target) if len(members) > 1 else members
                new[key] = [with_packs_writable(each) for each in some]
        shaders = (each.launch.shader for placed in new.values() for each in placed)
        self._pipelines |= self._cache.pipelines((x for x in shaders if x not in self._pipelines), may_yield)
        self._upload([each.launch.uniforms for placed in new.values() for each in placed])
        for name, placed in each_of(new.items()):
            known[name] = Bound([self._dispatch(x, faults) for x in placed], [x.launch for x in placed])
        found = [known[key] for key in keys]
        return Bound(
            [x for each in found for x in each.dispatches], [x for each in found for x in each.launches]
        )

    def _dispatch(self, placed: Placed, faults: FaultLog | None) -> Dispatch:
        launch, shader = placed.launch, placed.launch.shader
        spans = [self._uniforms[launch.uniforms], *(block.resource for block in placed.blocks)]
        if faults and shader.logs_faults:
            spans.append(faults.span)
        if shader.draws_normals:
            spans.append(self._cache.normal_table)
        group = self._cache.device.create_bind_group(self._pipelines[shader], spans)
        return Dispatch(self._pipelines[shader], group, *launch.grid)

    def _upload(self, uniforms: list[Uniforms]) -> None:
        waiting = [each for each in dict.fromkeys(uniforms) if each not in self._uniforms]
        while waiting:
            ends = list(accumulate(aligned(len(each.data)) for each in waiting))
            count = bisect(ends, UNIFORM_BUFFER)
            data = b"".join(_padded(each.data) for each in waiting[:count])
            buffer, variables = self._cache.constant(data).buffer, []
            for each, start, end in zip(waiting[:count], [0, *ends], ends, strict=False):
                self._uniforms[each] = Span(buffer, start, end - start)
                variables += [(start // WORD + word, self._variables[x]) for word, x in each.variables]
            if variables:
                words = np.frombuffer(data, np.uint32).copy()
                self._variable_buffers.append(_UniformBuffer(buffer, words, *np.array(variables).T))
                self._written = None
            del waiting[:count]

    def set_variables(self, numbers: Sequence[float], submit: Callable[[], None]) -> None:
        """If they have changed, it calls `submit` first, since queued work may need the old ones."""
        packed = self._pack(*[convert(numbers[index]) for index, convert in self._conversions])
        if packed and packed != self._written:
            submit()
            self._written, values = None, np.frombuffer(packed, np.uint32)
            for buffer, words, places, indices in self._variable_buffers:
                words[places] = values[indices]
                self._cache.device.write(buffer, words)
            self._written = packed


class Batch(NamedTuple):
    """Recorded dispatches, few enough for one submit."""

    recording: Handle
    work: int
    dispatches: int


def recorded(bound: Bound, device: Device) -> list[Batch]:
    batches: list[list[Dispatch]] = []
    works: list[int] = []
    longest = TENANTS_BATCH if active_job() else len(bound.dispatches)
    for dispatch, launch in zip(*bound, strict=True):
        if not batches or works[-1] + launch.work > MAX_WORK or len(batches[-1]) == longest:
            batches.append([])
            works.append(0)
        batches[-1].append(dispatch)
        works[-1] += launch.work
    return [Batch(device.record(each), work, len(each)) for each, work in zip(batches, works, strict=True)]


MAX_MEMBERS = 64
UNIFORM_WORDS = 2**14 // WORD  # the most that WebGPU's compatibility mode binds
_FIRST_VARIABLE = 2**32  # in a table of words, this and larger numbers stand for variables


class Placed(NamedTuple):
    """A launch with the memory for each of its bindings."""

    launch: Launch
    blocks: list[Block | Part]

    def written(self) -> list[Block]:
        pairs = zip(self.blocks, self.launch.variant.bindings, strict=True)
        return [block.whole for block, binding in pairs if binding.is_written]


def joined(members: Sequence[Placed], target: Target) -> Iterator[Placed]:
    """Those that use the same buffers are joined, unless one that is written would be bound twice."""
    groups: dict[tuple[object, ...], list[Placed]] = {}
    for member in members:
        wholes = [block.whole for block in member.blocks]
        if any(wholes.count(each) > 1 for each in member.written()):
            yield member
        else:
            groups.setdefault((member.launch.shader, *wholes), []).append(member)
    for group in groups.values():
        fields = len(group[0].launch.variant.fields)
        slots = min(MAX_MEMBERS, 1 << ((UNIFORM_WORDS // (fields + 4) - 1).bit_length() - 1))
        for some in (group[first : first + slots] for first in range(0, len(group), slots)):
            yield _as_one(some, slots, target) if len(some) > 1 else some[0]


def _as_one(members: list[Placed], slots: int, target: Target) -> Placed:
    launches = [each.launch for each in members]
    variables: dict[Typed, int] = {}
    first, uniforms = launches[0], np.stack([_uniforms_in_wholes(each, variables) for each in members])
    (own,) = np.nonzero((uniforms != uniforms[0]).any(0))
    starts = np.cumsum([0, *(math.prod(each.grid) for each in launches)])
    width = 4 * ceil_div(1 + len(own), 4)
    rows = np.full((slots, width), 2**32 - 1, np.int64)  # a spare row starts after every workgroup
    rows[: len(members), 0], rows[: len(members), 1 : 1 + len(own)] = starts[:-1], uniforms[:, own]
    variant = first.variant._replace(own_fields=tuple(first.variant.fields[n] for n in own), slots=slots)
    launch = first._replace(
        variant=variant,
        shader=shader_for(variant),
        uniforms=_as_uniforms(np.concatenate([rows.ravel(), uniforms[0]]), list(variables)),
        grid=target.grid(int(starts[-1])),
        work=sum(each.work for each in launches),
        name=f"{first.name} × {len(members)}",
        path=first.path if all(each.path == first.path for each in launches) else "",
        flops=sum(each.flops for each in launches),
        nbytes=sum(each.nbytes for each in launches),
    )
    return Placed(launch, [block.whole for block in members[0].blocks])


def _uniforms_in_wholes(member: Placed, numbered: dict[Typed, int]) -> np.ndarray:
    """With each operand's offset counted from the start of its pack. Variables join `numbered`."""
    variant, (data, variables) = member.launch.variant, member.launch.uniforms
    uniforms = np.frombuffer(data, np.uint32).astype(np.int64)
    for word, variable in variables:
        uniforms[word] = _FIRST_VARIABLE + numbered.setdefault(variable, len(numbered))
    for access in variant.accesses:
        if access.binding is not None:
            field = variant.fields.index((f"{access.name}_offset", "u32"))
            uniforms[field] += member.blocks[access.binding].offset // WORD
    return uniforms


def _as_uniforms(words: np.ndarray, variables: Sequence[Typed]) -> Uniforms:
    places = np.flatnonzero(words >= _FIRST_VARIABLE).tolist()
    found = tuple((place, variables[words[place] - _FIRST_VARIABLE]) for place in places)
    return Uniforms(words.astype(np.uint32).tobytes(), found)


def with_packs_writable(placed: Placed) -> Placed:
    """A buffer cannot be bound both read-only and writable, even in different parts."""
    variant, written = placed.launch.variant, placed.written()
    bindings = tuple(
        binding._replace(is_written=True) if isinstance(block, Part) and block.whole in written else binding
        for block, binding in zip(placed.blocks, variant.bindings, strict=True)
    )
    if bindings == variant.bindings:
        return placed
    variant = variant._replace(bindings=bindings)
    return Placed(placed.launch._replace(variant=variant, shader=shader_for(variant)), placed.blocks)
