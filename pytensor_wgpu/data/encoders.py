"""Which pretrained encoder data are read for, and where its files are: the option `encoder`."""

from __future__ import annotations

import os
import sys
from dataclasses import replace

from ..files import hub
from ..models.pretrained import Description, describe
from .options import OptionError
from .request import Request

AUTO, NONE = "auto", "none"
DEFAULT_TEXT_ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"
_TAKES = {"images": "an encoder of images", "text": "an encoder of text", "prompts": "a language model"}


def named_encoder(request: Request, takes: str | None = None) -> Description:
    """What the option names, without its classifier. `takes` demands an encoder of "images" or of "text"."""
    name = _full_name(str(request.options.encoder), request.allow_paths)
    if isinstance(request.pretrained, hub.Fetched) and request.pretrained.name == request.options.encoder:
        name = request.pretrained.name  # files in memory, which may be from no hub and no folder here
    encoder = replace(describe(hub.ModelFiles(encoder_files(request))).without_classifier(), name=name)
    if takes and encoder.family.takes != takes:
        raise OptionError(
            f"{name} is {_TAKES[encoder.family.takes]}, and {request.name!r} needs {_TAKES[takes]}. Change "
            "the option encoder.",
            "encoder",
        )
    return encoder


def encoder_files(request: Request) -> hub.Source:
    """Where to read what the option names."""
    name = _full_name(str(request.options.encoder), request.allow_paths)
    if (source := _source(request, name)) is None:
        raise OptionError(
            f"the encoder {name} has not been downloaded, and downloads are not allowed here", "encoder"
        )
    return source


def weights_for(request: Request, encoder: Description) -> hub.Source | None:
    """Where a new run gets the encoder's weights, as far as the request allows."""
    name = _full_name(encoder.name, request.allow_paths)
    if name.startswith(hub.PREFIX) and not hub.is_name(name):  # a folder, where no path is allowed
        return request.pretrained
    return _source(request, name) or (name if sys.platform == "emscripten" else None)


def is_at_hand(request: Request, encoder: Description) -> bool:
    """Whether its weights may be had. A browser fetches them apart from reading the data."""
    return weights_for(request, encoder) is not None


def _full_name(name: str, allow_paths: bool) -> str:
    """A folder's absolute path, or "hf:NAME". The prefix keeps a visitor from naming a server's folder."""
    if name.startswith(hub.PREFIX):
        return name
    if not allow_paths:
        return hub.PREFIX + name
    if os.path.isdir(folder := os.path.expanduser(name)):
        return os.path.abspath(folder)
    return hub.PREFIX + name if hub.is_name(name) else name


def _source(request: Request, name: str) -> hub.Source | None:
    if request.pretrained is not None:
        return request.pretrained
    return name if request.allow_downloads or not name.startswith(hub.PREFIX) else hub.cached_folder(name)
