"""One browser tab: its workspace, its views, and the messages between them and the browser."""

from __future__ import annotations

import asyncio
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar
from weakref import WeakSet

import panel as pn

from pytensor_wgpu import Error
from pytensor_wgpu.backends.select import device_notice
from pytensor_wgpu.training.async_utils import IN_BROWSER

from . import table  # noqa: F401 (it fills the registry)
from .panels.frame import Frame
from .state import DataChoice, Recipe, Workspace
from .state.autosave import Autosave
from .state.recipe import LINK_PREFIX
from .state.runs import follow
from .state.workspace import FIRST_DATA
from .ui.figures import Figures
from .ui.renderer import Renderer
from .ui.shell import Shell

TITLE = "pytensor-wgpu playground"
EXTENSIONS = ("views", "chat", "lessons", "arena")  # packages with a `register(work)`

FAST_FRAME, SLOW_FRAME = 1 / 18, 1 / 3  # seconds between frames while training: on the plane, and otherwise
PER_VISITOR = 0.02  # seconds between frames for each tab of the process that is training
# A message takes a server some twenty turns of its event loop. Closer frames would queue ahead of clicks.
TURNS_PER_FRAME = 50
# Each read and write of a socket gives the interpreter to a training thread, by default for 5 ms.
SWITCH_INTERVAL = 3e-4
CONNECTION_PERIOD = 1.0  # seconds between checks that the browser is still connected
MAX_UNSHOWN = 3  # messages that the browser has not finished with


