"""The dialog that shows how data was read, with every decision open to change."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from pytensor_wgpu.data import Dataset
from pytensor_wgpu.data.options import COLUMN_TYPES
from pytensor_wgpu.tasks import TASKS

from ... import words
from ...state import DataChoice
from ...state.intake import change_options
from ...ui import Child, View, controls, h
from ...wording import in_page_words, label_of
from .options import has_text, marked_control, marks_for, problem_callout, report_of

_MAX_COLUMNS = 100
_FORM = ("separator", "decimal", "missing", "date_order", "encoding", "header", "sheet")
_ORDER = (
    *("target", "task", "time", "series", "window", "horizon", "size", "noise", "length"),
    *("image_size", "image_fit", "channels", "tokenizer", "vocab_size", "context", "text"),
    *("val_share", "split", "val_file", *_FORM),
)
_OF_TABLES = {"target", "task", "val_share", "val_file", "time", "series", "window", "horizon", *_FORM} - {
    "sheet"
}
_OF_LINES = {"separator", "header", "encoding"}


def baseline_text(data: Dataset) -> str:
    name, scores = data.baseline.name, data.baseline.scores
    if "accuracy" in scores and not TASKS[data.task].predicts_tokens:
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
        problem, asked = report.get("problem"), [*filter(work.layout.shows, report.get("asked", ()))]
        names = [name for name in self._options(choice, report) if work.layout.shows(name)]
        names.sort(key=lambda name: asked.index(name) if name in asked else len(asked))
        fields = [marked_control(work, name, choice.options, report, asked) for name in names]
        stays = " Until then, your earlier data stays." * (work.data is not None)
        return h(
            "div.reading-sheet",
            h("p", h("strong", report["name"]), [f" · {each}" for each in _summary(report)]),
            problem and problem_callout(problem, stays),
            fields and h("div.fields", fields),
            [controls.callout("warning", in_page_words(each)) for each in report["warnings"]],
            "columns" in report and "files" not in report and self._columns(choice, report, asked),
            "lines" in report and _lines(report["lines"]),
            _classes(report),
            "credit" in report and h("p.muted", f"Data: {report['credit']}"),
        )

    def _options(self, choice: DataChoice, report: Mapping[str, Any]) -> list[str]:
        """Those that apply to the data as they are read."""
        work = self.work
        if work.unusable or work.data is None:
            usable = set(choice.options) | ({"sheet"} & report.keys())
            if report["kind"] == "table" and choice.is_upload:
                usable |= _OF_TABLES if "columns" in report else _OF_LINES
            if "sheet" in usable:
                usable -= {"separator", "encoding"}
        else:
            usable = set(work.data.options) - ({"image_size", "channels"} if work.data.encoder else set())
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
        if choice.is_upload:  # a note may advise an option that would have the files read in another way
            notes = " ".join(map(in_page_words, report["warnings"]))
            usable |= {name for name in _ORDER if f"“{label_of(name)}”" in notes and name != "val_file"}
        return [name for name in _ORDER if name in usable or name in report.get("asked", ())]

    def _columns(self, choice: DataChoice, report: Mapping[str, Any], asked: list[str]) -> Child:
        types, is_read = choice.options.get("types", {}), "role" in report["columns"][0]
        wanted = report.get("asked_column") or report["columns"][0]["name"]

        async def retype(name: str, kind: str | None) -> None:
            changed = {each: given for each, given in (types | {name: kind}).items() if given}
            await change_options(self.work, types=changed or None)

        def type_of(column: Mapping[str, Any]) -> Child:
            name = column["name"]
            kind = types.get(name, column["type"])
            if not self.work.layout.shows("types"):
                return kind
            marks = marks_for("types", asked) if name == wanted else {}
            chooser = controls.bare_select(
                f"Type of {name}",
                kind,
                partial(retype, name),
                "How this column becomes inputs; 'ignore' leaves it out.",
                COLUMN_TYPES if is_read else {None: "automatic"} | {each: each for each in COLUMN_TYPES},
                **marks,
            )
            return h("div.option", chooser, classes={"asked": bool(marks)})

        def row(place: int, column: Mapping[str, Any]) -> list[Child]:
            cells = [h("strong.column-name", column["name"]), type_of(column)]
            if is_read:
                role = h(f"span.badge.{column['role']}", column["role"])
                cells += [role, f"{column['missing']:,}", h("span.muted", _facts(column))]
            return [*cells, " · ".join(each[place] or "–" for each in report["preview"][:3])]

        shown = [
            each
            for each in enumerate(report["columns"])
            if each[0] < _MAX_COLUMNS or each[1]["name"] == wanted
        ]
        header = ("Column", "Type", *("Use", "Missing", "Values") * is_read, "First rows")
        others = len(report["columns"]) - len(shown)
        return (
            controls.table(header, (row(*each) for each in shown), "Columns"),
            others > 0 and h("p.muted", f"And {words.plural(others, 'more column')}."),
        )


def _lines(lines: list[str]) -> Child:
    return controls.table(("Line", "As the file has it"), list(enumerate(lines, 1)), "The first lines")


def _summary(report: Mapping[str, Any]) -> list[str]:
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
    return parts


def _facts(column: Mapping[str, Any]) -> str:
    if "why" in column:
        return in_page_words(f"left out: {column['why']}").rstrip(".")
    if "categories" in column:
        return (
            f"{column['distinct']:,}: {', '.join(column['categories'][:4])}{', …' * (column['distinct'] > 4)}"
        )
    if column.get("min") is None:
        return ""
    low, high = (
        words.figure(each, 5) if isinstance(each, float) else each for each in (column["min"], column["max"])
    )
    return f"{low} to {high}"


def _classes(report: Mapping[str, Any]) -> Child:
    counts = list(report.get("class_counts", {}).items())[:60]
    return counts and h("div.chips", (h("span.badge", f"{name} · {count:,}") for name, count in counts))
