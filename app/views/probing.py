"""The base of every view of a model's insides."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pytensor_wgpu import Error
from pytensor_wgpu.inspection import Inspector

from ..ui import Child, View, controls, h, words
from .lens import Lens

if TYPE_CHECKING:
    from ..state import Workspace

Reading = TypeVar("Reading")


class Probing(View, Generic[Reading]):
    """A subclass says what to `read` of the model, and how to `show` that. It reads only while it is open.

    Attributes:
        name: by which lessons open it.
        help: its tab's line of explanation.
        group: the title of a tab that it shares with others, if any.
    """

    name = help = group = ""
    share = 0.15

    def __init__(self, work: Workspace, lens: Lens) -> None:
        super().__init__(work)
        self.lens = lens
        self.reading: Reading | None = None
        self._source: weakref.ref[Inspector] | None = None
        self._problem = ""

    def applies(self) -> bool:
        """Whether this data and model have anything for it."""
        return True

    @abstractmethod
    async def read(self, inspector: Inspector) -> Reading:
        """A `pw.Error` from it becomes a warning in the view."""

    @abstractmethod
    def show(self, inspector: Inspector, reading: Reading) -> Child:
        """Must be quick, as `render` must."""

    def entry(self) -> Child:
        """Boxes to type in. They stay while there is no reading, so that a new run loses no typing."""
        return None

    def forget(self) -> None:
        """Called when a new run begins."""
        self.reading = None

    def stamp(self) -> Hashable:
        return self.work.revision, self.work.training.step, self.asked()

    async def probe(self) -> None:
        try:
            inspector = await self.lens.inspector()
            if self._source is None or self._source() is not inspector:
                self.forget()
                self._source = weakref.ref(inspector)
            self.reading, self._problem = await self.read(inspector), ""
        except Error as error:
            self._problem = words.sentence(error)

    def render(self) -> Child:
        inspector = self.lens.current
        warning = self._problem and controls.callout("warning", self._problem)
        if inspector is None or self.reading is None or not self._source or self._source() is not inspector:
            return self.entry(), warning or h("p.empty", "Looking inside…", aria_busy=True)
        shown = h(f"div.inside-view.{self.name}-view", warning or None, self.show(inspector, self.reading))
        return self.entry(), shown


def section(title: Child, *content: Child, note: Child = None, **attributes: Any) -> Child:
    return h(
        "section.part", h("header", h("h4", title), note and h("span.aside", note)), content, **attributes
    )
