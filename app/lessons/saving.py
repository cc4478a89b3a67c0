"""Saves the page's data, model and settings, with a teacher's words, as one lesson file."""

from __future__ import annotations

from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

from pytensor_wgpu.data import Options
from pytensor_wgpu.training import Settings

from ..ui import Child, View, controls, h
from ..views.lens import STAGE
from . import library
from .checks import LessonError
from .course import Course
from .goals import MEASURES
from .lesson import Setup, written

if TYPE_CHECKING:
    from ..state import Workspace

CONTROLS = {
    "data": "Choice of data",
    "upload": "Own files",
    "noise": "Noise",
    "size": "Size",
    "features": "Input features",
    "builder": "Layers",
    "optimizer": "Optimizer",
    "lr": "Learning rate",
    "batch_size": "Batch size",
    "weight_decay": "Weight decay",
    "l1": "L1 penalty",
    "steps": "Steps",
    "seed": "Seed",
    "device": "Device",
    "export": "Export",
}
# Each of these stands for all the controls of its kind that have no box of their own.
OTHERS = {
    label: {each.name for each in fields(kind)} - set(CONTROLS)
    for label, kind in [("Other data options", Options), ("Other settings", Settings)]
}
BOXES = {label: {name} for name, label in CONTROLS.items()} | OTHERS
EVERY_CONTROL = set[str]().union(*BOXES.values())


class SaveDialog(View):
    title = "Save as lesson"

    def __init__(self, work: Workspace, course: Course) -> None:
        super().__init__(work)
        self._lens, lesson = course.lens, course.lesson
        self.name, self.summary = (lesson.title, lesson.summary) if lesson else ("", "")
        self.guidance = "\n".join(lesson.guidance) if lesson else ""
        self.measure: str | None = None
        self.bound: str | None = None
        self.conclusion = ""
        self.shown = set(EVERY_CONTROL if work.layout.only is None else work.layout.only)

    def render(self) -> Child:
        goals = {None: "No goal"} | {
            name: f"{MEASURES[name].label}, at {'least' if MEASURES[name].more_is_better else 'most'}"
            for name in _measures_for(self.work)
        }
        guidance = h(
            "textarea",
            value=self.guidance,
            rows=5,
            aria_label="Guidance",
            on_change=partial(self.set, "guidance"),
            placeholder="What is this about?\n1. Press **Train**.\n2. Now halve the `lr`.",
        )
        toggles = (
            controls.toggle(
                label,
                bool(names & self.shown),
                partial(self._show, names),
                "Whether students see this control.",
            )
            for label, names in BOXES.items()
        )
        return h(
            "div.lesson-form",
            h(
                "div.pair",
                controls.text(
                    "Title",
                    self.name,
                    partial(self.set, "name"),
                    "It also names the file and its link.",
                    maxlength=80,
                ),
                controls.text(
                    "Summary",
                    self.summary,
                    partial(self.set, "summary"),
                    "One line for the list of lessons.",
                    maxlength=200,
                ),
            ),
            controls.field(
                "Guidance",
                guidance,
                "A paragraph to a line. Number a line to make it a task. **Bold** and `code` work.",
            ),
            h(
                "div.pair",
                controls.select(
                    "Goal", self.measure, partial(self.set, "measure"), "What the page checks.", goals
                ),
                self.measure
                and controls.text(
                    "Bound", self.bound, partial(self.set, "bound"), "A number, such as 0.3 or 95%."
                ),
            ),
            self.measure
            and controls.text(
                "Conclusion",
                self.conclusion,
                partial(self.set, "conclusion"),
                "Shown once the goal is reached.",
            ),
            h("fieldset", h("legend.label", "Controls that students see"), toggles),
            h(
                "div.lesson-actions",
                h("p.aside", self._contents()),
                controls.button(
                    "Download the lesson",
                    self._save,
                    "One .json file, to hand out or to serve with --lessons.",
                    kind="primary",
                    icon="download",
                ),
            ),
        )

    def _contents(self) -> str:
        choice = self.work.choice
        data = f"a copy of {choice.name}, which every student can read" if choice.is_upload else choice.name
        return f"It holds the untrained model, the settings, and {data}."

    def _show(self, names: set[str], is_shown: bool) -> None:
        self.shown = self.shown | names if is_shown else self.shown - names

    async def _save(self) -> None:
        if not self.name.strip():
            raise LessonError("give the lesson a title")
        is_inspecting = self.work.layout.stage == STAGE
        parts = {
            "title": self.name.strip(),
            "summary": self.summary.strip(),
            "guidance": [line.strip() for line in self.guidance.splitlines() if line.strip()],
            "goal": self._goal(),
            "controls": None if self.shown >= EVERY_CONTROL else sorted(self.shown),
            "view": self._lens.view if is_inspecting else None,
            "layer": self._lens.path if is_inspecting and self._lens.path else None,
        }
        content = await self.work.off_loop(partial(written, setup_of(self.work), **parts))
        await self.work.browser.download(f"{library.link_name(self.name)}.json", content)
        self.work.layout.show_dialog(None)

    def _goal(self) -> dict[str, Any] | None:
        if self.measure is None:
            return None
        typed, measure = (self.bound or "").strip(), MEASURES[self.measure]
        try:
            bound = float(typed.removesuffix("%")) / (100 if typed.endswith("%") else 1)
        except ValueError:
            raise LessonError("the goal needs a bound: a number such as 0.3, or 95%") from None
        if measure.more_is_better and measure.format.endswith("%") and bound > 1:
            raise LessonError(f"a share cannot reach {bound:g}; did you mean {bound:g}%?")
        condition = {"measure": self.measure, "at_least" if measure.more_is_better else "at_most": bound}
        return {"conditions": [condition], "conclusion": self.conclusion.strip()}


def setup_of(work: Workspace) -> Setup:
    if work.data is None:
        raise LessonError(work.lack_of_data)
    if work.start is not None:
        raise LessonError("a lesson cannot hold pretrained weights; choose a model that starts untrained")
    usual, choice = Settings().to_dict(), work.choice
    named = work.settings.replace(steps=work.settings.steps)  # a lesson runs as long as its teacher says
    settings = {name: value for name, value in named.to_dict().items() if value != usual[name]}
    source = tuple(work.uploads) if choice.is_upload else choice.name
    return Setup(source, dict(choice.options), work.design.to_dict(), settings, choice.seed)


def _measures_for(work: Workspace) -> list[str]:
    by_task = {
        "classification": ["val_accuracy"],
        "sequence": ["val_exact_match", "val_accuracy"],
        "language": ["val_bits_per_byte", "val_accuracy"],
        "generation": ["sample_fit"],
    }
    return [
        *by_task.get(work.data.task if work.data else "", ["val_r2"]),
        "val_loss",
        "loss_share",
        "dead_share",
        "steps",
    ]
