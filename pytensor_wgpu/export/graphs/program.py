"""The portable graph. Any size, stride, offset or number in it may be a `Formula`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import DType, bool_, float32, int32, int64, uint8
from ...ir.layout import Layout
from .formulas import Point

DTYPES: dict[str, DType] = {each.name: each for each in (float32, int64, int32, uint8, bool_)}
NUMBER_TYPES: dict[str, type] = {"float32": float, "int64": int, "int32": int, "uint8": int, "bool": bool}

# A value is a stored tensor, by name, or else has a number: the arguments come first, then the gradients that
# arrive for the results, then the outputs of each op in turn.
Ref = int | str


class Slot(NamedTuple):
    shape: tuple[Any, ...]
    dtype: str


class View(NamedTuple):
    source: Ref
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides, self.offset)


class Number(NamedTuple):
    value: Any
    dtype: str


class Op(NamedTuple):
    name: str
    inputs: tuple[View | Number, ...]
    attrs: dict[str, Any]
    outputs: tuple[Slot, ...]
    layer: str

    def sources(self) -> list[Ref]:
        return [each.source for each in self.inputs if isinstance(each, View)]


class Program(NamedTuple):
    """One way to call a model, with its backward pass.

    Attributes:
        results: the tensors that the call returns, then its auxiliary losses.
        outline: how the returned tensors are nested, as `nesting.take_apart` writes it.
        losses: the names of the auxiliary losses.
        writes: what each stored tensor that the call changes holds afterwards.
        seeds: the positions of the results through which a gradient can arrive.
        gradients: by argument or parameter.
    """

    arguments: tuple[Slot, ...]
    ops: tuple[Op, ...]
    results: tuple[View, ...]
    outline: str
    losses: tuple[str, ...]
    writes: tuple[tuple[str, View], ...]
    seeds: tuple[int, ...]
    gradients: tuple[tuple[Ref, View], ...]

    def numbered(self) -> Iterator[tuple[Op, range]]:
        """Each op, with the numbers of its outputs."""
        count = len(self.arguments) + len(self.seeds)
        for op in self.ops:
            yield op, range(count, count := count + len(op.outputs))

    def steps_to(self, wanted: Iterable[Ref], known: Iterable[Ref] = ()) -> list[tuple[Op, range]]:
        """The ops that make the wanted values from the known ones."""
        known = set(known)
        needed, steps = set(wanted) - known, []
        for op, numbers in reversed(list(self.numbered())):
            if not needed.isdisjoint(numbers):
                steps.append((op, numbers))
                needed.update(source for source in op.sources() if source not in known)
        return steps[::-1]


class Stored(NamedTuple):
    """A tensor that outlasts a call. It is known by the first of its names; tied weights have more."""

    names: tuple[str, ...]
    kind: str


# These two stand for the state of the default generator of whoever runs the graph.
GENERATOR = {"random key": Slot((2,), "int32"), "random count": Slot((), "int32")}
KINDS = ("parameter", "frozen", "buffer", "constant", *GENERATOR)  # a constant is outside the `state_dict`
PROGRAMS = ("eval", "train", "reset")


@dataclass(frozen=True)
class Portable:
    """All of a model.

    Attributes:
        outline: how the arguments are nested, and the plain values among them.
        free: for each free size, an argument and a dimension that has it.
        points: values of the free sizes at which the model was recorded.
        programs: "eval"; "train" if that differs; and "reset" if the model carries state.
    """

    outline: str
    free: tuple[tuple[int, int], ...]
    points: tuple[Point, ...]
    programs: dict[str, Program]
    stored: tuple[Stored, ...]
    arrays: dict[str, np.ndarray]
    is_training: bool
