"""The visitor's camera, as web/camera.js reports it. The browser runs it only while a preview shows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

_MAX_CAMERAS, _MAX_LABEL = 20, 80
PROBLEMS = {
    "refused": "The browser was not allowed to use the camera. Allow it in this site's settings, at the left "
    "of the address bar, and in your system's privacy settings. Then try again.",
    "missing": "No camera was found. Plug one in, and try again.",
    "busy": "The camera does not start. Close any other program that uses it, such as a video call, and try "
    "again.",
    "unplugged": "The camera has stopped. If it was unplugged, plug it in, and try again.",
    "insecure": "A browser gives its camera only to pages with HTTPS, or on localhost. Open this page at "
    "such an address.",
}


@dataclass
class Camera:
    """
    Attributes:
        is_wanted: the visitor has turned it on.
        chosen, running: the ids of the camera that was chosen, and of the one that runs.
        names: of all cameras, by their ids.
        problem: a key of `PROBLEMS`, if it could not go on.
    """

    is_wanted: bool = False
    chosen: str = ""
    running: str = ""
    names: dict[str, str] = field(default_factory=dict)
    problem: str = ""

    def turn_on(self, id: str | None = None) -> None:
        self.is_wanted, self.problem, self.chosen = True, "", self.chosen if id is None else id

    def turn_off(self) -> None:
        self.is_wanted = False

    def report(self, problem: Any, running: Any, cameras: Any) -> None:
        self.running = str(running)
        self.names = {
            str(id): str(name)[:_MAX_LABEL] or f"Camera {place}"
            for place, (id, name) in enumerate(cameras[:_MAX_CAMERAS], 1)
            if id
        }
        if problem:
            self.is_wanted, self.chosen, self.problem = False, "", problem if problem in PROBLEMS else "busy"
