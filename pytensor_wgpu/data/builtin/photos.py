"""The built-in set of photos, whose training part may have a shortcut that its validation part lacks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from itertools import chain

import numpy as np

from ...backends.scheduler import reserve_for_job
from .. import limits
from ..array_files import Labelled
from ..dataset import Dataset
from ..draws import CONTENT_STREAM, Draws
from ..images.datasets import arrays_dataset
from ..options import OptionError
from ..progress import stage
from ..request import Request
from .objects import CLASSES, SIDE, Scene, scene

USUAL_SIZE = 200
_HELD_STREAM = CONTENT_STREAM + 1  # so that the training part changes no picture that is held out


def training_scenes(seed: int, count: int, shortcut: float) -> Iterator[Scene]:
    draws = Draws(seed)
    return (scene(draws, number, shortcut) for number in range(count))


def held_out_scenes(seed: int, count: int) -> Iterator[Scene]:
    draws = Draws(seed, _HELD_STREAM)
    return (scene(draws, number) for number in range(count))


def objects_dataset(request: Request) -> Dataset:
    request.expect_task("classification")
    options = request.options
    count, shortcut = options.size or USUAL_SIZE, options.shortcut or 0.0
    held = max(round(count * (options.val_share or 0.2)), 1)
    if count - held < len(CLASSES):
        raise OptionError(
            f"holding out {held} of {count} pictures leaves fewer than one to train on for each of the "
            f"{len(CLASSES)} classes; raise the option size, or lower val_share",
            "size",
            "val_share",
        )
    nbytes = count * SIDE * SIDE * 3
    limits.check(f"the built-in set {request.name} of size {count:,}", nbytes, limits.IMAGE_BYTES, "bytes")
    reserve_for_job("examples", nbytes, f"{count:,} pictures")

    pixels, labels = np.empty((count, SIDE, SIDE, 3), np.uint8), np.empty(count, np.int64)
    first = count - held
    scenes = chain(training_scenes(request.seed, first, shortcut), held_out_scenes(request.seed, held))
    with stage("Drawing pictures", count, " pictures", request.progress) as advance:
        for row, each in enumerate(scenes):
            pixels[row], labels[row] = each.pixels, each.label
            advance(1)
    digest = hashlib.sha256(pixels.data).hexdigest()
    train, validation = Labelled(pixels[:first], labels[:first]), Labelled(pixels[first:], labels[first:])
    dataset = arrays_dataset(request, train, validation, digest, CLASSES)
    dataset.details |= {"split": "generated apart", "size": count, "shortcut": shortcut}
    return dataset
