"""The default image encoder as a site carries it: without its classifier, and checked against its pin."""

from __future__ import annotations

import hashlib
import json
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import ArgumentError, Error, FileError
from ..files import hub, safetensors
from ..files.atomic import write_atomically
from ..models.pretrained import describe, read_weights
from ..models.pretrained.mobilenet import DEFAULT_IMAGE_ENCODER
from . import archives, downloads, pins
from .downloads import Files, Say

NAME = DEFAULT_IMAGE_ENCODER.name.removeprefix(hub.PREFIX)
_OTHER_WAYS = (
    f"Get {hub.CONFIG} and {hub.WEIGHTS} from https://huggingface.co/{NAME}, and name their folder with "
    "--encoder FOLDER. Or build with --encoder none, and photos are then learnt from nothing."
)


def files(folder: Path | None, say: Say) -> Files:
    """From that folder; or else from the cache, or the hub."""
    cached = downloads.site_cache() / f"encoder-{pins.ENCODER_SHA256[:16]}.zip"
    if folder is not None and not folder.is_dir():
        raise ArgumentError(f"{folder} is not a folder. {_OTHER_WAYS}")
    if folder is None:
        with suppress(OSError, zipfile.BadZipFile):
            return archives.read_zip(cached)
        say(f"Getting the image encoder {NAME} from the Hugging Face hub")
    try:
        found = stripped(source := hub.ModelFiles(folder or DEFAULT_IMAGE_ENCODER.name))
    except Error as error:
        raise FileError(
            f"the site needs the image encoder: {str(error).rstrip('.')}.\n{_OTHER_WAYS}"
        ) from None
    if hashlib.sha256(found[hub.WEIGHTS]).hexdigest() != pins.ENCODER_SHA256:
        raise FileError(f"the weights of {source.name} have the wrong checksum for {NAME}.\n{_OTHER_WAYS}")
    write_atomically(cached, archives.zipped(found, zipfile.ZIP_STORED))
    return found


def stripped(source: hub.ModelFiles) -> Files:
    """The same weights give the same bytes, however their file was written."""
    description = describe(source).without_classifier()
    if replace(description, name=DEFAULT_IMAGE_ENCODER.name) != DEFAULT_IMAGE_ENCODER:
        raise ArgumentError(f"{source.name} is not {NAME}. For another model, use --include")
    weights = dict(sorted(read_weights(source, description).items()))
    config = source.json(hub.CONFIG) | {"num_classes": 0}
    return {hub.CONFIG: json.dumps(config).encode(), hub.WEIGHTS: b"".join(safetensors.encode(weights))}
