"""Whole ONNX files: of any module, and of a run with its preprocessing.

The preprocessing becomes ONNX ops, so that the file takes raw values and gives what `predict` prints.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...data import Preprocessor
from ...data.images.framing import Framing
from ...data.preprocessor import FARTHEST, Scaling, Supervised
from ...data.tables.categories import recode
from ...data.tables.preprocessing import Field, TablePreprocessor
from ...ir.graph import Value
from ...nn import Module
from ...training import Run
from ...training.objective import Objective
from ..graphs.capture import Capture, FixedSize, read_now, run_sync
from ..graphs.program import ExportedModel
from .builder import Builder
from .framing import framed
from .network import Network, supports
from .protobuf import FLOAT, STRING
from .text_rows import capture_text_rows

COLUMNS, PREPROCESSING = "pytensor-wgpu.columns", "pytensor-wgpu.preprocessing"

DOUBLE = "float64"
_FAR_FROM_ZERO = 4096  # deviations; beyond, float32 keeps too few digits of a value's distance from the mean


def module_as_onnx(model: Callable[..., Any], inputs: Any, free_dims: Sequence[int] | None) -> bytes:
    capture = Capture(model, inputs, for_training=False, read=read_now, supports=supports)
    try:
        graph = run_sync(capture.graph([0] * capture.has_batch if free_dims is None else free_dims))
    except FixedSize as cause:
        raise FixedSize(f"{cause}, so that size cannot be free; pass free_dims=() for fixed shapes") from None
    return _bare(graph, capture, {})


def _bare(graph: ExportedModel, capture: Capture, metadata: dict[str, str]) -> bytes:
    b = Builder()
    network = Network(b, graph, capture.subject)
    slots = network.program.inputs
    results = network([plain_input(b, _numbered("input", n, slots), slot) for n, slot in enumerate(slots)])
    for n, (value, slot) in enumerate(results):
        b.output(_numbered("output", n, results), value, slot.dtype, slot.shape)
    return b.finish(type(capture.subject.root).__name__, metadata)


def _numbered(name: str, n: int, among: Sequence[Any]) -> str:
    return name if len(among) == 1 else f"{name}_{n}"


def run_as_onnx(run: Run, model: Module, preprocessing: bool) -> tuple[bytes, list[str]]:
    """The file, and notes on how to use it. As in `predict`, the model starts from no carried state."""
    fitted, shape = run.preprocessor, run.data["output_shape"]
    example, is_text = run.example_inputs(), run.task.predicts_tokens
    model.eval().reset_state()

    def outputs(inputs: Any) -> Any:
        per_example = [inputs.shape[1], shape[-1]] if is_text else shape
        return Objective(run.task, tuple(per_example)).outputs(model, inputs)

    if isinstance(fitted, TablePreprocessor) and fitted.encoder:
        capture, graph, of_ids = capture_text_rows(fitted, outputs, example)
    else:
        capture = Capture(outputs, example, for_training=False, read=read_now, supports=supports)
        graph = _with_most_freedom(capture, is_text)
        length = f"{'up to' if len(graph.free) > 1 else 'exactly'} {math.prod(example.shape[1:]):,}"
        of_ids = f"It takes {length} token ids in a row."
    metadata = {PREPROCESSING: json.dumps(fitted.to_json())}
    notes = []
    if fitted.tokenizer is not None:
        notes.append(f"{of_ids} The tokenizer is in its metadata, {PREPROCESSING}.")
    if capture.subject.carries_state:
        notes.append("Each call starts from no carried state, as predict does.")
    if not preprocessing:
        return _bare(graph, capture, metadata), notes

    b = Builder()
    network = Network(b, graph, capture.subject)
    inputs = Inputs(b, network.program.inputs[0])
    given = fitted.export_input(inputs)
    ((value, slot),) = network([given] if isinstance(given, str) else given)
    columns = inputs.columns | add_predictions(b, fitted, value, slot.shape)
    notes += inputs.notes
    notes += [f"Along {name!r}: {_listed(along)}." for name, along in columns.items()]
    return b.finish("model", metadata | {COLUMNS: json.dumps(columns)}), notes


def _with_most_freedom(capture: Capture, is_text: bool) -> ExportedModel:
    if is_text:
        with suppress(FixedSize):  # as of a recurrent layer, whose steps are written out
            return run_sync(capture.graph([0, 1]))
    try:
        return run_sync(capture.graph([0]))
    except FixedSize as cause:
        raise FixedSize(f"{cause}, so the batch size cannot be free") from None


def _listed(names: list[Any], most: int = 12) -> str:
    shown = ", ".join(map(repr, names[:most]))
    if len(names) <= most:
        return shown
    return f"{shown} and {len(names) - most:,} more, in the metadata {COLUMNS}"


class Inputs:
    """What a kind's `export_input` calls. Each method adds the file's inputs, and gives the model's.

    `columns` says, for each input of the file, what lies along its last dimension.
    """

    def __init__(self, builder: Builder, slot: Value) -> None:
        self._b, self._slot = builder, slot
        self.columns: dict[str, list[Any]] = {}
        self.notes: list[str] = []
        builder.layer = "preprocessing"

    def encoded(self, name: str) -> str:
        return plain_input(self._b, name, self._slot)

    def ids(self, columns: list[str]) -> str:
        if len(columns) > 1:
            self.columns["ids"] = columns  # these lie along its middle dimension
        return self.encoded("ids")

    def scaled(self, scaling: Scaling) -> str:
        values = self._b.input("input", _precision([scaling]), self._slot.shape)
        return self._scaled(self._b.cast(values, DOUBLE), scaling)

    def series(self, channels: list[str], window: int, scaling: Scaling) -> str:
        values = self._numbers("series", channels, self._slot.shape[:-1], [scaling])
        return self._scaled(self._filled(values, window), scaling)

    def pixels(self, black: float, white: float, scaling: Scaling, framing: Framing | None = None) -> str:
        b, doc = self._b, f"Images, channels first, from {black:g} to {white:g}."
        shape, unit = self._slot.shape, (white - black) / 255
        if framing is None:
            pixels = b.input("pixels", FLOAT, shape, doc)
        else:
            self.notes.append(
                f"It takes photos of any size with {shape[1]} channel(s), and frames them as predict does: "
                f"{framing}."
            )
            pixels = b.input("pixels", FLOAT, [*shape[:2], "height", "width"], f"{doc} {self.notes[-1]}")
            pixels = framed(b, pixels, framing, are_bytes=(black, white) == (0, 255))
        mean, spread = (np.reshape(each, (-1, 1, 1)) for each in (scaling.mean, scaling.deviation))
        mean, spread = black + mean * unit, spread * unit
        return b("Div", b("Sub", pixels, b.constant(mean, FLOAT)), b.constant(spread, FLOAT))

    def _input(
        self, name: str, dtype: str, columns: list[Any], doc: str, rows: Sequence[Any] = ("batch",)
    ) -> str:
        self.columns[name] = columns
        return self._b.input(name, dtype, [*rows, len(columns)], doc)

    def _numbers(
        self, name: str, columns: list[str], rows: Sequence[Any], scalings: Sequence[Scaling]
    ) -> str:
        doc = "In the data's own units, with NaN where one is missing."
        return self._b.cast(self._input(name, _precision(scalings), columns, doc, rows), DOUBLE)

    def _known(self, values: str) -> str:
        return self._b("Where", self._b("IsNaN", values), self._b.constant(0, DOUBLE), values)

    def _scaled(self, values: str, scaling: Scaling) -> str:
        b = self._b
        centred = b("Sub", values, b.constant(scaling.mean, DOUBLE))
        scaled = b.cast(self._known(b("Div", centred, b.constant(scaling.deviation, DOUBLE))), FLOAT)
        return b("Clip", scaled, *(b.constant(x * FARTHEST, FLOAT) for x in (-1, 1)))

    def _column(self, values: str, place: int) -> str:
        return self._b("Gather", values, self._b.constant([place]), axis=1)

    def _filled(self, series: str, steps: int) -> str:
        """A gap takes the last value before it. Each pass reaches twice as far back."""
        b = self._b
        for distance in (2**n for n in range(math.ceil(math.log2(steps)))):
            earlier = b("Gather", series, b.constant(np.maximum(np.arange(steps) - distance, 0)), axis=1)
            series = b("Where", b("IsNaN", series), earlier, series)
        return series

    def points(self, names: list[str], scaling: Scaling) -> str:
        b = self._b
        points = self._numbers("numbers", ["x", "y"], ["batch"], [scaling])
        x, y = self._column(points, 0), self._column(points, 1)
        features = {"x": x, "y": y, "x²": b("Mul", x, x), "y²": b("Mul", y, y), "xy": b("Mul", x, y)}
        features |= {"sin x": b("Sin", x), "sin y": b("Sin", y)}
        return self._scaled(b("Concat", *map(features.__getitem__, names), axis=1), scaling)

    def table(self, fields: Sequence[Field]) -> str:
        """The columns of one type share an input, so that no name of the user's has to name a tensor."""
        b = self._b
        parts: dict[str, list[str]] = {}
        by_type = {
            kind: [x for x in fields if x.type == kind] for kind in ("number", "category", "date", "text")
        }
        names = {kind: [each.name for each in some] for kind, some in by_type.items()}
        if numbers := by_type["number"]:
            scalings = [x.scaling for x in numbers if x.scaling]
            values = self._numbers("numbers", names["number"], ["batch"], scalings)
            parts |= {x.name: self._amount(x, self._column(values, n)) for n, x in enumerate(numbers)}
        if categories := by_type["category"]:
            doc = "Labels as the metadata spells them. Any other counts as missing."
            values = self._input("categories", STRING, names["category"], doc)
            parts |= {x.name: self._one_hot(x, self._column(values, n)) for n, x in enumerate(categories)}
        if dates := by_type["date"]:
            values = self._input("dates", DOUBLE, names["date"], "Seconds since 1970, or NaN.")
            times = {x.name: self._column(values, n) for n, x in enumerate(dates)}
            parts |= {x.name: self._amount(x, times[x.name], x.since and times[x.since]) for x in dates}
        if words := [[each.name, word] for each in by_type["text"] for word in each.labels]:
            values = self._input("words", FLOAT, words, "1 where a text column has a word, and else 0.")
            for each in by_type["text"]:
                places = [n for n, (column, _) in enumerate(words) if column == each.name]
                parts[each.name] = [b("Gather", values, b.constant(places), axis=1)]
        return b("Concat", *(part for each in fields if each.width for part in parts[each.name]), axis=1)

    def _amount(self, field: Field, values: str, start: str | None = None) -> list[str]:
        b = self._b
        assert field.scaling is not None
        parts = [self._scaled(values, field.scaling)]
        for cycle in field.cycles:
            turns = b("Div", values, b.constant(cycle, DOUBLE))
            phase = b("Mul", b("Sub", turns, b("Floor", turns)), b.constant(2 * math.pi, DOUBLE))
            shifted = b("Add", phase, b.constant([0, math.pi / 2], DOUBLE))  # its sine, then its cosine
            parts.append(b.cast(self._known(b("Sin", shifted)), FLOAT))
        if field.duration and start:
            parts.append(self._scaled(b("Sub", values, start), field.duration))
        return parts + [b.cast(b("IsNaN", values), FLOAT)] * field.spare

    def _one_hot(self, field: Field, cells: str) -> list[str]:
        b = self._b
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        spellings = list(dict.fromkeys(case(label) for label in field.labels for case in cases)) or [""]
        codes = np.maximum(recode(np.arange(len(spellings)), spellings, field.labels), -1).tolist()
        attrs = {"keys_strings": spellings, "values_int64s": codes, "default_int64": -1}
        found = b("LabelEncoder", cells, domain="ai.onnx.ml", **attrs)
        columns = b.constant([*range(len(field.labels)), *[-1] * field.spare])
        return [b.cast(b("Equal", found, columns), FLOAT)]


