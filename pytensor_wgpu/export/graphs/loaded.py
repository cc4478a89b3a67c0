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
from ...core.grad_mode import no_grad
from ...core.ops.creation import as_tensor, filled, tensor
from ...core.ops.pointwise import require, scalar
from ...core.recording import active_recording
from ...core.tape import needs_grad, track_many
from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import float32
from ...ir.graph import Scalar
from ...nn import Module, Parameter, report_loss
from .checking import Malformed, check
from .file import slots_of
from .formulas import Formula, Point, evaluated
from .nesting import put_together, take_apart
from .program import DTYPES, GENERATOR, Number, Op, Portable, Program, Ref, Slot, Stored, View
from .vocabulary import INDICES, to_library

KEPT_SIZES = 16
Values = dict[Ref, Tensor]


class _Programs:
    """A graph without its tensors, and its programs at the sizes that were last asked for."""

    def __init__(self, graph: Portable) -> None:
        self.graph = dataclasses.replace(graph, arrays={})
        slots, programs = slots_of(graph.arrays), graph.programs

        @lru_cache(KEPT_SIZES)
        def at(mode: str, point: Point) -> Program:
            program = evaluated(programs[mode], point)
            check(program, slots)
            return program

        self.at = at

    def __deepcopy__(self, memo: object) -> _Programs:
        return self


class Graph(Module):
    """A saved model. Its parameters and buffers have their old names, and gradients reach them."""

    def __init__(self, graph: Portable, device: str | None) -> None:
        super().__init__()
        self._programs = _Programs(graph)
        for entry in graph.stored:
            if entry.kind not in GENERATOR:
                self._add(entry, tensor(graph.arrays[entry.names[0]], device=device))
        self.train(graph.is_training)

    def _add(self, entry: Stored, values: Tensor) -> None:
        is_parameter = entry.kind in ("parameter", "frozen")
        values = Parameter(values, entry.kind == "parameter") if is_parameter else values
        for name in entry.names:
            *path, last = name.split(".")
            owner: Module = self
            for part in path:
                if part not in owner._modules:
                    owner._put("_modules", _free_in(owner, part), Module())
                owner = owner._modules[part]
            owner._put("_parameters" if is_parameter else "_buffers", _free_in(owner, last), values)
            if entry.kind == "constant":
                owner._non_persistent.add(last)

    def forward(self, *args: Any) -> Any:
        graph = self._programs.graph
        given, outline = take_apart(args, "the input")
        if outline != graph.outline:
            wanted, found = (
                _sketch(*x)
                for x in [(graph.outline, len(graph.programs["eval"].arguments)), (outline, len(given))]
            )
            raise ArgumentError(f"this graph was saved for the arguments {wanted}, but got {found}")
        values, backend = self._stored(given)
        inputs = [
            as_tensor(each, device=None if isinstance(each, Tensor) else Device(backend)) for each in given
        ]
        inputs = [
            _as_saved(x, slot) for x, slot in zip(inputs, graph.programs["eval"].arguments, strict=True)
        ]
        program = self._program_for(inputs)
        results = _call(program, values | dict(enumerate(inputs)), backend)
        count = len(results) - len(program.losses)
        for name, loss in zip(program.losses, results[count:], strict=True):
            report_loss(self, loss.clone, name)
        return put_together(program.outline, results[:count])

    def _stored(self, inputs: Sequence[Any] = ()) -> tuple[Values, Backend]:
        members = dict(self.named_parameters(remove_duplicate=False)) | dict(
            self.named_buffers(remove_duplicate=False)
        )
        stored = self._programs.graph.stored
        values: Values = {x.names[0]: members[x.names[0]] for x in stored if x.kind not in GENERATOR}
        first = next((each for each in (*values.values(), *inputs) if isinstance(each, Tensor)), None)
        backend = backend_for(None if first is None else first.device)
        for entry in (each for each in stored if each.kind in GENERATOR):
            key, count = default_generator()._state(backend)
            values[entry.names[0]] = key if entry.kind == "random key" else count
            if recording := active_recording():
                recording.ungated.add(count._storage)
        return values, backend

    def _program_for(self, inputs: Sequence[Tensor]) -> Program:
        graph = self._programs.graph
        mode = "train" if self.training and "train" in graph.programs else "eval"
        slots, shapes = graph.programs[mode].arguments, [tuple(each.shape) for each in inputs]
        for n, (each, slot) in enumerate(zip(inputs, slots, strict=True)):
            if each.dtype.name != slot.dtype:
                raise DTypeError(f"this graph takes {slot.dtype} as input {n}, but got {each.dtype}")
        if all(len(shape) == len(slot.shape) for shape, slot in zip(shapes, slots, strict=True)):
            point = tuple(shapes[argument][dim] for argument, dim in graph.free)
            if 0 not in point and shapes == [evaluated(slot.shape, point) for slot in slots]:
                try:
                    return self._programs.at(mode, point)
                except Malformed as problem:
                    raise ShapeError(f"this graph cannot take inputs of shapes {shapes}: {problem}") from None
        wanted = (
            ", ".join("any" if isinstance(n, Formula) else str(n) for n in slot.shape) for slot in slots
        )
        raise ShapeError(
            f"this graph takes inputs of shape ({') and ('.join(wanted)}), but got "
            f"{' and '.join(map(str, shapes))}; save_graph's free_dims says which sizes may change"
        )

    def extra_repr(self) -> str:
        return f"{len(self._programs.graph.programs['eval'].ops)} ops"


