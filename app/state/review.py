"""What a design comes to on some data, with nothing allocated: shapes and sizes, or its first mistake."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace

from pytensor_wgpu.backends.scope import BUDGET_VARIABLE, current_scope, format_bytes
from pytensor_wgpu.data import Dataset
from pytensor_wgpu.models import Spec, SpecError
from pytensor_wgpu.models.spec.summary import NodeSummary, Summary
from pytensor_wgpu.training.assembly import bound_spec

from .design import UNSET, Design, kind_of

OUTPUT = {"type": "Linear", "name": "output", "out_features": "$outputs"}
_COPIES = 2  # of each weight that any training holds: itself and its gradient


@dataclass(frozen=True)
class Mistake:
    """`path` is "" if no one layer is at fault. `mended` is the design after one click on `remedy`."""

    path: str
    problem: str
    fix: str
    remedy: str = ""
    mended: Design | None = None


@dataclass(frozen=True)
class Review:
    """`layers` is by path, with repeats added up. `spec` is None if it cannot be trained."""

    layers: dict[str, NodeSummary] = field(default_factory=dict)
    summary: Summary | None = None
    spec: Spec | None = None
    mistake: Mistake | None = None


def review(design: Design, data: Dataset | None, batch_size: int) -> Review:
    if not design.layers or data is None:
        return Review()
    for path, layer in design.walk():
        if layer.get("layers") == []:
            return Review(mistake=Mistake(path, "this block is empty", "Add a layer inside it."))
    try:
        spec = bound_spec(design.to_dict(), data)
        summary = spec.summary(max(min(batch_size, len(data.train)), 2))
    except SpecError as error:
        return Review(_by_path(error.checked), mistake=_explained(design, error))
    mistake = _misfit(design, data, summary.shapes[0][1:]) or _oversized(summary)
    return Review(_by_path(summary.nodes), summary, None if mistake else spec, mistake)


def _path_of(module: str) -> str:
    return re.sub(r"\.\d+\b", "", module)


def _by_path(rows: list[NodeSummary]) -> dict[str, NodeSummary]:
    found: dict[str, NodeSummary] = {}
    for row in rows:
        if earlier := found.get(path := _path_of(row.name)):
            sizes = ("parameters", "parameter_bytes", "activation_bytes")
            row = replace(row, **{name: getattr(row, name) + getattr(earlier, name) for name in sizes})
        found[path] = row
    return found


def _explained(design: Design, error: SpecError) -> Mistake:
    """Where the library's advice names one edit, that becomes a button."""
    path = _path_of(error.node)
    if design.find(path) is None:
        return Mistake("", error.problem, error.fix)
    mistake = Mistake(path, error.problem, error.fix)
    if missing := re.match(r'Put an? "(Flatten|Embedding)" before it', error.fix):
        layer = {"type": missing[1]} | ({"embedding_dim": 32} if missing[1] == "Embedding" else {})
        return replace(
            mistake, remedy=f"Insert {missing[1]}", mended=design.inserted(layer, "before", path)[0]
        )
    if divisors := re.match(r"Set (\w+) to one of ([\d, ]+)", error.fix):
        name, wanted = divisors[1], (design.find(path) or {}).get(divisors[1], 2)
        nearest = min(map(int, divisors[2].split(",")), key=lambda each: abs(each - wanted - 0.1))
        return replace(mistake, remedy=f"Set it to {nearest}", mended=design.updated(path, {name: nearest}))
    if inferable := re.match(r"Leave (\w+) out", error.fix):
        return replace(mistake, remedy="Infer it", mended=design.updated(path, {inferable[1]: UNSET}))
    return mistake


def _misfit(design: Design, data: Dataset, shape: tuple[int, ...]) -> Mistake | None:
    """Whether the last layer gives what the data asks for."""
    if data.task == "sequence" and shape[1:] == data.output_shape[1:]:
        return None  # the model is made for the longest problem, which these may fall short of
    wanted = (*shape[:1], data.output_shape[-1]) if data.tokenizer else data.output_shape
    if [n for n in shape if n != 1] == [n for n in wanted if n != 1]:
        return None
    last, mended = design.layers[-1], design
    problem = f"the model gives {shape} for each example, and this data needs {data.output_shape}"
    is_flat = len(shape) == 1 or data.tokenizer is not None
    if data.tokenizer and len(shape) != 2:
        return Mistake(last["name"], problem, "Keep a vector for each position, and end in an Output layer.")
    if is_flat and kind_of(last) == "Linear" and shape != (math.prod(wanted),):
        mended, remedy = design.updated(last["name"], {"out_features": "$outputs"}), "Resize it"
        fix = "Give the last layer one output for each thing to predict."
    else:
        remedy, fix = "Add the output", "End in a Linear layer with one output for each thing to predict."
        for layer in [{"type": "Flatten"}] * (not is_flat) + [OUTPUT] * (shape != (math.prod(wanted),)):
            mended = mended.inserted(layer)[0]
    if not data.tokenizer and sum(n != 1 for n in wanted) > 1:
        mended = mended.inserted({"type": "Reshape", "shape": list(wanted)})[0]
    return Mistake(last["name"], problem, fix, remedy, mended)


def _oversized(summary: Summary) -> Mistake | None:
    needed, budget = _COPIES * summary.parameter_bytes, current_scope().memory_budget()
    if needed <= budget:
        return None
    largest = max(reversed(summary.nodes), key=lambda node: node.parameters)
    return Mistake(
        _path_of(largest.name),
        f"training {summary.parameters:,} parameters needs over {format_bytes(needed)}, and the memory "
        f"budget is {format_bytes(budget)}",
        f"Make this layer smaller. Whoever starts the playground sets the budget, with {BUDGET_VARIABLE}.",
    )
