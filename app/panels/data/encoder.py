"""Choosing the pretrained encoder that photos or a text column are read for."""

from __future__ import annotations

from functools import partial

from pytensor_wgpu.files import hub

from ... import words
from ...state import Workspace, model_files
from ...state.model_files import KNOWN, title_of
from ...ui import Child, controls, h
from ..pretrained import PretrainedDialog
from .options import has_text

_INTROS = {
    "images": "An encoder has learnt from very many pictures, so a few of yours are enough to train on.",
    "text": "An encoder has learnt what words mean, so fewer rows are enough to train on.",
}
_FAMILIES = {"images": "Any MobileNet, ResNet, ViT or DINOv2.", "text": "Any model of BERT's family."}


class EncoderDialog(PretrainedDialog):
    title = "Choose the encoder"
    folder_help = "With config.json, model.safetensors and the model's other small files."

    def __init__(self, work: Workspace, takes: str) -> None:
        super().__init__(work, takes)
        self.intro = f"{_INTROS[takes]} Another one starts a new run, and Undo brings this one back."
        self.hub_help = _FAMILIES[takes]

    def offers(self) -> list[Child]:
        about = "Learn from nothing. That takes many more examples."
        return [*super().offers(), self.offer(None, "None", about, self._use_none, 0)]

    async def fetch(self, name: str) -> hub.Fetched:
        return await self.work.encoders.ask_for(name, self.takes)

    async def take(self, files: hub.Fetched) -> None:
        await self.work.encoders.use(self.work.encoders.add(files))

    async def _use_none(self) -> None:
        self.work.layout.show_dialog(None)
        await self.work.encoders.use(None)


def choose_encoder(work: Workspace) -> None:
    work.layout.show_dialog(EncoderDialog(work, work.encoders.takes))


def encoder_control(work: Workspace) -> Child:
    """For photos and for text columns; and for any work that waits for its encoder."""
    data, name = work.data, work.encoders.name
    if work.encoders.missing:
        return _missing(work)
    if data is None or not work.layout.shows("encoder"):
        return None
    is_own_images = data.kind == "images" and (work.choice.is_upload or data.details.get("photos"))
    if not (name or is_own_images or (data.kind == "table" and has_text(data.details))):
        return None
    title = title_of(name) if name else "None"
    help = "The pretrained network that turns each example into features. Choose another, or none."
    chooser = controls.button(
        title,
        partial(choose_encoder, work),
        help,
        icon="sliders",
        kind="small",
        aria_label=f"Encoder: {title}",
    )
    return h("div.encoder-choice", h("span.label", "Encoder"), chooser, not name and _suggestion(work))


def _suggestion(work: Workspace) -> Child:
    assert work.data is not None
    suggested = work.data.details.get("suggested_encoder")
    if (name := suggested and model_files.hub_name(suggested)) not in KNOWN:
        return None
    size = "" if work.encoders.has(name) else f" ({words.size(KNOWN[name].nbytes)} download)"
    return controls.button(
        f"Use {title_of(name)}{size}",
        partial(work.encoders.use, name),
        "It knows what words mean, and usually scores better. It comes from huggingface.co.",
        icon="download",
        kind="small.suggested",
        disabled=bool(work.busy),
    )


def _missing(work: Workspace) -> Child:
    encoders, missing = work.encoders, work.encoders.missing
    assert missing is not None

    async def from_folder(files: dict[str, object]) -> None:
        with work.doing("Receiving"):
            found = await model_files.from_folder(work, await work.browser.receive(files), None)
        await encoders.supply(found)

    fetch = model_files.can_be_fetched(missing.name) and controls.button(
        "Try again" if missing.cause else "Download it",
        encoders.try_again,
        "Fetches the encoder, and changes nothing else.",
        icon="download",
        kind="small",
        disabled=bool(work.busy),
    )
    folder = controls.file_button(
        "Choose its folder", from_folder, EncoderDialog.folder_help, folder=True, icon="folder", kind="small"
    )
    other = work.layout.shows("encoder") and controls.button(
        "Do without", partial(encoders.use, None), "Start a new model that learns from nothing.", kind="small"
    )
    return h(
        "div.missing-encoder",
        controls.callout("warning", words.sentence(missing)),
        h("div.row", fetch, folder, other),
    )
