"""The camera's preview and its controls, for the editor of classes and for live predictions."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from pytensor_wgpu.training.async_utils import IN_BROWSER

from ..state import Workspace
from ..state.camera import PROBLEMS
from ..ui import Child, controls, h, icon


def preview(work: Workspace, **attributes: Any) -> Child:
    """While it is on the screen and the camera is wanted, the camera runs."""
    camera = work.layout.camera
    if not camera.is_wanted:
        label = "Try again" if camera.problem else "Turn on the camera"
        help = "Your browser will ask you first. The camera is on only while you see its picture."
        button = controls.button(label, camera.turn_on, help, kind="primary.small", key="camera on")
        return h("div.viewfinder", icon("camera"), button)
    video = h(
        "video",
        autoplay=True,
        playsinline=True,
        muted=True,
        disablepictureinpicture=True,
        aria_label="The camera's picture",
        data_camera=camera.chosen,
        on_camera=camera.report,
        **attributes,
    )
    return h("div.viewfinder", h("p", "Waiting for the camera. Allow it, if your browser asks."), video)


def camera_controls(work: Workspace) -> Child:
    camera = work.layout.camera
    if not camera.is_wanted:
        return None
    choice = len(camera.names) > 1 and controls.bare_select(
        "Which camera", camera.chosen or camera.running, camera.turn_on, "Use another camera.", camera.names
    )
    return choice, controls.button("Turn off", camera.turn_off, "Turn the camera off.", kind="small")


def camera_problem(work: Workspace) -> Child:
    problem = work.layout.camera.problem
    return problem and h(
        "div.camera-problem",
        controls.callout("warning", PROBLEMS[problem], " Files work without it."),
        role="alert",
    )


def destination(work: Workspace, is_kept: bool) -> Child:
    """Says where the pictures go."""
    if IN_BROWSER:
        text = "Your pictures stay in this browser."
    else:
        server = urlsplit(work.browser.address).netloc
        kept = "It holds them while this tab is open." if is_kept else "It does not keep them."
        text = f"Your pictures are sent to the server {server}. {kept}"
    return h("p.destination-note", icon("lock" if IN_BROWSER else "upload"), h("span", text))
