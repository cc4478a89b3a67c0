"""Opens a pretrained GPT-2, to look inside, to prompt and to fine-tune."""

from __future__ import annotations

from pytensor_wgpu import training
from pytensor_wgpu.files import hub

from ..panels.pretrained import PretrainedDialog
from ..state import Workspace
from ..state.run_state import weight_bytes
from ..ui import Child, View, controls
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
            lambda: work.layout.show_dialog(LanguageModelDialog(work, self._inspection)),
            "To look inside, to prompt, and to fine-tune on this text.",
            icon="folder",
            kind="small.pretrained-button",
        )


class LanguageModelDialog(PretrainedDialog):
    title = "Open a pretrained GPT-2"
    intro = "It replaces your model, and brings its own tokenizer. Train fine-tunes it on your text."
    hub_help = f"Any model of GPT-2's family. {SUGGESTED} is a download of 353 MB."
    folder_help = "With config.json, model.safetensors and the tokenizer's files."

    def __init__(self, work: Workspace, inspection: InspectorState) -> None:
        super().__init__(work, "prompts", SUGGESTED)
        self._inspection = inspection

    async def take(self, files: hub.Fetched) -> None:
        work = self.work
        with work.doing("Reading the weights"):
            run = await work.off_loop(training.pretrained_run, files)
        await work.start_from(run)
        if weight_bytes(run) > MAX_FULLY_TUNED_BYTES:
            work.change_settings(lora_rank=LORA_RANK, lr=1e-3)
            work.notify(
                "Train will tune a LoRA adapter of rank 8, to save memory. The settings can change that."
            )
        self._inspection.open("text", "")
