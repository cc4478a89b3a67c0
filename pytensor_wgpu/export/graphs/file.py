"""An exported model as a safetensors file, with its programs as JSON in the metadata. See docs/export.md."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypedDict

import numpy as np

from ...errors import ArgumentError
from ...files import safetensors
from ...files.atomic import Chunk
from ...ir.dtypes import INT_MAX
from ...ir.graph import Attrs, Graph, Node, Operand, Scalar, Value
from ...ir.layout import Layout, Window
from ...schema import SchemaError, register, structure
from ...typecheck import Length, Range
from .formulas import MAX_FREE_SIZES, MAX_POWER, Formula, evaluated, symbolic_value
from .program import (
    ANY_SIZE,
    DTYPES,
    GENERATOR,
    ExportedModel,
    ExportedProgram,
    Stored,
    check,
    unflatten_nested,
)

FORMAT = 2
GRAPH, VERSION, CHECKSUM = (f"pytensor-wgpu.graph{suffix}" for suffix in ("", ".format", ".sha256"))
MAX_DIMENSIONS = 32

_Index = Annotated[int, Range(0)]
_Size = Annotated[int, Range(1, INT_MAX)]
_DTypeName = Literal["float32", "int64", "int32", "int16", "int8", "uint8", "bool"]
_Count = int | Formula
_Counts = Annotated[tuple[_Count, ...], Length(0, MAX_DIMENSIONS)]
_Spec = tuple[_Counts, _DTypeName]
_View = tuple[int | str, _Counts, _Counts, _Count]
_Number = bool | int | float | Formula
_Window = Annotated[_Counts, Length(5, 5)]
_Attribute = _Number | str | Annotated[tuple[_Count | _Window, ...], Length(0, MAX_DIMENSIONS)]
_Outputs = Annotated[list[_Spec], Length(1)]
_Terms = list[Annotated[list[Annotated[float, Range(-1e100, 1e100)]], Length(2, MAX_FREE_SIZES + 1)]]


class _FormulaRecord(TypedDict, total=False):
    sum: _Terms
    reciprocal: _Terms
    float: Literal["inf", "-inf", "nan"]


class _BoundsRecord(TypedDict, total=False):  # format 1 has none
    bounds: tuple[tuple[_Size, _Size], ...]


class _ProgramRecord(_BoundsRecord):
    arguments: list[_Spec]
    ops: list[tuple[str, list[_View | tuple[_Number, _DTypeName]], dict[str, _Attribute], _Outputs, str]]
    results: list[_View]
    outline: str
    losses: tuple[str, ...]
    writes: list[tuple[str, _View]]
    seeds: tuple[_Index, ...]
    gradients: list[tuple[int | str, _View]]


class _StoredRecord(TypedDict):
    names: Annotated[tuple[str, ...], Length(1)]
    kind: Literal["parameter", "frozen", "buffer", "constant", "random key", "random count"]


class _ModelRecord(TypedDict):
    outline: str
    free: Annotated[tuple[tuple[_Index, _Index], ...], Length(0, MAX_FREE_SIZES)]
    example: tuple[_Size, ...]
    training: bool
    stored: list[_StoredRecord]
    programs: dict[Literal["eval", "train", "reset"], _ProgramRecord]


def checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode(errors="replace"))
    for name in sorted(arrays):
        digest.update(np.asarray(arrays[name], order="C").reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def encode(model: ExportedModel) -> Iterator[Chunk]:
    _check_programs(model)  # a fault of ours must show now, and not when the class is gone
    programs = {mode: _program_record(program) for mode, program in model.programs.items()}
    if programs.get("train") == programs["eval"]:
        del programs["train"]
    record = {
        "outline": model.outline,
        "free": model.free,
        "example": model.points[0],
        "training": model.is_training,
        "stored": [entry._asdict() for entry in model.stored],
        "programs": programs,
    }
    text = json.dumps(record, separators=(",", ":"), allow_nan=False)
    if len(json.dumps(text)) > 0.9 * safetensors.MAX_HEADER_BYTES:
        raise ArgumentError(f"this graph is too long to save: {len(programs['eval']['ops']):,} ops")
    metadata = {VERSION: str(FORMAT), CHECKSUM: checksum(text, model.arrays), GRAPH: text}
    return safetensors.encode(model.arrays, metadata)


def _program_record(program: ExportedProgram) -> dict[str, Any]:
    graph = program.graph
    numbered = [*graph.arguments, *(value for node in graph.nodes for value in node.outputs)]
    refs = {value: n for n, value in enumerate(numbered)} | dict(zip(graph.state, program.names, strict=True))

    def plain(thing: Any) -> Any:
        match thing:
            case Formula(terms, is_reciprocal):
                return {"reciprocal" if is_reciprocal else "sum": [[c, *powers] for c, powers in terms]}
            case Node(op, inputs, attrs, outputs, path):
                return plain([op, inputs, _stored_attrs(op, attrs), outputs, path])
            case Operand(value, layout):
                return plain([refs[value], *layout])
            case Value():
                return [plain(thing.shape), thing.dtype.name]
            case Scalar(number, dtype):
                return [plain(number), dtype.name]
            case tuple() | list():
                return [each if type(each) is int else plain(each) for each in thing]
            case dict():
                return {key: plain(value) for key, value in thing.items()}
        return {"float": repr(thing)} if isinstance(thing, float) and not math.isfinite(thing) else thing

    record = {key: getattr(program, key) for key in ("results", "outline", "losses", "seeds", "bounds")}
    record["writes"] = [(refs[value], view) for value, view in program.writes]
    record["gradients"] = [(refs[value], view) for value, view in program.gradients]
    return plain({"arguments": program.inputs, "ops": graph.nodes} | record)


def _stored_attrs(op: str, attrs: Attrs) -> Attrs:
    """A file has its own names for a layout and for windows. `_library_attrs` is the way back."""
    if op == "assign":
        return attrs["layout"]._asdict()
    return {"windows" if key == "geometry" else key: value for key, value in attrs.items() if key != "size"}


def _library_attrs(op: str, attrs: dict[str, Any], output: Value) -> Attrs:
    match attrs:
        case {"shape": tuple(shape), "strides": tuple(strides), "offset": offset, **rest}:
            return rest | {"layout": Layout(shape, strides, offset)}
        case {"windows": tuple(windows), **rest} if all(type(each) is tuple for each in windows):
            size = {"size": output.shape[2:]} if op == "conv_input_grad" else {}
            return rest | size | {"geometry": tuple(Window(*each) for each in windows)}
    return attrs


def decode(content: Chunk, name: str) -> ExportedModel:
    """Checks all of the file. Errors call it `name`."""
    arrays, metadata = safetensors.decode(content, name)
    if VERSION not in metadata:
        raise ArgumentError(f"{name} holds tensors but no graph; open it with pw.load")
    if metadata[VERSION] not in map(str, range(1, FORMAT + 1)):
        raise ArgumentError(
            f"{name} is a graph in format {metadata[VERSION][:20]!r}, but this version reads formats up to "
            f"{FORMAT}. If it is newer, upgrade pytensor-wgpu."
        )
    if metadata.get(CHECKSUM) != checksum(text := metadata.get(GRAPH, ""), arrays):
        raise ArgumentError(f"{name} is damaged: its checksum does not match")
    try:
        model = _read_model(structure(json.loads(text), _ModelRecord), arrays)
        _check_programs(model)
    except (ValueError, RecursionError) as problem:
        is_explained = isinstance(problem, ArgumentError) and not isinstance(problem, SchemaError)
        cause = problem if is_explained else f"its description is not in the form of a graph: {problem}"
        raise ArgumentError(f"{name} is damaged: {cause}") from None
    return model


def _read_formula(record: Any) -> Any:
    match record:
        case {"float": str(text)}:
            return float(text)
        case {"sum": list(terms)} | {"reciprocal": list(terms)}:
            if all(type(n) is int and 0 <= n <= MAX_POWER for term in terms for n in term[1:]):
                return Formula(tuple((term[0], tuple(term[1:])) for term in terms), "sum" not in record)
    raise ArgumentError(f"a formula needs terms with powers from 0 to {MAX_POWER}")


register(Formula, _FormulaRecord, _read_formula)


def _read_model(record: _ModelRecord, arrays: dict[str, np.ndarray]) -> ExportedModel:
    stored = tuple(Stored(**each) for each in record["stored"])
    names = [name for entry in stored for name in entry.names]
    if len(set(names)) < len(names) or {entry.names[0] for entry in stored} != arrays.keys():
        raise ArgumentError("its tensors are not those that it lists")
    for (name, *_), kind in stored:
        shape, dtype = spec = arrays[name].shape, arrays[name].dtype.name
        if dtype not in (["float32"] if kind == "parameter" else DTYPES) or spec != GENERATOR.get(kind, spec):
            raise ArgumentError(f"{name!r} cannot be a {kind} of {dtype} and shape {shape}")
    state = {name: Value(array.shape, DTYPES[array.dtype.name]) for name, array in arrays.items()}
    free = record["free"]
    programs = {str(mode): _read_program(each, state, len(free)) for mode, each in record["programs"].items()}
    points = (record["example"],)
    return ExportedModel(record["outline"], free, points, programs, stored, arrays, record["training"])


def _read_program(record: _ProgramRecord, state: dict[str, Value], free_count: int) -> ExportedProgram:
    values: dict[int | str, Value] = dict(state.items())

    def declare(shape: Any, dtype: str) -> Value:
        values[len(values) - len(state)] = value = symbolic_value(shape, DTYPES[dtype])
        return value

    def find(ref: int | str) -> Value:
        if ref not in values:
            raise ArgumentError(f"the value {ref!r} is read, but nothing makes it before")
        return values[ref]

    def view(stored: Any) -> Operand:
        return Operand(find(stored[0]), Layout(*stored[1:]))

    if any(seed >= len(record["results"]) for seed in record["seeds"]):
        raise ArgumentError("a gradient arrives for a result that does not exist")
    arguments = [declare(*spec) for spec in record["arguments"]]
    arguments += [declare(record["results"][seed][1], "float32") for seed in record["seeds"]]
    nodes = []
    for op, given, attrs, specs, path in record["ops"]:
        inputs = tuple(Scalar(x[0], DTYPES[x[1]]) if len(x) == 2 else view(x) for x in given)
        outputs = tuple(declare(*spec) for spec in specs)
        nodes.append(Node(op, inputs, _library_attrs(op, attrs, outputs[0]), outputs, path))
    results = list(map(view, record["results"]))
    writes = [(find(name), view(each)) for name, each in record["writes"]]
    gradients = [(find(ref), view(each)) for ref, each in record["gradients"]]
    made = [*results, *(each for _, each in writes + gradients)]
    graph = Graph(arguments, list(state.values()), nodes, [each.value for each in made], {})
    outline, losses, seeds = record["outline"], record["losses"], record["seeds"]
    bounds = record.get("bounds", (ANY_SIZE,) * free_count)
    return ExportedProgram(graph, list(state), results, outline, losses, writes, seeds, gradients, bounds)


def _check_programs(model: ExportedModel) -> None:
    if "eval" not in model.programs:
        raise ArgumentError("it has no program eval")
    point = model.points[0]
    for mode, program in model.programs.items():
        program = evaluated(program, point)
        check(program)
        inputs, count = program.inputs, len(program.results) - len(program.losses)
        if count < 0 or (mode == "reset" and inputs):
            raise ArgumentError(f"its program {mode} takes or gives the wrong tensors")
        unflatten_nested(program.outline, program.results[:count])
        if mode != "reset":
            sizes = {(n, dim): size for n, x in enumerate(inputs) for dim, size in enumerate(x.shape)}
            are_found = tuple(map(sizes.get, model.free)) == point and len(program.bounds) == len(point)
            if not (are_found and isinstance(unflatten_nested(model.outline, inputs), tuple)):
                raise ArgumentError("its free sizes are not those of its inputs")
