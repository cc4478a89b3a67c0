"""Changes each training image at random, on the device and inside the compiled step."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange, tensor
from ..core.ops.indexing import gathered
from ..core.ops.random import rand
from ..data import Dataset
from ..data.options import listing, quoted, suggestion
from ..errors import ArgumentError
from ..ir.dtypes import int32
from ..tasks.photo_network import USUAL_CHANGES

CHANGES = ("shift", "scale", "flip", "light")
MAX_SHIFT = 0.125  # of a side
MAX_ZOOM = 1.2  # in or out
MAX_LIGHT = 0.2  # brightness and contrast each change by up to this share
_WORDS: dict[str, str | None] = {"all": ",".join(CHANGES)}
_WORDS |= dict.fromkeys(("none", "null", "off", "false", "no", "0", ""))
_WORDS |= dict.fromkeys(("on", "true", "yes", "1"), USUAL_CHANGES)


def spelt_out(value: Any) -> str | None:
    """The setting `augment` as its changes with commas between, or None for no change."""
    text = (",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    names = text.replace(",", " ").split()
    for name in names:
        if name not in CHANGES:
            raise ArgumentError(
                f"the setting augment is none, all, or some of {listing(CHANGES)}, not {quoted(name)}. "
                + suggestion(name, [*CHANGES, "none", "all"])
            )
    return ",".join(name for name in CHANGES if name in names) or None


class Augmentation:
    """Draws from the default generator, which a run saves, so a resumed run sees the same images."""

    def __init__(self, changes: str, data: Dataset) -> None:
        example, target = data.train.take(np.arange(1))
        if not (isinstance(example, np.ndarray) and example.ndim == 4 and example.dtype.kind == "f"):
            raise ArgumentError(
                f"the setting augment is for images, and {data.name!r} holds none; leave it out"
            )
        if target.ndim > 2 and changes != "light":
            raise ArgumentError(
                "these targets are images too, which would not move with the inputs; set augment to light"
            )
        self._changes = changes.split(",")
        scaling = getattr(data.preprocessor, "scaling", None) if data.kind == "images" else None
        black = -np.divide(scaling.mean, scaling.deviation) if scaling else np.zeros(1)
        self._black = tensor(black.astype(np.float32).reshape(-1, 1, 1))  # as the model gets it

    def __call__(self, images: Tensor) -> Tensor:
        """`images` are (N, C, H, W), and each gets draws of its own."""
        changes = self._changes
        down, across, zoom, mirror, brightness, contrast = (2 * rand(6, len(images), 1) - 1).unbind(0)
        step = MAX_ZOOM ** (zoom * ("scale" in changes))
        reach = MAX_SHIFT * ("shift" in changes)
        if "shift" in changes or "scale" in changes:
            images = _resampled(images, 2, step, reach * down)
        if changes != ["light"]:
            step = where(mirror < 0, -step, step) if "flip" in changes else step
            images = _resampled(images, 3, step, reach * across)
        if "light" in changes:
            brightness, contrast = (1 + MAX_LIGHT * each.view(-1, 1, 1, 1) for each in (brightness, contrast))
            mean = images.mean((2, 3), keepdim=True)
            images = ((images - mean) * contrast + mean - self._black) * brightness + self._black
        return images


def _resampled(images: Tensor, dim: int, step: Tensor, shift: Tensor) -> Tensor:
    """Reads `dim` linearly, in steps of `step` (N, 1) about its middle, and repeats the edge beyond it."""
    length = images.shape[dim]
    middle = (length - 1) / 2
    places = (middle + shift * length + (arange(length) - middle) * step).clamp(0, length - 1)
    places = places.view(len(images), 1, length, 1) if dim == 2 else places.view(len(images), 1, 1, length)
    before = places.floor()
    first, second = (
        gathered(images, dim, each.to(int32).expand(images.shape))
        for each in (before, (before + 1).clamp(max=length - 1))
    )
    return first + (second - first) * (places - before)
