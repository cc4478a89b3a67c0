"""The one Panel component: it carries messages, and holds whatever Bokeh and Panel objects are embedded."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import panel as pn
from panel.custom import Children, JSComponent
from panel.io.state import set_curdoc

from . import palette

APP = Path(__file__).parents[1]
HOLDERS = 12  # embedded objects that can show at once
# They share one scope, in this order: Panel takes a component's code as a single module.
SCRIPTS = ("tree", "painters", "network", "drawing", "files", "storage", "shell")


def _joined(paths: list[Path]) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def _styles() -> str:
    sheets = sorted(APP.glob("*/*.css"), key=lambda path: (path.parent.name != "web", path))
    return palette.stylesheet() + _joined(sheets)


class Shell(JSComponent):
    holders = Children()

    _esm = _joined([APP / "web" / f"{name}.js" for name in SCRIPTS])
    _stylesheets: ClassVar[list[Any]] = [_styles()]

    def __init__(self, receive: Callable[[Any], None]) -> None:
        # A fixed set, since the component would be drawn anew whenever its children changed.
        holders = [pn.Column(sizing_mode="stretch_both", margin=0) for _ in range(HOLDERS)]
        super().__init__(holders=holders, margin=0, sizing_mode="stretch_width")
        self._receive = receive
        self._held: dict[int, int] = {}  # holders by their content's id, the longest unused first

    def _process_bokeh_event(self, doc: Any, event: Any) -> None:
        """As Panel's, but for its busy indicator, which this page lacks and which is slow to update."""
        with set_curdoc(doc):
            self._process_event(event)

    def _handle_msg(self, data: Any) -> None:
        self._receive(json.loads(data))

    def send(self, message: dict[str, Any]) -> None:
        self._send_msg(json.dumps(message, separators=(",", ":")))

    def hold(self, content: Any, in_use: set[int]) -> int:
        """The number of the holder that shows `content`."""
        number = self._held.pop(id(content), None)
        if number is None:
            idle = (key for key, held in self._held.items() if held not in in_use)
            number = len(self._held) if len(self._held) < HOLDERS else self._held.pop(next(idle))
            shown = content if isinstance(content, pn.viewable.Viewable) else pn.panel(content, margin=0)
            self.holders[number].objects = [shown]
        self._held[id(content)] = number
        return number
