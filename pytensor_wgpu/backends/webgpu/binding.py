"""A recipe made real on one device: its pipelines and uniforms exist, and it can be bound to buffers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from ...ir.randomness import normal_table
from .device import Device, Dispatch, Handle, Span
from .faults import FaultLog
from .lowering.recipe import Recipe
from .memory import Block
from .shaders import Shader
from .target import ALIGNMENT

KEPT_PIPELINES = 2048


class Workshop:
    """What recipes on one device share."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.pipeline = lru_cache(KEPT_PIPELINES)(self._compile)

    def _compile(self, shader: Shader) -> Handle:
        return self.device.create_pipeline(shader.source, shader.bindings)

    def constant(self, data: bytes) -> Span:
        data = _aligned(data)
        buffer = self.device.create_buffer(len(data))
        self.device.write(buffer, np.frombuffer(data, np.uint32))
        return Span(buffer, 0, len(data))

    @cached_property
    def normal_table(self) -> Span:
        return self.constant(normal_table().tobytes())


def _aligned(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


class Prepared:
    def __init__(self, recipe: Recipe, workshop: Workshop) -> None:
        self.scratch, self.launches = recipe.scratch, recipe.launches
        self.logs_faults = any(launch.shader.logs_faults for launch in recipe.launches)
        self._recipe, self._workshop = recipe, workshop
        self._pipelines = [workshop.pipeline(launch.shader) for launch in recipe.launches]
        self._uniforms: list[Span] = []
        per_buffer = 32  # keeps each buffer under the smallest size limit
        for first in range(0, len(recipe.launches), per_buffer):
            blocks = [_aligned(launch.uniforms) for launch in recipe.launches[first : first + per_buffer]]
            buffer, offset, _ = workshop.constant(b"".join(blocks))
            for block in blocks:
                self._uniforms.append(Span(buffer, offset, len(block)))
                offset += len(block)

    def bound(self, blocks: Sequence[Block], faults: FaultLog | None) -> list[Dispatch]:
        dispatches = []
        parts = zip(self.launches, self._recipe.blocks, self._pipelines, self._uniforms, strict=True)
        for launch, numbers, pipeline, uniforms in parts:
            spans = [uniforms, *(blocks[number].resource for number in numbers)]
            if faults and launch.shader.logs_faults:
                spans.append(faults.span)
            if launch.shader.draws_normals:
                spans.append(self._workshop.normal_table)
            group = self._workshop.device.create_bind_group(pipeline, spans)
            dispatches.append(Dispatch(pipeline, group, *launch.grid))
        return dispatches
