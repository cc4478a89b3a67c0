"""Decides what the model gets of a set of images: their size and framing, and for which encoder."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, cast

from ...models.pretrained import Description
from ...models.pretrained.mobilenet import DEFAULT_IMAGE_ENCODER
from .. import limits
from ..encoders import AUTO, NONE, is_at_hand, named_encoder
from ..options import OptionError, Options
from ..request import Request
from .framing import Fit, Framing
from .preprocessing import ImagePreprocessor
from .stacks import SMALL_SIDE

USUAL_SIDE = 32  # without an encoder
_MIN_ENCODER_SIDE = 32  # what convolutional encoders shrink to one pixel


@dataclass(frozen=True)
class InputForm:
    """`shape` is (C, H, W). `auto_encoder` is as in a `Dataset`."""

    shape: list[int]
    framing: Framing | None = None
    encoder: Description | None = None
    auto_encoder: Description | None = None
    are_photos: bool = False

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {"photos": self.are_photos, "encoder": self.encoder and self.encoder.name}
        if (framing := self.framing) is None:
            return report | {"image_fit": "stretch"}
        report |= {"image_size": framing.size, "image_fit": framing.fit, "resize": framing.resize}
        return report | {"interpolation": framing.interpolation, "framing": str(framing)}


def choose_form(
    request: Request, sizes: list[tuple[int, ...]], channels: int, count: int, warnings: list[str]
) -> InputForm:
    """For `count` images, of which a sample has these `sizes`."""
    # By the median, so that one large picture among digits, or a few thumbnails among photos, decide nothing.
    are_photos = median(map(math.prod, sizes)) > SMALL_SIDE**2
    if fitted := request.reused(ImagePreprocessor):
        return InputForm(fitted.shape, fitted.framing, fitted.encoder, are_photos=are_photos)
    options = request.options
    suits_default = are_photos and not (options.image_size or options.channels)
    if options.encoder not in (None, NONE, AUTO):
        encoder = named_encoder(request, "images")
        warnings += encoder.notes
        return replace(_for_encoder(encoder, options), are_photos=are_photos)
    auto_encoder = None
    if suits_default and options.encoder != NONE:
        form = _for_encoder(DEFAULT_IMAGE_ENCODER, options)
        obstacle = _obstacle(request, count * math.prod(form.shape))
        if options.encoder is None:
            auto_encoder = None if obstacle else DEFAULT_IMAGE_ENCODER
        elif obstacle is None:
            return replace(form, are_photos=True)
        else:
            warnings.append(
                f"The photos are read for a network that learns from nothing, because {obstacle}."
            )

    size = sizes[0]
    is_square = size[0] == size[1]
    if (
        options.image_size
        or len(set(sizes)) > 1
        or max(size) > SMALL_SIDE
        or (options.image_fit and not is_square)
    ):
        size = (options.image_size or USUAL_SIDE,) * 2
    # A crop would cut off a part of a letter or a digit.
    fit = cast("Fit | None", options.image_fit or ("crop" if are_photos else None))
    return InputForm(
        [options.channels or channels, *size],
        Framing(fit, size[0], size[0], "bilinear") if fit else None,
        auto_encoder=auto_encoder,
        are_photos=are_photos,
    )


def _obstacle(request: Request, nbytes: int) -> str | None:
    """Why the default encoder cannot be used."""
    if nbytes > limits.IMAGE_BYTES:
        return f"at the size of the pretrained encoder they would take {nbytes / limits.GIB:.1f} GiB"
    if not is_at_hand(request, DEFAULT_IMAGE_ENCODER):
        return "the pretrained encoder has not been downloaded, and downloads are not allowed"
    return None


def _for_encoder(encoder: Description, options: Options) -> InputForm:
    image = encoder.image
    assert image is not None
    if options.channels not in (None, channels := len(image.mean)):
        raise OptionError(
            f"{encoder.name} takes images with {channels} channels, so leave out the option channels. "
            "Grey and colour photos both work without it.",
            "channels",
        )
    if (size := options.image_size or image.size) != image.size:
        _check_size(encoder, size)
        image = replace(image, size=size, resize=round(size * image.resize / image.size))
    fit = cast(Fit, options.image_fit or "crop")
    framing = Framing(fit, size, image.resize if fit == "crop" else size, image.interpolation)
    return InputForm([channels, size, size], framing, replace(encoder, image=image))


def _check_size(encoder: Description, size: int) -> None:
    patch = encoder.arguments.get("patch_size", 1)
    if size < _MIN_ENCODER_SIDE or size % patch:
        whole = f", and a multiple of its patches' {patch} pixels" if patch > 1 else ""
        raise OptionError(
            f"for {encoder.name}, the option image_size must be at least {_MIN_ENCODER_SIDE}{whole}",
            "image_size",
        )
