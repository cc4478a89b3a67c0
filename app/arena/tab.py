"""The arena's page."""

from __future__ import annotations

from ..state import Workspace
from ..ui import Child, View, h


class ArenaTab(View):
    title = "Arena"

    def __init__(self, work: Workspace, *cards: View) -> None:
        super().__init__(work)
        self._cards = cards

    def render(self) -> Child:
        return h("div.arena", self._cards)
