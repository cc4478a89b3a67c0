"""Keeps a tab's work in its browser's storage, trained weights and uploads included, and brings it back."""

from __future__ import annotations

import asyncio
import json
from time import perf_counter
from typing import Any

from pytensor_wgpu import Error
from pytensor_wgpu.data import Upload
from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.training import Run

from ..ui import words
from ..ui.browser import BrowserError, Files
from .attempt import Earlier, weight_bytes
from .recipe import Recipe, check_format
from .runs import download_run
from .workspace import Workspace

FORMAT = 1
LARGEST_RUN = 2**28  # bytes of weights
SHORTEST_PERIOD, SHARE = 5, 0.02  # while training: seconds between saves, and the share of the time they take


class Keeper:
    def __init__(self, work: Workspace) -> None:
        self._work = work
        self._text: str | None = None
        self._run: Run | None = None
        self._uploads: list[Upload] = []
        self._due = 0.0
        self._is_saving = self._is_stale = self._has_warned = False

    async def restore(self) -> bool:
        """Whether this tab had work. If not, that of the latest other tab is offered."""
        work = self._work
        try:
            found = await work.browser.call("openStorage")
        except BrowserError:
            return False  # said once there is something to lose
        if found["own"] is None:
            if found["other"]:
                self._offer(found["other"])
            return False
        try:
            await self._restore(found["own"])
        except Error as error:
            work.notify(f"The work that this browser kept cannot be opened: {error}", "error")
            return False
        return True

    def _offer(self, other: dict[str, Any]) -> None:
        async def adopt() -> None:
            await self._work.browser.call("adoptWork", other["name"])
            await self._restore(other["text"])

        offer = self._work.notify("This browser has work from another visit.", "info", {"Open it": adopt})
        for event in ("step", "select"):
            self._work.on(event, lambda: self._work.dismiss(offer))

    async def _restore(self, text: str) -> None:
        work = self._work
        try:
            saved = json.loads(text)
            check_format(saved, FORMAT)
            recipe, earlier = (
                Recipe.from_json(saved["recipe"]),
                list(map(Earlier.from_json, saved["earlier"])),
            )
            number, extras, device = int(saved["number"]), dict(saved["extras"]), saved["device"]
        except Error:
            raise
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ArgumentError("it is damaged") from None
        with work.doing("Bringing your work back"):
            uploads, run = await self._part("uploads") if recipe.data.is_upload else [], None
            with work.guarded():
                for each in await self._part("run"):
                    run = await work.off_loop(lambda: Run.open(each.content, name="that this browser kept"))  # noqa: B023
        if device is not None:
            with work.guarded():
                await work.change_device(device)
        await work.apply(recipe, uploads if saved.get("uploads") == recipe.data.hash else None, run)
        work.training.earlier, work.training.number, work.extras = earlier, number, extras
        if saved.get("pretrained") and run is None:
            work.notify("The pretrained weights were not kept. Open that model again.", "warning")
        work.emit("restore")

    async def _part(self, name: str) -> list[Upload]:
        files = await self._work.browser.call("kept", name)
        return await self._work.browser.receive(files) if files else []

    def watch(self) -> None:
        """From now on, saves whatever differs from the present state."""
        self._text, self._run, self._uploads = self._describe(), self._work.training.run, self._work.uploads
        self._work.on("pause", lambda: setattr(self._work, "is_saving", True))
        self._work.on("change", self._wake)
        self._work.on("step", lambda: self._wake() if perf_counter() > self._due else None)

    def _describe(self) -> str:
        work = self._work
        saved = {
            "format": FORMAT,
            "recipe": work.recipe.to_json(),
            "uploads": work.upload_choice and work.upload_choice.hash,
            "device": work.device_wanted,
            "pretrained": work.start is not None,
            "number": work.training.number,
            "earlier": [each.as_json for each in work.training.earlier],
            "extras": work.extras,
        }
        return json.dumps(saved, separators=(",", ":"))

    def _wake(self) -> None:
        self._is_stale = True
        if not self._is_saving:
            self._is_saving = True
            self._work.spawn(self._save_until_fresh(), quietly=True)

    async def _save_until_fresh(self) -> None:
        try:
            while self._is_stale:
                self._is_stale = False
                await self._save()
                if self._work.is_saving and not self._is_stale:
                    self._work.is_saving = False
                    self._work.changed()
                await asyncio.sleep(0 if self._work.is_saving else 0.05)
        finally:
            self._is_saving = self._work.is_saving = False

    async def _save(self) -> None:
        work, started = self._work, perf_counter()
        text, run, uploads = self._describe(), work.training.run, work.uploads
        is_due = work.training.is_at_rest or started > self._due
        if work.following is not None:
            return
        if text == self._text and uploads is self._uploads and (run is self._run or not is_due):
            self._due = max(self._due, started + 1)
            return
        parts: dict[str, Files | None] = {}
        try:
            if uploads is not self._uploads:
                parts["uploads"] = await work.browser.files_of(uploads) if uploads else None
            if run is not self._run:
                parts["run"] = await self._packed(run)
            await work.browser.call("keep", text, parts)
            self._has_warned &= run is not None and parts.get("run") is None
        except BrowserError as error:
            self._warn(f"This browser's storage cannot keep your work ({str(error).rstrip('.')})")
        self._text, self._run, self._uploads = text, run, uploads
        self._due = perf_counter() + max(SHORTEST_PERIOD, (perf_counter() - started) / SHARE)

    async def _packed(self, run: Run | None) -> Files | None:
        if run is None or not run.step:
            return None
        if (size := weight_bytes(run)) > LARGEST_RUN:
            self._warn(f"{words.size(size)} of weights are too much for this browser's storage")
            return None
        return await self._work.browser.files_of([Upload("run.zip", await self._work.off_loop(run.to_zip))])

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            actions = {"Download the run": lambda: download_run(self._work)}
            self._work.notify(f"{cause}, so a reload would lose it.", "warning", actions)
