"""A recipe made real on one device: its pipelines and uniforms exist, and it can be bound to buffers."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...ir.randomness import normal_table
from .device import Device, Dispatch, Handle, Span
from .faults import FaultLog
from .joining import Placed, joined, with_packs_writable
from .lowering.launches import Launch
from .lowering.recipe import Recipe, at_once
from .memory import Block, Part
from .shaders import Shader
from .target import Target, aligned

KEPT_PIPELINES = 2048
UNIFORM_BUFFER = 2**16  # bytes: the least that a device may limit a buffer to


class Workshop:
    """What recipes on one device share."""

    def __init__(self, device: Device, target: Target) -> None:
        self.device, self.target = device, target
        self.pipeline = lru_cache(KEPT_PIPELINES)(self._compile)

    def _compile(self, shader: Shader) -> Handle:
        return self.device.create_pipeline(shader.source, shader.bindings)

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


class Prepared:
    def __init__(self, recipe: Recipe, workshop: Workshop) -> None:
        self.scratch, self.packs = recipe.scratch, recipe.packs
        self.logs_faults = any(launch.shader.logs_faults for launch in recipe.launches)
        self._recipe, self._workshop = recipe, workshop
        # Now, since binding may hold a lock that other threads need.
        alone = (launch.shader for launch in recipe.launches if launch.bundle is None)
        self._pipelines = {shader: workshop.pipeline(shader) for shader in alone}
        self._uniforms: dict[bytes, Span] = {}

    def bound(self, given: Sequence[Block | Part], faults: FaultLog | None) -> Bound:
        placed = self._placed(given)
        self._upload([each.launch.uniforms for each in placed])
        dispatches = []
        for launch, blocks in placed:
            shader = launch.shader
            if shader not in self._pipelines:
                self._pipelines[shader] = self._workshop.pipeline(shader)
            spans = [self._uniforms[launch.uniforms], *(block.resource for block in blocks)]
            if faults and shader.logs_faults:
                spans.append(faults.span)
            if shader.draws_normals:
                spans.append(self._workshop.normal_table)
            group = self._workshop.device.create_bind_group(self._pipelines[shader], spans)
            dispatches.append(Dispatch(self._pipelines[shader], group, *launch.grid))
        return Bound(dispatches, [each.launch for each in placed])

    def _placed(self, given: Sequence[Block | Part]) -> list[Placed]:
        launches, numbers, _, parts, _ = self._recipe
        blocks = [*given, *(Part(given[n].whole, offset, size) for n, offset, size in parts)]
        placed: list[Placed] = []
        for together in at_once(launches):
            members = [Placed(launches[n], [blocks[number] for number in numbers[n]]) for n in together]
            placed += joined(members, self._workshop.target) if len(members) > 1 else members
        return [with_packs_writable(each) for each in placed]

    def _upload(self, uniforms: list[bytes]) -> None:
        waiting = [each for each in dict.fromkeys(uniforms) if each not in self._uniforms]
        while waiting:
            ends = list(accumulate(aligned(len(each)) for each in waiting))
            count = bisect(ends, UNIFORM_BUFFER)
            buffer = self._workshop.constant(b"".join(map(_padded, waiting[:count]))).buffer
            for data, start, end in zip(waiting[:count], [0, *ends], ends, strict=False):
                self._uniforms[data] = Span(buffer, start, end - start)
            del waiting[:count]
