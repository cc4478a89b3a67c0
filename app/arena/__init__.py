"""The arena's tab, and the zoo's ready examples."""

from __future__ import annotations

from ..state import Workspace
from .contest import Contest
from .examples import ExamplePicker
from .setup import Setup
from .standings import Standings
from .tab import ArenaTab


def register(work: Workspace) -> None:
    contest = Contest(work)
    work.layout.add("tab", ArenaTab(work, Setup(contest), Standings(contest)))
    work.layout.add("model", ExamplePicker(work))
