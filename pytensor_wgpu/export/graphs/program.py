"""A model's recorded graphs, with what their inputs and outputs mean. Any size in them may be a `Formula`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...core import Tensor
from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import INT_MAX, DType, bool_, float32, iinfo
from ...ir.graph import Graph, Input, Node, Operand, Value
from ...ir.ops import INTEGERS, OPS, is_well_formed
from .formulas import Point

NUMBER_TYPES: dict[DType, type] = {float32: float, **dict.fromkeys(INTEGERS, int), bool_: bool}
DTYPES: dict[str, DType] = {each.name: each for each in NUMBER_TYPES}
_RANGES: dict[DType, Any] = {each: iinfo(each)[:2] for each in INTEGERS}

# The ops that a file may hold; any other is saved as its composed form. Old files need each for ever.
# fmt: off
SAVED_OPS = {name for name, op in OPS.items() if op.is_elementwise} | {
    "require", "iota", "random", "gather", "scatter", "assign", "cat", "overlap_add",
    "sum", "prod", "amax", "amin", "argmax", "argmin", "cumsum", "argsort",
    "softmax", "log_softmax", "attention_weights", "layer_norm",
    "matmul", "conv", "conv_input_grad", "conv_weight_grad", "max_pool", "avg_pool",
}
# fmt: on

# These kinds of stored tensor stand for the state of the default generator of whoever runs the graph.
GENERATOR = {"random key": ((2,), "int32"), "random count": ((), "int32")}
ANY_SIZE = (1, INT_MAX)


@dataclass
class ExportedProgram:
    """One way to call a model, with its backward pass.

    Attributes:
        graph: its arguments are the inputs, and then the gradients that arrive for `seeds`.
        names: the stored tensor that each value of the graph's state stands for.
        results: the tensors that the call returns, then its auxiliary losses.
        outline: how the returned tensors are nested, as `flatten_nested` writes it.
        losses: the names of the auxiliary losses.
        writes: what each stored tensor that the call changes holds afterwards.
        seeds: the positions of the results through which a gradient can arrive.
        gradients: by input or parameter.
        bounds: the least and the greatest value of each free size for which the graph is right.
    """

    graph: Graph
    names: list[str]
    results: list[Operand]
    outline: str
    losses: tuple[str, ...]
    writes: list[tuple[Value, Operand]]
    seeds: tuple[int, ...]
    gradients: list[tuple[Value, Operand]]
    bounds: tuple[tuple[int, int], ...] = ()

    @property
    def inputs(self) -> list[Value]:
        return self.graph.arguments[: len(self.graph.arguments) - len(self.seeds)]

    @property
    def forward_outputs(self) -> list[Value]:
        return [each.value for each in (*self.results, *dict(self.writes).values())]

    def nodes_for(self, wanted: Iterable[Value]) -> list[Node]:
        return replace(self.graph, results=list(wanted)).without_dead_nodes().nodes


class Stored(NamedTuple):
    """A tensor that outlasts a call. It is known by the first of its names; tied weights have more."""

    names: tuple[str, ...]
    kind: str


@dataclass(frozen=True)
class ExportedModel:
    """All of a model.

    Attributes:
        outline: how the arguments are nested, and the plain values among them.
        free: for each free size, an argument and a dimension that has it.
        points: values of the free sizes at which "eval" was recorded. The first suits every program.
        programs: "eval"; "train" for a module that may be trained; and "reset" if it carries state.
    """

    outline: str
    free: tuple[tuple[int, int], ...]
    points: tuple[Point, ...]
    programs: dict[str, ExportedProgram]
    stored: tuple[Stored, ...]
    arrays: dict[str, np.ndarray]
    is_training: bool


def describe_bounds(free: Iterable[tuple[int, int]], bounds: Iterable[tuple[int, int]]) -> str:
    return " and ".join(
        f"sizes from {low:,} {'up' if high == INT_MAX else f'to {high:,}'} in dimension {dim}"
        for (_, dim), (low, high) in zip(free, bounds, strict=True)
        if (low, high) != ANY_SIZE
    )


def check(program: ExportedProgram) -> None:
    """Raises unless a program, at given sizes, reads within its tensors and gives each op what it takes."""
    graph = program.graph
    _check_operands("", graph.arguments, [])
    for node in graph.nodes:
        where = f" in {node.path!r}" if node.path else ""
        if node.op not in SAVED_OPS:
            raise ArgumentError(f"there is no op {node.op!r}{where}")
        _check_operands(where, node.outputs, node.inputs)
        if not is_well_formed(node):
            raise ArgumentError(f"the inputs, settings and outputs of {node.op}{where} do not fit together")

    targets, outer = [*program.writes, *program.gradients], {*program.inputs, *graph.state}
    _check_operands("", [], [*program.results, *(view for _, view in targets)])
    if any(program.results[seed].dtype is not float32 for seed in program.seeds):
        raise ArgumentError("a gradient arrives for a result that is not floating point")
    if any(x not in outer or (x.shape, x.dtype) != (view.layout.shape, view.dtype) for x, view in targets):
        raise ArgumentError("a tensor's new value or gradient does not fit it")
    read = [each.value for node in program.nodes_for(program.forward_outputs) for each in node.operands()]
    if {*read, *program.forward_outputs} & (set(graph.arguments) - outer):
        raise ArgumentError("a result depends on its own gradient")


def _check_operands(where: str, outputs: Iterable[Value], inputs: Iterable[Input]) -> None:
    for value in outputs:
        if not all(type(n) is int and 0 <= n <= INT_MAX for n in value.shape):
            raise ArgumentError(f"a tensor cannot have the shape {value.shape}{where}")
    for x in inputs:
        if isinstance(x, Operand):
            if not x.layout.lies_within(math.prod(x.value.shape)):
                raise ArgumentError(f"a view of shape {x.layout.shape} reaches outside {x.value}{where}")
            continue
        low, high = _RANGES.get(x.dtype, (None, None))
        if type(x.number) is not NUMBER_TYPES[x.dtype] or (high and not low <= x.number <= high):
            raise ArgumentError(f"{x.number!r} is not a number of {x.dtype}{where}")


def flatten_nested(thing: Any, what: str) -> tuple[list[Any], str]:
    """The tensors in arguments or results, and an outline in JSON that holds all the rest."""
    tensors: list[Any] = []

    def outline(part: Any) -> Any:
        if isinstance(part, Tensor | np.ndarray):
            tensors.append(part)
            return {"tensor": len(tensors) - 1}
        if isinstance(part, Mapping) and all(isinstance(key, str) for key in part):
            return {"dict": {key: outline(value) for key, value in part.items()}}
        if isinstance(part, list | tuple):
            return {"list" if isinstance(part, list) else "tuple": list(map(outline, part))}
        if part is None or isinstance(part, bool | int | float | str):
            return part
        raise DTypeError(
            f"{what} holds a {type(part).__name__}; a graph takes and gives only tensors and plain values, "
            "in tuples, lists and dicts"
        )

    return tensors, json.dumps(outline(thing))


def unflatten_nested(outline: str, tensors: Sequence[Any]) -> Any:
    """Raises ValueError if the outline does not fit the tensors."""
    places = []

    def built(part: Any) -> Any:
        match part:
            case {"tensor": int(position)} if 0 <= position < len(tensors):
                places.append(position)
                return tensors[position]
            case {"dict": dict(items)}:
                return {key: built(value) for key, value in items.items()}
            case {"list": list(items)}:
                return list(map(built, items))
            case {"tuple": list(items)}:
                return tuple(map(built, items))
            case dict() | list():
                raise ValueError(part)
        return part

    whole = built(json.loads(outline))
    if places != list(range(len(tensors))):
        raise ValueError(places)
    return whole
