"""The Lessons button, and the list that it opens."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from pytensor_wgpu.data.options import quoted

from ..ui import Child, View, controls, h
from ..ui.browser import Files
from .checks import LessonError
from .course import Course
from .lesson import MOST_BYTES, Lesson
from .report import report_button
from .saving import SaveDialog

if TYPE_CHECKING:
    from ..state import Workspace


class LessonsButton(View):
    def __init__(self, work: Workspace, course: Course) -> None:
        super().__init__(work)
        self._course = course

    def render(self) -> Child:
        help = "Short guided experiments; or save this page as a lesson of your own."
        return controls.button("Lessons", self._open, help, kind="quiet", icon="book")

    async def _open(self) -> None:
        self.work.layout.show_dialog(LessonList(self.work, self._course, self._course.offered()))


class LessonList(View):
    title = "Lessons"

    def __init__(self, work: Workspace, course: Course, lessons: dict[str, Lesson]) -> None:
        super().__init__(work)
        self._course, self._lessons = course, lessons

    def render(self) -> Child:
        work, course = self.work, self._course
        return [
            h("ol.lesson-list", (self._entry(*each) for each in self._lessons.items())),
            h(
                "p.aside",
                "A lesson replaces the data and the model. Download your run first if you want to keep it.",
            ),
            h(
                "div.lesson-actions",
                controls.file_button(
                    "Open a lesson file",
                    self._open_file,
                    "A .json file that someone saved as a lesson.",
                    accept=".json",
                    icon="folder",
                ),
                controls.button(
                    "Save as lesson",
                    lambda: work.layout.show_dialog(SaveDialog(work, course)),
                    "This data, model and settings, with your guidance and a goal.",
                    icon="pencil",
                ),
                report_button(work, course),
            ),
        ]

    def _entry(self, name: str, lesson: Lesson) -> Child:
        needs = lesson.needs_webgpu and h("span.badge", "needs WebGPU")
        text = h("strong", lesson.title), needs, h("span.aside", lesson.summary)
        return h(
            "li",
            h(
                "button.entry",
                text,
                type="button",
                aria_label=lesson.title,
                on_click=partial(self._course.open, lesson),
            ),
            controls.button(
                f"Copy the link to {lesson.title}",
                lambda: self.work.notify("The lesson's link is copied."),
                "A link that opens this lesson.",
                icon="link",
                kind="quiet.small.bare",
                copies=self._course.link_to(name),
            ),
            key=name,
        )

    async def _open_file(self, files: Files) -> None:
        if sum(size for _, size in files["files"]) > MOST_BYTES:
            raise LessonError(f"a lesson is at most {MOST_BYTES // 2**20} MiB, and this file is larger")
        for file in (await self.work.browser.receive(files))[:1]:
            failure = f"the lesson {quoted(file.name)} cannot be opened"
            await self._course.open(await self.work.off_loop(Lesson.from_json, file.content, failure))
