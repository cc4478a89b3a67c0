"""Opens a pretrained GPT-2: from the hub, from a folder of the visitor's, or from the site's own files."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import PurePosixPath
from time import perf_counter
from typing import Any

from pytensor_wgpu import training
from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.files import hub
from pytensor_wgpu.models.pretrained import Description, fetch_pretrained
from pytensor_wgpu.site import hosted

from .. import words
from ..browser import Files
from ..state import Workspace
from ..state.run_state import weight_bytes
from ..ui import Child, View, controls, h
from .inspector_state import InspectorState

SUGGESTED = "distilbert/distilgpt2"
LORA_RANK = 8  # full fine-tuning takes four times the weights' memory, more than a tab has
MAX_FULLY_TUNED_BYTES = 2**26  # bytes of weights


class PretrainedButton(View):
    def __init__(self, work: Workspace, inspection: InspectorState) -> None:
        super().__init__(work)
        self._inspection = inspection

    def render(self) -> Child:
        work = self.work
        is_offered = work.data is not None and work.task_ui.opens_pretrained and work.layout.shows("builder")
        return is_offered and controls.button(
            "Open a pretrained GPT-2",
            lambda: work.layout.show_dialog(PretrainedDialog(work, self._inspection)),
            "To look inside, to prompt, and to fine-tune on this text.",
            icon="folder",
            kind="small.pretrained-button",
        )


class PretrainedDialog(View):
    title = "Open a pretrained GPT-2"

    def __init__(self, work: Workspace, inspection: InspectorState) -> None:
        super().__init__(work)
        self._inspection, self.name = inspection, SUGGESTED
        self._progress: str | None = None
        self._told = 0.0

    def render(self) -> Child:
        if self._progress is not None:
            return h("p.empty", self._progress, role="progressbar", aria_label="Opening the model")
        included = (
            controls.button(
                f"{each.name} ({words.size(each.nbytes)})",
                partial(self._open, partial(self._included, each.name)),
                "From this site's own files.",
                icon="download",
            )
            for each in hosted.included()
            if each.kind == "model"
        )
        return h(
            "div.pretrained",
            h(
                "p.aside",
                "It replaces your model, and brings its own tokenizer. Train fine-tunes it on your text.",
            ),
            included,
            h(
                "div.from-hub",
                controls.text(
                    "Name on the Hugging Face hub",
                    self.name,
                    partial(self.set, "name"),
                    f"Any model of GPT-2's family. {SUGGESTED} is a download of 353 MB.",
                ),
                controls.button(
                    "Download",
                    partial(self._open, self._from_hub),
                    "Fetches it from huggingface.co.",
                    icon="download",
                    kind="primary",
                ),
            ),
            controls.file_button(
                "Choose a folder",
                lambda files: self._open(partial(self._from_folder, files)),
                "With config.json, model.safetensors and the tokenizer's files.",
                folder=True,
                icon="folder",
            ),
        )

    async def _open(self, fetch: Callable[[], Awaitable[Any]]) -> None:
        work = self.work
        if self._progress is not None:
            return
        try:
            self._tell("Fetching…", at_once=True)
            source = await fetch()
            self._tell("Reading the weights…", at_once=True)
            run = await work.off_loop(training.pretrained_run, source)
            await work.start_from(run)
        finally:
            self._progress = None
        if weight_bytes(run) > MAX_FULLY_TUNED_BYTES:
            work.change_settings(lora_rank=LORA_RANK, lr=1e-3)
            work.notify(
                "Train will tune a LoRA adapter of rank 8, to save memory. The settings can change that."
            )
        work.layout.show_dialog(None)
        self._inspection.open("text", "")

    async def _from_hub(self) -> hub.Fetched:
        # The prefix keeps a visitor from naming a folder on the server.
        name = hub.PREFIX + self.name.strip().removeprefix(hub.PREFIX)
        return await fetch_pretrained(name, progress=self._on_download, check=self._check_size)

    def _check_size(self, model: Description) -> None:
        """From its config alone, before any weights are fetched."""
        nbytes, budget = model.nbytes, self.work.scope.memory_budget()
        if nbytes > budget / 2:
            raise ArgumentError(
                f"the model {model.name} has {words.size(nbytes)} of weights, and this page may use "
                f"{words.size(budget)} in all. Choose a smaller model."
            )

    async def _included(self, name: str) -> Any:
        return await hosted.fetch(name, partial(self._on_download, name))

    async def _from_folder(self, files: Files) -> hub.Fetched:
        uploads = await self.work.browser.receive(files, lambda share: self._tell(f"Receiving… {share:.0%}"))
        paths = {PurePosixPath(each.name): each.content for each in uploads}
        configs = sorted(
            (path for path in paths if path.name == hub.CONFIG), key=lambda path: len(path.parts)
        )
        if not configs:
            raise ArgumentError(f"that folder has no {hub.CONFIG}, so it is not a pretrained model")
        folder = configs[0].parent
        fetched = hub.Fetched(
            {path.name: content for path, content in paths.items() if path.parent == folder}
        )
        fetched.name = folder.name or "the folder"
        return fetched

    def _on_download(self, stage: str, done: int, total: int) -> None:
        self._tell(stage + f": {words.size(done)}" * bool(done) + f" of {words.size(total)}" * bool(total))

    def _tell(self, progress: str, at_once: bool = False) -> None:
        self._progress = progress
        if at_once or perf_counter() > self._told + 0.25:
            self._told = perf_counter()
            self.work.changed()
