"""The lesson that one tab is taking: opening it, its choices, and whether its goal is reached."""

from __future__ import annotations

import json
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, quote

from pytensor_wgpu import Error
from pytensor_wgpu.data import Options
from pytensor_wgpu.data.options import quoted, suggestion
from pytensor_wgpu.data.sources import name_of
from pytensor_wgpu.training import Settings

from ..state import DataChoice, Recipe
from ..state.design import Design
from ..ui import View
from ..views.lens import Lens
from . import library, measuring
from .checks import LessonError
from .goals import Measured
from .lesson import Lesson, Setup

if TYPE_CHECKING:
    from ..state import Workspace

KEPT, FOLLOWED = "lesson", "lesson_link"  # keys of the workspace's extras


class Course:
    """
    Attributes:
        card: shows the lesson in place of the Data card.
        labels: of the chosen option, by each choice's name.
        reached: when the goal was first reached, in words; or None.
    """

    def __init__(self, work: Workspace, lens: Lens) -> None:
        self._work, self.lens = work, lens
        self.lesson: Lesson | None = None
        self.card: View | None = None
        self.labels: dict[str, str] = {}
        self.reached: str | None = None
        self._had_webgpu = True  # when the lesson was opened, which decided its size
        work.on("restore", self._restore)
        work.on("ready", self._follow_link)
        work.on("step", self.check_goal)
        work.on("change", self.check_goal)

    def offered(self) -> dict[str, Lesson]:
        """A teacher's lessons come first, and replace any of ours with the same name."""
        own: dict[str, Lesson] = {}
        with self._work.guarded():
            own = library.teachers()
        return own | {name: lesson for name, lesson in library.shipped().items() if name not in own}

    def link_to(self, name: str) -> str:
        return f"{self._work.browser.address.partition('#')[0].partition('?')[0]}?lesson={quote(name)}"

    @property
    def warning(self) -> str:
        """What the lesson cannot do on this device."""
        if self.lesson and self.lesson.needs_webgpu and self._work.device != "webgpu":
            return "This lesson needs WebGPU, and the page is running on the CPU."
        return "" if self.lesson is None or self._had_webgpu else self.lesson.note_without_webgpu

    # Beginning and ending

    async def open(self, lesson: Lesson) -> None:
        """If its data cannot be loaded, nothing changes."""
        work = self._work
        if lesson.needs_webgpu and work.device != "webgpu":
            try:
                await work.change_device("webgpu")
            except Error as error:
                work.notify(f"This lesson needs WebGPU: {error}", "warning")
        has_webgpu = work.device == "webgpu"
        setup = lesson.setup({}, has_webgpu)
        uploads = None if isinstance(setup.source, str) else list(setup.source)
        choice = DataChoice(str(setup.source), {}, setup.data_seed).with_options(**setup.options)
        choice = choice if uploads is None else replace(choice, name=name_of(uploads), hash="")
        choice = choice.for_design(Design(setup.model))
        await work.apply(Recipe(choice, Design(setup.model), Settings().replace(**setup.settings)), uploads)
        if self.lesson is not None:  # another lesson's curves would only confuse; a visitor's own runs stay
            work.training.earlier, work.training.number = [], 1
        work.select(None)
        work.layout.show_dialog(None)
        self._begin(lesson, {}, has_webgpu, None)

    def _begin(self, lesson: Lesson, labels: dict[str, Any], has_webgpu: bool, reached: str | None) -> None:
        layout = self._work.layout
        self.lesson, self.labels, self._had_webgpu, self.reached = (
            lesson,
            lesson.chosen(labels),
            has_webgpu,
            reached,
        )
        layout.only = None if lesson.controls is None else set(lesson.controls)
        layout.first_card = None if self._needs_data_card() else self.card
        if lesson.view:
            self.lens.open(lesson.view, lesson.layer or "")
        else:
            layout.tab, layout.stage = None, "Diagram"
        self._keep()

    def _needs_data_card(self) -> bool:
        """For a control there, or for the preview of a table or of the lesson's own files."""
        work, of_data = self._work, ["data", "upload", *(each.name for each in fields(Options))]
        is_table = work.data is not None and work.data.kind in ("table", "series")
        return is_table or work.choice.is_upload or any(map(work.layout.shows, of_data))

    def leave(self) -> None:
        """The data and the model stay, with every control back."""
        self.lesson = self._work.layout.only = self._work.layout.first_card = None
        self._work.extras.pop(KEPT, None)

    async def _follow_link(self) -> None:
        """Once for a tab: a reload must not replace the work that was done since."""
        work = self._work
        name = parse_qs(work.browser.query.removeprefix("?")).get("lesson", [None])[0]
        if name is None or work.extras.get(FOLLOWED) == name:
            return
        if name not in (lessons := self.offered()):
            raise LessonError(f"there is no lesson {quoted(name)} here. {suggestion(name, lessons)}")
        await self.open(lessons[name])
        work.extras[FOLLOWED] = name

    def _keep(self) -> None:
        assert self.lesson is not None
        state = {"labels": self.labels, "webgpu": self._had_webgpu, "reached": self.reached}
        self._work.extras[KEPT] = {"file": self.lesson.outline, **state}

    def _restore(self) -> None:
        match self._work.extras.get(KEPT):
            case {
                "file": file,
                "labels": dict(labels),
                "webgpu": bool(webgpu),
                "reached": str() | None as reached,
            }:
                lesson = Lesson.from_json(
                    json.dumps(file), "the lesson that this browser kept cannot be opened"
                )
                self._begin(lesson, labels, webgpu, reached)
            case _:
                self.leave()

    # Taking it

    async def choose(self, name: str, label: str) -> None:
        """Begins a new run. Only what the choice decides changes; the student's other changes stay."""
        work, lesson = self._work, self.lesson
        assert lesson is not None
        old = lesson.setup(self.labels, self._had_webgpu)
        self.labels = self.labels | {name: label}
        try:
            await work.apply(_moved(work.recipe, old, lesson.setup(self.labels, self._had_webgpu)))
        except Error:
            self.labels = work.extras[KEPT]["labels"]
            raise
        self._keep()

    def measured(self) -> Measured:
        trainer = self._work.trainer
        probed = self.lens.measured if self.lens.current else {}
        return {} if trainer is None else {**measuring.reported(trainer), **probed}

    async def measure(self) -> None:
        """Takes the measures of the goal that need a pass of their own."""
        goal = self.lesson and self.lesson.goal
        if goal and goal.measures & measuring.PROBED and self._work.trainer is not None:
            inspector = await self.lens.inspector()
            found = await measuring.probed(inspector, goal.measures)
            if inspector is self.lens.current:
                self.lens.measured |= found
            self.check_goal()

    def check_goal(self) -> None:
        goal, training = self.lesson and self.lesson.goal, self._work.training
        if goal and self.reached is None and goal.is_reached(self.measured()):
            self.reached = f"in run {training.number}" + f", by step {training.step:,}" * bool(training.step)
            self._keep()


def _moved(recipe: Recipe, old: Setup, new: Setup) -> Recipe:
    """What only the old setup names goes back to its default."""

    def changes(before: dict[str, Any], after: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
        before, after = usual | before, usual | after
        return {name: after.get(name) for name in before | after if after.get(name) != before.get(name)}

    return Recipe(
        recipe.data.with_options(**changes(old.options, new.options, {})),
        recipe.design if old.model == new.model else Design(new.model),
        recipe.settings.replace(**changes(old.settings, new.settings, Settings().to_dict())),
    )
