"""Pretrained models. Each family is a file with its layers and one registration; see `registry`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...files import hub
from ...nn.init import skip_init
from . import bert, gpt2, mobilenet, resnet, vit
from .encoder import Encoder
from .registry import FAMILIES, Description, ImageInput, describe, read_weights

__all__ = [
    "FAMILIES", "Description", "Encoder", "ImageInput", "describe", "fetch_pretrained", "load_pretrained",
    "read_weights", "bert", "gpt2", "mobilenet", "resnet", "vit",
]  # fmt: skip


def load_pretrained(source: hub.Source, *, classifier: bool = True) -> Any:
    """A `GPT` or an `Encoder`, on the default device and in evaluation mode.

    `source` is a name on the Hugging Face hub ("distilbert/distilgpt2", perhaps with "@revision"), a folder
    with config.json and model.safetensors, or what `fetch_pretrained` gave. No file can run code.
    With `classifier=False`, an encoder gives its features, even if it was published with a classifier.
    """
    files = hub.ModelFiles(source)
    found = describe(files)
    description = found.family.complete(files, found) if classifier else found.without_classifier()
    weights = read_weights(files, description)
    with skip_init():
        model = description.build()
    model.load_state_dict(weights)
    if isinstance(model, Encoder):
        model.description = description
    return model.eval()


async def fetch_pretrained(
    source: str,
    *,
    progress: hub.Progress | None = None,
    check: Callable[[Description], object] | None = None,
) -> hub.Fetched:
    """Gets a model's files, with its preprocessing or tokenizer, without blocking, as a browser must.

    In a browser, `source` may also be a folder's address. `progress(stage, done, total)` counts bytes.
    `check` sees the model's description before any large file is fetched, and may raise.
    """

    def read(files: hub.ModelFiles) -> None:
        description = describe(files)
        if check:
            check(description)
        description.family.other_files(files)

    return await hub.fetch(source, progress, read)
