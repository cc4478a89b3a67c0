"""A student's report: one HTML page with the model, curves and scores. It has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date
from functools import partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.training import Settings

from ..panels.results.curves import overlaid
from ..state.recipe import differences
from ..ui import Child, Element, controls, h, palette, words
from ..views import plots
from . import library
from .goals import MEASURES
from .measuring import of_last_weights
from .prose import marked

if TYPE_CHECKING:
    from ..state import Workspace
    from .course import Course

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = Path(__file__).with_name("report.style")  # not .css, which the playground would load too
_SCORES = (
    "val_accuracy",
    "val_exact_match",
    "val_r2",
    "val_bits_per_byte",
    "val_loss",
    "train_loss",
    "steps",
)
_ALWAYS_LISTED = ("optimizer", "lr", "batch_size", "steps", "seed")


def report_button(work: Workspace, course: Course, kind: str = "") -> Element:
    download, help = partial(_download, work, course), "One page with the model, its curves and its scores."
    return controls.button("Download report", download, help, icon="download", kind=kind)


async def _download(work: Workspace, course: Course) -> None:
    name = library.link_name(course.lesson.title if course.lesson else work.choice.name)
    await work.browser.download(f"{name}-report.html", report_of(work, course))


def report_of(work: Workspace, course: Course) -> str:
    if (
        work.data is None
        or work.spec is None
        or not (work.training.step or course.reached or work.training.earlier)
    ):
        raise ArgumentError("there is nothing to report yet; train first")
    report = work.training.attempt.report
    title = course.lesson.title if course.lesson else f"A network trained on {work.data.name}"
    device = "WebGPU" if report.get("device", work.device) == "webgpu" else "the CPU"
    head = h(
        "head",
        h("meta", charset="utf-8"),
        h("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        h("meta", name="viewport", content="width=device-width"),
        h("title", title),
    )
    body = h(
        "body",
        h("h1", title),
        h("p.aside", f"Run {work.training.number}, on {device} · {date.today():%d %B %Y} · pytensor-wgpu"),
        _lesson(course),
        _scores(report),
        _curves(work),
        _model(work),
        _setup(work),
        _earlier(work),
    )
    style = f"<style>:root{{{palette.LIGHT.variables()}}}{_STYLE.read_text(encoding='utf-8')}</style></head>"
    styled_head = html_of(head).removesuffix("</head>") + style
    return f'<!doctype html>\n<html lang="en">{styled_head}{html_of(body)}</html>\n'


def html_of(node: Element | str) -> str:
    """Every text and every attribute's value is escaped."""
    if isinstance(node, str):
        return escape(node.encode(errors="replace").decode())
    attributes = "".join(f' {name}="{escape(str(value))}"' for name, value in node.attributes.items())
    closing = "" if node.tag == "meta" else f"</{node.tag}>"
    return f"<{node.tag}{attributes}>{''.join(map(html_of, node.children))}{closing}"


def _table(header: Sequence[str], rows: Iterable[Sequence[Child]]) -> Element:
    body = (h("tr", (h("td", cell) for cell in row)) for row in rows)
    return h("table", h("tr", (h("th", each) for each in header)), body)


def _lesson(course: Course) -> Child:
    if (lesson := course.lesson) is None:
        return None
    goal, measured = lesson.goal, course.measured()
    chosen = " · ".join(f"{each.label}: {course.labels[each.name]}" for each in lesson.choices)
    verdict = f"Goal reached, {course.reached}" if course.reached else "Goal not reached yet"
    return h(
        "div.goal",
        goal and h("strong", verdict),
        goal
        and [
            h("p", f"{each}: now {MEASURES[each.measure].shown(measured.get(each.measure))}")
            for each in goal.conditions
        ],
        goal and course.reached and h("p", marked(goal.conclusion)),
        h("p.aside", chosen or lesson.summary),
        classes={"reached": bool(course.reached)},
    )


def _scores(report: dict[str, Any]) -> Child:
    best = ""
    if report.get("best_step", 0) < report.get("last_val_step", 0):
        loss = MEASURES["val_loss"].shown(report["val_loss"])
        best = f"The validation loss was lowest at step {report['best_step']:,}: {loss}."
    report = of_last_weights(report)
    known = [name for name in _SCORES if report.get(name) is not None]
    cards = (
        h("div", h("span.aside", MEASURES[name].label), h("strong", MEASURES[name].shown(report[name])))
        for name in known
    )
    baseline = dict(report.get("baseline", {}))
    name = baseline.pop("name", None)
    scores = ", ".join(
        f"{key} {MEASURES[f'val_{key}'].shown(value)}"
        for key, value in baseline.items()
        if f"val_{key}" in MEASURES
    )
    return [
        h("h2", "Scores"),
        h("div.scores", cards),
        best and h("p.aside", best),
        name and h("p.aside", f"The baseline ({name}) scores: {scores}."),
    ]


def _curves(work: Workspace) -> Child:
    curves = work.training.attempt.curves()

    def earlier(curve: str) -> list[plots.Line]:
        runs = enumerate(overlaid(work))
        return [
            plots.Line(f"run {each.number}", *each.curves[curve], f"var(--c{2 + n % 6})", True)
            for n, each in runs
        ]

    def figure(title: str, lines: list[plots.Line], log: bool = False) -> Child:
        return h(
            "figure",
            h("figcaption", title),
            plots.chart(lines, title, log=log, size=(360, 200)),
            plots.legend(lines),
        )

    losses = [
        plots.Line("training", *curves["train"], "var(--c0)"),
        plots.Line("validation", *curves["loss"], "var(--c1)"),
        *earlier("loss"),
    ]
    scores = [plots.Line("this run", *curves["score"], "var(--c1)"), *earlier("score")]
    score = (
        "Validation accuracy" if work.data and (work.data.classes or work.data.tokenizer) else "Validation R²"
    )
    return [h("h2", "Curves"), h("div.curves", figure("Loss", losses, log=True), figure(score, scores))]


def _model(work: Workspace) -> Child:
    summary = work.review.summary
    assert summary is not None and work.spec is not None
    rows = [
        (each.name, each.type, words.shape(each.shape[1:]), f"{each.parameters:,}") for each in summary.nodes
    ]
    return [
        h("h2", "Model"),
        _table(
            ["Layer", "Type", "Output", "Parameters"], [*rows, ("total", "", "", f"{summary.parameters:,}")]
        ),
        h("details", h("summary", "As Python"), h("pre", work.spec.to_python())),
    ]


def _setup(work: Workspace) -> Child:
    assert work.data is not None
    data, usual = work.data, Settings().to_dict()
    options = [f"{name} {value}" for name, value in work.choice.options.items() if name != "points"]
    sizes = f"{data.task}, {len(data.train):,} training and {len(data.validation):,} validation examples"
    settings = work.settings.to_dict().items()
    listed = [f"{name} {value}" for name, value in settings if name in _ALWAYS_LISTED or value != usual[name]]
    return [
        h("h2", "Data and settings"),
        h("p", h("strong", data.name), ": ", ", ".join([sizes, *options])),
        h("p", ", ".join(listed)),
    ]


def _earlier(work: Workspace) -> Child:
    rows = [
        (
            each.number,
            ", ".join(differences(each.recipe, work.recipe)) or "nothing",
            f"{each.step:,}",
            words.number(each.last("loss")),
            words.number(each.last("score")),
        )
        for each in work.training.earlier
    ]
    return rows and [
        h("h2", "Earlier runs"),
        _table(["Run", "What differed", "Steps", "Validation loss", "Score"], rows),
    ]