class Page:
    _open: ClassVar[WeakSet[Page]] = WeakSet()
    _turn_seconds: ClassVar[float] = 0.0  # of the server's event loop, lately

    def __init__(self, followed: Path | None = None) -> None:
        """`followed` is a run to show as it is written."""
        self._followed = followed
        self.work = work = Workspace()
        self.shell = Shell(self.receive)
        self._document = pn.state.curdoc
        self._renderer: Renderer | None = None
        self._handled: list[int] = []
        self._unshown = 0
        self._has_changes = self._has_steps = self._is_scheduled = self._is_greeted = False
        self._timer: asyncio.TimerHandle | None = None
        self._last_frame, self._may_probe = 0.0, True
        work.on("change", self._on_change)
        work.on("step", self._on_step)
        work.on("compiling", self._on_step)  # which renders the status line
        work.on("call", self._wake)
        if self._document is not None and self._document.session_context is not None:
            self._document.on_session_destroyed(lambda context: self.close())
            sys.setswitchinterval(min(sys.getswitchinterval(), SWITCH_INTERVAL))

    def receive(self, message: dict[str, Any]) -> None:
        """Handles a message from web/shell.js."""
        if self.work.is_closed:
            return
        match message:
            case {"type": "shown"}:
                self._unshown -= 1
                self._schedule()
            case {
                "type": "event",
                "number": int(number),
                "view": view,
                "handler": name,
                "values": list(values),
            }:
                handler = self._renderer.handler(view, name) if self._renderer else None
                self.work.spawn(self._handle(number, handler, values))
            case {"type": "answer", "number": int(number), "result": result, "problem": problem}:
                self.work.browser.answered(number, result, problem)
            case {"type": "hello"} if not self._is_greeted:
                self._is_greeted = True
                self.work.spawn(self._begin(message))
                self._watch_connection()
            case {"type": "link", "link": str(link)}:
                self.work.spawn(self._open_link(link))
            case {"type": "leave"}:
                self.close()

    async def _begin(self, hello: dict[str, Any]) -> None:
        work, autosave = self.work, Autosave(self.work)
        work.layout.dark = hello["dark"] is True
        work.browser.address, work.browser.query = str(hello["address"]), str(hello["query"])
        Page._open.add(self)
        followed = self._followed
        frame = Frame(work)
        self._renderer = Renderer(frame, Figures(self.shell.holders), self._wake)
        self._wake()
        await work.admitted()
        for name in EXTENSIONS:
            with work.guarded():
                importlib.import_module(f".{name}", __package__).register(work)
        with work.guarded():
            await work.open_device()
            if IN_BROWSER and (notice := device_notice()):
                work.notify(notice, "warning")
        if followed or not await autosave.restore():
            await work.choose_data(DataChoice(FIRST_DATA))
        autosave.watch()
        await self._open_link(str(hello["link"]))
        if followed and not hello["link"]:
            work.following = work.spawn(follow(work, followed))
        frame.is_ready = True
        work.emit("ready")

    def _watch_connection(self) -> None:
        """Bokeh would keep the session for half a minute. A browser that comes back reloads the page."""
        context = self._document and self._document.session_context
        if self.work.is_closed or not (context and context.server_context):
            return
        if context.session.connection_count:
            asyncio.get_running_loop().call_later(CONNECTION_PERIOD, self._watch_connection)
        else:
            self.close()

    async def _open_link(self, link: str) -> None:
        if not link.startswith(LINK_PREFIX):
            if link:
                self.work.notify("This link cannot be opened: it is not one of the playground's.", "error")
            return
        try:
            await self.work.apply(Recipe.from_link(link))
            self.work.notices = [each for each in self.work.notices if each.kind != "info"]
        except Error as error:
            self.work.notify(f"This link cannot be opened: {error}", "error")

    async def _handle(self, number: int, handler: Callable[..., Any] | None, values: list[Any]) -> None:
        try:
            if handler is not None and inspect.isawaitable(outcome := handler(*values)):
                await outcome
        finally:
            self._handled.append(number)

    def _on_change(self) -> None:
        if self._renderer is not None:
            self._renderer.invalidate()
        self._may_probe = True
        self._wake()

    def _on_step(self) -> None:
        self._has_steps = True
        self._schedule()

    def _wake(self) -> None:
        self._has_changes = True
        self._schedule()

    def _schedule(self) -> None:
        """Sends changes at once, and steps with the next frame. A slow browser gets fewer updates."""
        if self._is_scheduled or self._unshown >= MAX_UNSHOWN or self.work.is_closed or not self._renderer:
            return
        wait = 0 if self._has_changes else self._last_frame + self._frame_seconds() - perf_counter()
        if not (self._has_changes or self._has_steps) or (wait > 0 and self._timer is not None):
            return
        if wait > 0:
            self._timer = asyncio.get_running_loop().call_later(wait, self._on_timer)
        elif (context := self._document and self._document.session_context) and context.server_context:
            self._is_scheduled = True
            self._document.add_next_tick_callback(self._flush_to_socket)
            asyncio.get_running_loop().call_soon(self._time_turn, perf_counter())
        else:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _on_timer(self) -> None:
        self._timer = None
        self._schedule()

    @staticmethod
    def _time_turn(since: float) -> None:
        Page._turn_seconds += (perf_counter() - since - Page._turn_seconds) / 20

    def _frame_seconds(self) -> float:
        crowd = sum(page.work.training.is_running for page in Page._open)
        usual = FAST_FRAME if self.work.training.can_be_slowed else SLOW_FRAME
        return max(usual, PER_VISITOR * crowd, TURNS_PER_FRAME * Page._turn_seconds * (crowd > 1))

    def _flush_to_socket(self) -> None:
        """Under a hold, Bokeh sends everything in order.

        Panel's own queue can leave the last message unsent.
        """
        assert self._document is not None
        self._document.hold("collect")
        try:
            self._flush()
        finally:
            self._document.unhold()

    def _flush(self) -> None:
        self._is_scheduled = False
        if self._renderer is None:
            return
        now, browser = perf_counter(), self.work.browser
        is_frame = self._has_steps and now >= self._last_frame + self._frame_seconds()
        if is_frame:
            self._renderer.invalidate(only_live=True)
            self._has_steps, self._last_frame = False, now
        self._has_changes = False
        views = self._renderer.changes(is_frame or self._may_probe or not self.work.training.is_running)
        self._may_probe = False
        if views or self._handled or browser.outbox:
            message = {"views": views, "handled": self._handled, "calls": browser.outbox}
            self._handled, browser.outbox = [], []
            self._unshown += 1
            self.shell.send(message)
        self._schedule()

    def close(self) -> None:
        """Ends its work and frees the tab's memory."""
        self.work.close()
        self._renderer = None
        Page._open.discard(self)
