"""Pretrained models. Each family is a file with its layers and one registration; see `registry`."""

from __future__ import annotations

from typing import Any

from ...files import hub
from ...nn.init import skip_init
from . import gpt2, mobilenet
from .encoder import Encoder
from .registry import FAMILIES, Description, ImageInput, describe, read_weights

__all__ = [
    "FAMILIES", "Description", "Encoder", "ImageInput", "describe", "fetch_pretrained", "load_pretrained",
    "read_weights", "gpt2", "mobilenet",
]  # fmt: skip


def load_pretrained(source: hub.Source, *, classifier: bool = True) -> Any:
    """A `GPT` or an `Encoder`, on the default device and in evaluation mode.

    `source` is a name on the Hugging Face hub ("distilbert/distilgpt2", perhaps with "@revision"), a folder
    with config.json and model.safetensors, or what `fetch_pretrained` gave. No file can run code.
    With `classifier=False`, an encoder gives its features, even if it was published with a classifier.
    """
    files = hub.ModelFiles(source)
    description = describe(files) if classifier else describe(files).without_classifier()
    weights = read_weights(files, description)
    with skip_init():
        model = description.build()
    model.load_state_dict(weights)
    return model.eval()


async def fetch_pretrained(source: str, *, progress: hub.Progress | None = None) -> hub.Fetched:
    """Gets the files of a model and its tokenizer without blocking, as a browser must.

    In a browser, `source` may also be a folder's address. `progress(stage, done, total)` counts bytes.
    """
    return await hub.fetch(source, progress, check=describe)
