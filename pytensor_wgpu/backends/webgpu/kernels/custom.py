"""Ops whose WGSL a user wrote: see `pw.custom_op`."""

from __future__ import annotations

from dataclasses import dataclass

from ....errors import LimitError
from ....ir.graph import Input, Node, Operand, Value
from ....ir.layout import Layout, Shape
from ...scope import format_bytes
from ..target import WORD, Target
from ..tasks import Call, Kernel, Setup, Task, ceil_div, index_along
from .elementwise import copy

THREADS = 64


@dataclass(frozen=True, eq=False)
class Custom(Kernel):
    name = "a custom op"

    node: Node

    def setup(self, call: Call, target: Target) -> Setup:
        attrs = self.node.attrs
        shapes: dict[str, Shape] = {"out": self.node.outputs[0].shape}
        shapes |= {f"in{n}": x.layout.shape for n, x in enumerate(self.node.inputs) if isinstance(x, Operand)}
        uniforms = {f"{name}_side{d}": n for name, shape in shapes.items() for d, n in enumerate(shape)}
        options = {
            "threads": THREADS,
            "title": attrs["name"],
            "user_source": attrs["source"],
            "names": attrs["parameters"],
            "ranks": tuple((name, len(shape)) for name, shape in shapes.items()),
        }
        return Setup("custom.wgsl", ceil_div(call.shape[0], THREADS), options, {}, uniforms)


def custom(node: Node, target: Target) -> list[Task]:
    """The user's code may read any element of an input, so each is passed whole, in order."""
    (out,), tasks = node.outputs, []
    shape = (out.size,)
    reads: dict[str, Input] = {"index": index_along(shape, 0)}
    for n, source in enumerate(node.inputs):
        if isinstance(source, Operand):
            if source.layout.size > target.capacity:
                raise LimitError(
                    f"{node.attrs['name']}: an input of shape {source.layout.shape} must fit one buffer, "
                    "and this device's limit max-storage-buffer-binding-size is "
                    f"{format_bytes(target.capacity * WORD)}"
                )
            if not source.layout.covers(source.value.size):
                tasks.append(copy(source, source := Value(source.layout.shape, source.dtype).whole()))
            source = Operand(source.value, Layout(shape, (0,)))
        reads[f"in{n}"] = source
    return [*tasks, Task(Custom(node), shape, reads, {"out": Operand(out, Layout(shape, (1,)))})]
