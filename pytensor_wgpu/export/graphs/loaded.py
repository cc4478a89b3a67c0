"""The module that a saved graph becomes. It runs the ops one by one, so `pw.compile` can record it again."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ...backends.base import Backend
from ...core import Tensor
from ...core.devices import Device, backend_for
from ...core.dispatch import alias, emit_many, packed
from ...core.generator import default_generator
from ...core.modes import no_grad
from ...core.ops.creation import as_tensor, filled, tensor
from ...core.ops.pointwise import require, scalar
from ...core.recording import active_recording
from ...core.tape import needs_grad, track_many
from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import DType, float32
from ...ir.graph import Node, Operand, Scalar, Value
from ...ir.shape_rules import INDICES
from ...nn import Module, Parameter, report_loss
from .formulas import Formula, Point, evaluated
from .program import (
    DTYPES,
    GENERATOR,
    ExportedModel,
    ExportedProgram,
    Stored,
    check,
    describe_bounds,
    flatten_nested,
    unflatten_nested,
)

KEPT_SIZES = 16
Values = dict[Value, Tensor]


class _Programs:
    """A model without its tensors, and its programs at the sizes that were last asked for."""

    def __init__(self, model: ExportedModel) -> None:
        self.model, programs = dataclasses.replace(model, arrays={}), model.programs

        @lru_cache(KEPT_SIZES)
        def at(mode: str, point: Point) -> ExportedProgram:
            program = evaluated(programs[mode], point)
            check(program)
            return program

        self.at = at

    def __deepcopy__(self, memo: object) -> _Programs:
        return self


class GraphModule(Module):
    """A saved model. Its parameters and buffers have their old names, and gradients reach them."""

    def __init__(self, model: ExportedModel, device: str | None) -> None:
        super().__init__()
        self._programs = _Programs(model)
        for entry in model.stored:
            if entry.kind not in GENERATOR:
                self._add(entry, tensor(model.arrays[entry.names[0]], device=device))
        self.train(model.is_training)

    def _add(self, entry: Stored, values: Tensor) -> None:
        is_parameter = entry.kind in ("parameter", "frozen")
        values = Parameter(values, entry.kind == "parameter") if is_parameter else values
        for name in entry.names:
            *path, last = name.split(".")
            owner: Module = self
            for part in path:
                if part not in owner._modules:
                    owner._put_member("_modules", _unused_name(owner, part), Module())
                owner = owner._modules[part]
            owner._put_member(
                "_parameters" if is_parameter else "_buffers", _unused_name(owner, last), values
            )
            if entry.kind == "constant":
                owner._non_persistent_buffers_set.add(last)

    def forward(self, *args: Any) -> Any:
        model = self._programs.model
        mode = "train" if self.training and "train" in model.programs else "eval"
        (given, outline), saved = flatten_nested(args, "the input"), model.programs[mode].inputs
        if outline != model.outline:
            wanted = _describe_outline(model.outline, len(saved))
            found = _describe_outline(outline, len(given))
            raise ArgumentError(f"this graph was saved for the arguments {wanted}, but got {found}")
        stored, backend = self._stored(given)
        tensors = (as_tensor(x, device=None if isinstance(x, Tensor) else Device(backend)) for x in given)
        inputs = [_as_saved(x, value.dtype) for x, value in zip(tensors, saved, strict=True)]
        program = self._program_for(mode, inputs)
        results = _call(program, inputs, stored, backend)
        count = len(results) - len(program.losses)
        for name, loss in zip(program.losses, results[count:], strict=True):
            report_loss(self, loss.clone, name)
        return unflatten_nested(program.outline, results[:count])

    def _stored(self, inputs: Sequence[Any] = ()) -> tuple[dict[str, Tensor], Backend]:
        members: dict[str, Tensor] = dict(self.named_parameters(remove_duplicate=False))
        members.update(self.named_buffers(remove_duplicate=False))
        first = next((each for each in (*members.values(), *inputs) if isinstance(each, Tensor)), None)
        backend = backend_for(None if first is None else first.device)
        for entry in (each for each in self._programs.model.stored if each.kind in GENERATOR):
            key, count = default_generator()._state(backend)
            members[entry.names[0]] = key if entry.kind == "random key" else count
            if recording := active_recording():
                recording.ungated.add(count._storage)
        return members, backend

    def _program_for(self, mode: str, inputs: Sequence[Tensor]) -> ExportedProgram:
        free, program = self._programs.model.free, self._programs.model.programs[mode]
        saved, shapes = [each.shape for each in program.inputs], [tuple(each.shape) for each in inputs]
        for n, (each, value) in enumerate(zip(inputs, program.inputs, strict=True)):
            if each.dtype is not value.dtype:
                raise DTypeError(f"this graph takes {value.dtype} as input {n}, but got {each.dtype}")
        got = " and ".join(map(str, shapes))
        if list(map(len, shapes)) == list(map(len, saved)):
            point = tuple(shapes[argument][dim] for argument, dim in free)
            if 0 not in point and shapes == evaluated(saved, point):
                if not all(low <= n <= high for n, (low, high) in zip(point, program.bounds, strict=True)):
                    raise ShapeError(
                        f"this graph takes only {describe_bounds(free, program.bounds)}, but got {got}; at "
                        f"other sizes, the original model raises or runs other ops in {mode} mode"
                    )
                try:
                    return self._programs.at(mode, point)
                except ArgumentError as problem:
                    raise ShapeError(f"this graph cannot take inputs of shapes {shapes}: {problem}") from None
        wanted = (", ".join("any" if isinstance(n, Formula) else str(n) for n in shape) for shape in saved)
        raise ShapeError(
            f"this graph takes inputs of shape ({') and ('.join(wanted)}), but got {got}; "
            "save_graph's free_dims says which sizes may change"
        )

    def extra_repr(self) -> str:
        return f"{len(self._programs.model.programs['eval'].graph.nodes)} ops"


class StatefulGraphModule(GraphModule):
    """A class of its own, because the trainer treats a model that overrides `reset_state` differently."""

    def reset_state(self) -> None:
        with no_grad():
            _call(self._programs.at("reset", self._programs.model.points[0]), [], *self._stored())


def _as_saved(input: Tensor, dtype: DType) -> Tensor:
    """Any float stands for float32, and any integer for int32 or int64."""
    if not (input.dtype.is_integer and dtype in INDICES):
        return input.float() if input.is_floating_point() else input
    made = input.to(dtype)
    if dtype.rank >= input.dtype.rank:
        return made
    return require(made == input, made, f"this graph takes {dtype}, and an input does not fit that")


def _unused_name(owner: Module, name: str) -> str:
    if not name or name in vars(owner) or owner._table_of(name):
        raise ArgumentError(f"the name {name!r} cannot be that of a tensor or a layer")
    return name


class _Tensor:
    def __repr__(self) -> str:
        return "tensor"


def _describe_outline(outline: str, count: int) -> str:
    return repr(unflatten_nested(outline, [_Tensor()] * count))


def _call(
    program: ExportedProgram, inputs: Sequence[Tensor], stored: dict[str, Tensor], backend: Backend
) -> list[Tensor]:
    outer = dict(zip(program.inputs, inputs, strict=True))
    outer |= {value: stored[name] for value, name in zip(program.graph.state, program.names, strict=True)}
    gradients = {leaf: view for leaf, view in program.gradients if needs_grad(outer[leaf])}
    sources = [view.value for view in gradients.values()]
    forward = program.nodes_for(program.forward_outputs)
    made = {value for node in forward for value in node.outputs}
    backward = [node for node in program.nodes_for(sources) if node.outputs[0] not in made]
    needed = dict.fromkeys([*sources, *(each.value for node in backward for each in node.operands())])
    saved = [value for value in needed if value in made or value in outer]

    with no_grad():
        values = {value: packed(x if x.dtype.name in DTYPES else x.float()) for value, x in outer.items()}
        values |= {value: values[value].clone() for value, _ in program.writes}  # they are about to change
        _run(forward, values, {*program.forward_outputs, *saved}, backend)
        results = _owned(program.results, values, {*outer, *saved})
        for value, view in program.writes:
            outer[value].copy_(_viewed(view, values))

    def rule(*received: Any) -> list[Tensor]:
        arriving, known = received[: len(program.seeds)], received[len(program.seeds) :]
        values: Values = dict(zip(saved, known, strict=True))
        for value, each in zip(program.graph.arguments[len(program.inputs) :], arriving, strict=True):
            values[value] = filled(value.shape, 0, float32, backend) if each is None else packed(each)
        _run(backward, values, set(sources), backend)
        found = _owned(list(gradients.values()), values, set(saved))
        return [each.to(dtype) for each, dtype in zip(found, dtypes, strict=True)]

    leaves = [outer[leaf] for leaf in gradients]
    dtypes, kept = [leaf.dtype for leaf in leaves], [values[value] for value in saved]
    if grad_fn := track_many("a saved graph", [results[seed] for seed in program.seeds], leaves, rule, *kept):
        grad_fn.is_once_differentiable = True
    return results


def _viewed(view: Operand, values: Values) -> Tensor:
    return alias(values[view.value], view.layout)


def _owned(views: Sequence[Operand], values: Values, taken: set[Value]) -> list[Tensor]:
    """Tensors that can be written to without changing anything else."""
    taken, tensors = set(taken), []
    for view in views:
        viewed = _viewed(view, values)
        tensors.append(viewed.clone() if view.value in taken else packed(viewed))
        taken.add(view.value)
    return tensors


def _run(nodes: Sequence[Node], values: Values, kept: set[Value], backend: Backend) -> None:
    last_readers = {each.value: node for node in nodes for each in node.operands()}
    for node in nodes:
        inputs = [
            _viewed(x, values) if isinstance(x, Operand) else _number(node, x, backend) for x in node.inputs
        ]
        specs = [(value.shape, value.dtype) for value in node.outputs]
        outputs = emit_many(node.op, inputs, specs, backend, **node.attrs)
        values.update(zip(node.outputs, outputs, strict=True))
        for value, _ in node.operands():
            if last_readers[value] is node and value not in kept:
                values.pop(value, None)


def _number(node: Node, given: Scalar, backend: Backend) -> Scalar:
    """An integer must fit the device."""
    return scalar(node.op, given.number, given.dtype, backend) if given.dtype.is_integer else given
