"""Which pretrained encoder data are read for: the option `encoder`."""

from __future__ import annotations

from ..files import hub
from ..models.pretrained import Description, describe
from ..models.pretrained.mobilenet import DEFAULT_IMAGE_ENCODER
from .request import Request

AUTO, NONE = "auto", "none"
DEFAULT_TEXT_ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"


def image_encoder(request: Request, are_photos: bool) -> Description | None:
    """With "auto", photos get the default encoder, unless a size or channels are asked for."""
    options = request.options
    if options.encoder in (None, NONE):
        return None
    if options.encoder == AUTO:
        return DEFAULT_IMAGE_ENCODER if are_photos and not (options.image_size or options.channels) else None
    return named_encoder(request)


def named_encoder(request: Request) -> Description:
    return describe(hub.ModelFiles(encoder_files(request))).without_classifier()


def encoder_files(request: Request) -> hub.Source:
    name = str(request.options.encoder)
    if not request.allow_paths:  # the prefix keeps a visitor from naming a folder on the server
        name = hub.PREFIX + name.removeprefix(hub.PREFIX)
    return request.pretrained or name