class GraphWithState(Graph):
    """A class of its own, because the trainer treats a model that overrides `reset_state` differently."""

    def reset_state(self) -> None:
        with no_grad():
            _call(self._programs.at("reset", self._programs.graph.points[0]), *self._stored())


def _as_saved(input: Tensor, slot: Slot) -> Tensor:
    """Any float stands for float32, and any integer for int32 or int64."""
    if not (input.dtype.is_integer and slot.dtype in INDICES):
        return input.float() if input.is_floating_point() else input
    made = input.to(DTYPES[slot.dtype])
    if made.dtype.rank >= input.dtype.rank:
        return made
    return require(made == input, made, f"this graph takes {slot.dtype}, and an input does not fit that")


def _number(op: Op, given: Number, backend: Backend) -> Scalar:
    dtype = DTYPES[given.dtype]
    return scalar(op.name, given.value, dtype, backend) if dtype.is_integer else Scalar(given.value, dtype)


def _free_in(owner: Module, name: str) -> str:
    if not name or name in vars(owner) or owner._table_of(name):
        raise Malformed(f"the name {name!r} cannot be that of a tensor or a layer")
    return name


class _Tensor:
    def __repr__(self) -> str:
        return "tensor"


def _sketch(outline: str, count: int) -> str:
    return repr(put_together(outline, [_Tensor()] * count))


def _call(program: Program, outer: Values, backend: Backend) -> list[Tensor]:
    gradients = {leaf: view for leaf, view in program.gradients if needs_grad(outer[leaf])}
    wanted = [view.source for view in (*program.results, *dict(program.writes).values())]
    forward = program.steps_to(wanted)
    made = [number for _, numbers in forward for number in numbers]
    sources = [view.source for view in gradients.values()]
    backward = program.steps_to(sources, made)
    saved = {*sources, *(source for op, _ in backward for source in op.sources())} & {*made, *outer}

    with no_grad():
        values = {ref: packed(x if x.dtype.name in DTYPES else x.float()) for ref, x in outer.items()}
        values |= {name: values[name].clone() for name, _ in program.writes}  # they are about to change
        _run(forward, values, {*wanted, *saved}, backend)
        results = _owned(program.results, values, {*outer, *saved})
        for name, view in program.writes:
            outer[name].copy_(_seen(view, values))
    order = list(saved)

    def rule(*received: Tensor | None) -> list[Tensor]:
        arriving, known = received[: len(program.seeds)], received[len(program.seeds) :]
        values: dict[Ref, Any] = dict(zip(order, known, strict=True))
        for n, (seed, each) in enumerate(zip(program.seeds, arriving, strict=True), len(program.arguments)):
            values[n] = (
                filled(program.results[seed].shape, 0, float32, backend) if each is None else packed(each)
            )
        _run(backward, values, set(sources), backend)
        found = _owned(list(gradients.values()), values, saved)
        return [each.to(dtype) for each, dtype in zip(found, dtypes, strict=True)]

    leaves = [outer[leaf] for leaf in gradients]
    dtypes, kept = [leaf.dtype for leaf in leaves], [values[ref] for ref in order]
    track_many("a saved graph", [results[seed] for seed in program.seeds], leaves, rule, *kept)
    return results


def _seen(view: View, values: Values) -> Tensor:
    return alias(values[view.source], view.layout)


def _owned(views: Sequence[View], values: Values, taken: set[Ref]) -> list[Tensor]:
    """Tensors that can be written to without changing anything else."""
    taken, tensors = set(taken), []
    for view in views:
        tensors.append(_seen(view, values).clone() if view.source in taken else packed(_seen(view, values)))
        taken.add(view.source)
    return tensors


def _run(steps: Sequence[tuple[Op, range]], values: Values, kept: set[Ref], backend: Backend) -> None:
    last_readers = {source: n for n, (op, _) in enumerate(steps) for source in op.sources()}
    for n, (op, numbers) in enumerate(steps):
        specs = [(slot.shape, DTYPES[slot.dtype]) for slot in op.outputs]
        inputs = [_seen(x, values) if isinstance(x, View) else _number(op, x, backend) for x in op.inputs]
        outputs = emit_many(op.name, inputs, specs, backend, **to_library(op.name, op.attrs, op.outputs[0]))
        values.update(zip(numbers, outputs, strict=True))
        for source in op.sources():
            if last_readers[source] == n and source not in kept:
                values.pop(source, None)
