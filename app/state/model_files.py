"""A pretrained model's files: from the hub by name, from the site's own files, or from a visitor's folder."""

from __future__ import annotations

import re
from contextlib import nullcontext
from functools import partial
from pathlib import PurePosixPath
from time import perf_counter
from typing import NamedTuple

from pytensor_wgpu.data import Upload
from pytensor_wgpu.errors import ArgumentError
from pytensor_wgpu.files import hub
from pytensor_wgpu.models.pretrained import Description, describe, fetch_pretrained, read_weights
from pytensor_wgpu.models.pretrained.mobilenet import DEFAULT_IMAGE_ENCODER
from pytensor_wgpu.site import hosted

from .. import words
from ..wording import MORE_MEMORY
from .tab import Tab

DEFAULT = DEFAULT_IMAGE_ENCODER.name
FOLDER = "folder:"  # before the name of a visitor's folder, or of one that the site includes
DOWNLOADING = "Downloading"
PROGRESS_PERIOD = 0.25  # seconds
_PURPOSES = {"images": "an encoder for images", "text": "an encoder for text", "prompts": "a language model"}


class Known(NamedTuple):
    title: str
    takes: str
    nbytes: int
    about: str


KNOWN = {
    DEFAULT: Known(
        "MobileNetV3", "images", hosted.encoder_bytes() or 10_241_912, "The default: small and quick."
    ),
    "hf:timm/mobilenetv2_100.ra_in1k": Known(
        "MobileNetV2", "images", 14_184_144, "A little larger, and slower."
    ),
    "hf:timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": Known(
        "ViT-Tiny", "images", 22_883_348, "A small vision transformer."
    ),
    "hf:timm/resnet18.a1_in1k": Known(
        "ResNet-18", "images", 46_807_446, "The classic convolutional network."
    ),
    "hf:facebook/dinov2-small": Known(
        "DINOv2-Small", "images", 88_249_960, "Trained without labels. It is slow without a GPU."
    ),
    "hf:sentence-transformers/all-MiniLM-L6-v2": Known(
        "MiniLM", "text", 91_336_177, "For sentences and short paragraphs in English."
    ),
    "hf:HuggingFaceTB/SmolLM2-135M-Instruct": Known(
        "SmolLM2-135M-Instruct",
        "prompts",
        271_170_520,
        "A small chat model, in English. Start with this one.",
    ),
    "hf:distilbert/distilgpt2": Known(
        "distilgpt2",
        "prompts",
        354_180_581,
        "A small GPT-2. It continues a text, and chats once you fine-tune it.",
    ),
}


def hub_name(typed: str) -> str:
    """The prefix keeps a visitor from naming a folder on the server. A model's web address will do too."""
    return hub.PREFIX + typed.strip().removeprefix("https://huggingface.co/").removeprefix(hub.PREFIX).rstrip(
        "/"
    )


def name_of(encoder: Description) -> str:
    """As the page's option names it. Of a run's path, only the last part counts, and it is never opened."""
    if encoder.name.startswith((hub.PREFIX, FOLDER)):
        return encoder.name
    return FOLDER + re.split(r"[/\\]", encoder.name.rstrip("/\\"))[-1]


def title_of(name: str) -> str:
    return KNOWN[name].title if name in KNOWN else name.removeprefix(hub.PREFIX).removeprefix(FOLDER)


def included(takes: str) -> dict[str, hosted.Included]:
    """The site's models for that input, by their names in the page."""
    return {FOLDER + each.name: each for each in hosted.included() if each.takes == takes}


def can_be_fetched(name: str) -> bool:
    return not name.startswith(FOLDER) or any(name in included(takes) for takes in _PURPOSES)


async def fetch(tab: Tab, name: str, takes: str | None) -> hub.Fetched:
    """On a server, the weights are mapped from the hub's cache, so all tabs share one copy."""
    stage, told = f"{DOWNLOADING} {title_of(name)}", 0.0
    size = KNOWN[name].nbytes if name in KNOWN else 0

    def progress(done: int, total: int) -> None:
        nonlocal told
        if done and perf_counter() > told + PROGRESS_PERIOD:
            told, whole = perf_counter(), max(total, size)
            tab.busy = f"{stage}: {words.size(done)}" + f" of {words.size(whole)}" * bool(whole)
            tab.changed()

    patience = hub.impatient() if name == DEFAULT else nullcontext()  # nobody has asked for that one
    with patience, tab.doing(stage + f" ({words.size(size)})" * bool(size)):
        if name == DEFAULT and hosted.has_encoder():
            files = await hosted.fetch_encoder(progress)
        elif name.startswith(FOLDER):
            files = await hosted.fetch_model(name.removeprefix(FOLDER), progress)
        else:
            check = partial(_check, tab, takes)
            files = await fetch_pretrained(hub_name(name), progress=lambda _, *x: progress(*x), check=check)
        files.name = name
        return await _checked(tab, takes, files)


async def from_folder(tab: Tab, uploads: list[Upload], takes: str | None) -> hub.Fetched:
    paths = {PurePosixPath(each.name): each.content for each in uploads}
    configs = sorted((path for path in paths if path.name == hub.CONFIG), key=lambda path: len(path.parts))
    if not configs:
        raise ArgumentError(f"that folder has no {hub.CONFIG}, so it is not a pretrained model")
    folder = configs[0].parent
    files = hub.Fetched(
        {
            path.relative_to(folder).as_posix(): content
            for path, content in paths.items()
            if path.is_relative_to(folder) and path.suffix in hosted.MODEL_SUFFIXES
        }
    )
    files.name = FOLDER + (folder.name or "model")
    return await _checked(tab, takes, files)


def expect_purpose(takes: str | None, description: Description) -> None:
    """With None, any encoder will do."""
    found, name = description.family.takes, description.name.removeprefix(FOLDER)
    if found not in ([takes] if takes else ["images", "text"]):
        wanted = _PURPOSES.get(takes or "", "an encoder")
        raise ArgumentError(f"the model {name} is {_PURPOSES[found]}, and this needs {wanted}")


def _check(tab: Tab, takes: str | None, description: Description) -> None:
    """Its kind and its size, from the small files alone."""
    expect_purpose(takes, description)
    name = description.name.removeprefix(FOLDER)
    if (nbytes := description.nbytes) > (budget := tab.scope.memory_budget()) / 2:
        raise ArgumentError(
            f"the model {name} has {words.size(nbytes)} of weights, and this page may use "
            f"{words.size(budget)} in all. Choose a smaller model{MORE_MEMORY}."
        )


async def _checked(tab: Tab, takes: str | None, files: hub.Fetched) -> hub.Fetched:
    """Damaged weights are refused now, while the visitor's work is still as it was."""
    description = describe(readable := hub.ModelFiles(files))
    _check(tab, takes, description)
    await tab.off_loop(read_weights, readable, description.without_classifier())
    return files