def _precision(scalings: Sequence[Scaling]) -> str:
    pairs = (pair for each in scalings for pair in zip(each.mean, each.deviation, strict=True))
    return DOUBLE if any(abs(mean) > _FAR_FROM_ZERO * deviation for mean, deviation in pairs) else FLOAT


def plain_input(b: Builder, name: str, slot: Value) -> str:
    """Integers come in as int64, as is usual in ONNX."""
    if slot.dtype.name in ("int8", "int16", "int32"):
        return b.cast(b.input(name, "int64", slot.shape), slot.dtype)
    return b.input(name, slot.dtype, slot.shape)


def add_predictions(b: Builder, fitted: Preprocessor, outputs: str, shape: Sequence[Any]) -> dict[str, Any]:
    """Gives what lies along the last dimension of each output."""
    b.layer = "predictions"
    if not isinstance(fitted, Supervised):
        b.output("logits", outputs, FLOAT, shape, "At each position, scores for the token that follows.")
        return {}
    targets = fitted.targets
    if targets.scaling is None:
        b.output("probabilities", b("Softmax", outputs), FLOAT, shape)
        classes = b.weight("classes", np.array(targets.classes, STRING))
        b.output("label", b("Gather", classes, b("ArgMax", outputs, axis=-1, keepdims=0)), STRING, shape[:-1])
        return {"probabilities": targets.classes}
    dtype, scaling = _precision([targets.scaling]), targets.scaling
    rows = b("Reshape", b.cast(outputs, dtype), b.constant([-1, len(targets.names)]))
    values = b("Add", b("Mul", rows, b.constant(scaling.deviation, dtype)), b.constant(scaling.mean, dtype))
    values = b("Reshape", values, b("Shape", outputs))
    b.output("prediction", values, dtype, shape, "In the data's own units.")
    return {"prediction": targets.names}
