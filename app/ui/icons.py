"""Line icons on a grid of 16, so that the page needs no font."""

from __future__ import annotations

from .elements import Element, h

_PATHS = {
    "play": "M4.5 2.8v10.4L13 8z",
    "pause": "M4 3h2v10H4zM10 3h2v10h-2z",
    "step": "M3.5 3.5v9L10 8zM12.5 3.5v9",
    "reset": "M2.8 8a5.2 5.2 0 1 0 1.7-3.85L2.7 5.8M2.6 2.6v3.3h3.3",
    "undo": "M5.5 3L2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H7",
    "redo": "M10.5 3l3 3-3 3M13.5 6h-7a3.5 3.5 0 0 0 0 7H9",
    "plus": "M8 3.5v9M3.5 8h9",
    "minus": "M3.5 8h9",
    "close": "M4 4l8 8M12 4l-8 8",
    "up": "M8 13V3M4 7l4-4 4 4",
    "down": "M8 3v10M4 9l4 4 4-4",
    "next": "M6 3.5L10.5 8 6 12.5",
    "copy": "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
    "trash": "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
    "book": "M8 4C6.5 2.8 4.5 2.6 2 3v9.5c2.5-.4 4.5-.2 6 1 1.5-1.2 3.5-1.4 6-1V3c-2.5-.4-4.5-.2-6 1v9.5",
    "widen": "M2 8h12M4.8 5.2L2 8l2.8 2.8M11.2 5.2L14 8l-2.8 2.8",
    "lock": "M3.5 7.5h9v6h-9zM5.5 7.5V5a2.5 2.5 0 0 1 5 0v2.5",
    "link": "M6.5 9.5l3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1",
    "download": "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M2.5 13.5h11",
    "upload": "M8 10.5v-8M4.8 5.5L8 2.3l3.2 3.2M2.5 13.5h11",
    "folder": "M2 3.5h4l1.5 2H14v7H2z",
    "sliders": "M2.5 5h11M2.5 11h11M6 3v4M10 9v4",
    "sun": "M8 5.3a2.7 2.7 0 1 0 .01 0M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7"
    "M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
    "moon": "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
    "warning": "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
    "info": "M8 1.8a6.2 6.2 0 1 0 .01 0M8 7.5V11M8 5v.1",
    "check": "M3 8.5l3.2 3.2L13 4.8",
    "pencil": "M2.5 13.5l.8-3.3 7.7-7.7 2.5 2.5-7.7 7.7zM9.5 4l2.5 2.5",
    "shuffle": "M2 4.5h2.5l6 7H14M2 11.5h2.5l6-7H14M12.3 2.8L14 4.5l-1.7 1.7M12.3 9.8l1.7 1.7-1.7 1.7",
    "shelf": "M2 13.5h12M3.5 13.5v-9h2.5v9M6 13.5v-11h2.5v11M9.2 5.2l2.2-.6 2.2 8.2-2.2.6z",
    "camera": "M1.8 5h2.7l1.2-2h4.6l1.2 2h2.7v8H1.8zM8 6.4a2.3 2.3 0 1 0 .01 0",
    "table": "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 3v10",
}


def icon(name: str) -> Element:
    solid = {"solid": name in ("play", "pause")}
    return h("svg.icon", h("path", d=_PATHS[name]), viewBox="0 0 16 16", aria_hidden=True, classes=solid)
