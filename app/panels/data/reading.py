"""The dialog that shows how data was read, with every decision open to change."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.data.options import COLUMN_TYPES

from ...state import DataChoice
from ...ui import Child, View, controls, h, words
from .options import has_text, option_control, report_of

_MOST_COLUMNS = 100
_FORM = ("separator", "decimal", "missing", "date_order", "encoding", "header", "sheet")
_ORDER = (
    *("target", "task", "time", "series", "window", "horizon", "size", "noise", "length"),
    *("image_size", "channels", "tokenizer", "vocab_size", "context", "text"),
    *("val_share", "split", "val_file", *_FORM),
)
_OF_UNUSABLE = {"target", "task", "val_share", *_FORM} - {"sheet"}
_OF_SERIES = {"time", "series", "window", "horizon"}


def baseline_text(data: Dataset) -> str:
    name, scores = data.baseline.name, data.baseline.scores
    if "accuracy" in scores and data.tokenizer is None:
        return f"{scores['accuracy']:.0%}, {name}"
    return f"loss {words.number(scores['loss'])}, {name}"


class ReadingDialog(View):
    title = "How it was read"

    def render(self) -> Child:
        work = self.work
        if work.unusable is None and work.data is None:
            return h("p", work.lack_of_data)
        choice, report = (
            (work.unusable.choice, work.unusable.report) if work.unusable else (work.choice, report_of(work))
        )
        problem = report.get("problem")
        return h(
            "div.reading-sheet",
            h("p", h("strong", report["name"]), f" · {_summary(report)}"),
            problem
            and controls.callout(
                "error", words.sentence(problem), " Until this is mended, your earlier data stays."
            ),
            [controls.callout("warning", each) for each in report["warnings"][: -1 if problem else None]],
            h(
                "div.fields",
                [
                    option_control(work, name, choice.options, report)
                    for name in self._options(choice, report)
                ],
            ),
            "columns" in report and "files" not in report and self._columns(choice, report),
            _classes(report),
            "credit" in report and h("p.muted", f"Data: {report['credit']}"),
        )

    def _options(self, choice: DataChoice, report: Mapping[str, Any]) -> list[str]:
        """Those that apply to the data as they are read."""
        work = self.work
        if work.unusable or work.data is None:
            usable = _OF_UNUSABLE | _OF_SERIES | ({"sheet"} & report.keys()) | choice.options.keys()
            usable |= {"val_file"}
        else:
            usable = set(work.data.options)
            usable |= {"target"} if choice.is_upload and "text" in usable else set()
        uploads = work.unusable.uploads if work.unusable else work.uploads
        if not choice.is_upload:
            usable -= set() if report["kind"] in ("points", "table") else {"task"}
            usable -= {"split", "val_file", "text", *_FORM}
        elif len(uploads) == 1:
            usable -= {"val_file"}
        if "val_share" in usable and "split" not in choice.options:
            usable -= {"split"}  # no names make one
        if report.get("tokenizer") == "char":
            usable -= {"vocab_size"}
        if report["kind"] == "table" and "files" in report:  # texts in folders have no columns to pick
            usable -= {"target"}
        if report["kind"] == "table" and not has_text(report):
            usable -= {"text"}
        return [name for name in _ORDER if name in usable]

    def _columns(self, choice: DataChoice, report: Mapping[str, Any]) -> Child:
        types = choice.options.get("types", {})

        async def retype(name: str, kind: str) -> None:
            await self.work.change_data(types=types | {name: kind})

        def row(place: int, column: Mapping[str, Any]) -> list[Child]:
            name = column["name"]
            chooser = controls.bare_select(
                f"Type of {name}",
                types.get(name, column["type"]),
                partial(retype, name),
                "How this column becomes inputs; 'ignore' leaves it out.",
                COLUMN_TYPES,
            )
            role = h(f"span.badge.{column['role']}", column["role"])
            first = " · ".join(cells[place] or "–" for cells in report["preview"][:3])
            return [
                h("strong", name),
                chooser,
                role,
                f"{column['missing']:,}",
                h("span.muted", _facts(column)),
                first,
            ]

        columns = report["columns"]
        rows = (row(*each) for each in enumerate(columns[:_MOST_COLUMNS]))
        table = controls.table(("Column", "Type", "Use", "Missing", "Values", "First rows"), rows, "Columns")
        return table, len(columns) > _MOST_COLUMNS and h(
            "p.muted", f"And {len(columns) - _MOST_COLUMNS:,} more columns."
        )


def _summary(report: Mapping[str, Any]) -> str:
    parts = [
        words.plural(report[name], name[:-1])
        for name in ("rows", "images", "files", "conversations")
        if isinstance(report.get(name), int)
    ]
    if report["task"]:
        parts += [
            f"input {words.shape(report['input_shape'])}",
            f"output {words.shape(report['output_shape'])}",
        ]
    if "split" in report:
        parts.append(f"split: {report['split']}")
    return " · ".join(parts)


def _facts(column: Mapping[str, Any]) -> str:
    if "why" in column:
        return f"left out: {column['why']}"
    if "categories" in column:
        return (
            f"{column['distinct']:,}: {', '.join(column['categories'][:4])}{', …' * (column['distinct'] > 4)}"
        )
    if column.get("min") is None:
        return ""
    low, high = (
        f"{each:.5g}" if isinstance(each, float) else each for each in (column["min"], column["max"])
    )
    return f"{low} to {high}"


def _classes(report: Mapping[str, Any]) -> Child:
    counts = list(report.get("class_counts", {}).items())[:60]
    return counts and h("div.chips", (h("span.badge", f"{name} · {count:,}") for name, count in counts))
