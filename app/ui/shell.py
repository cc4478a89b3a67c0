"""The one Panel component, which carries the messages to and from the browser, and holds Bokeh's figures."""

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
MAX_CHARTS = 8  # that can show at once
# They share one scope, in this order: Panel takes a component's code as a single module.
SCRIPTS = ("tree", "painters", "network", "explain", "drawing", "files", "storage", "camera", "shell")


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
        holders = [pn.Column(sizing_mode="stretch_both", margin=0) for _ in range(MAX_CHARTS)]
        super().__init__(holders=holders, margin=0, sizing_mode="stretch_width")
        self._receive = receive

    def _process_bokeh_event(self, doc: Any, event: Any) -> None:
        """As Panel's, but for its busy indicator, which this page lacks and which is slow to update."""
        with set_curdoc(doc):
            self._process_event(event)

    def _handle_msg(self, data: Any) -> None:
        self._receive(json.loads(data))

    def send(self, message: dict[str, Any]) -> None:
        self._send_msg(json.dumps(message, separators=(",", ":")))
