"""Data sets of images, and the preprocessing that brings a new image to the same form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ...errors import ArgumentError, FileError
from .. import limits
from ..array_files import Labelled, is_array_file
from ..arrays import encode_array_targets, fit_array_targets, newest, split_arrays
from ..dataset import Dataset
from ..options import Options, listing
from ..preprocessor import Encoded, Supervised
from ..progress import Progress, stage
from ..request import Request
from ..scaling import Scaling
from ..sources import File, hash_files
from ..splits import Examples
from .pixels import as_channels, conform, is_image_file, read_pixels

_LARGEST_KEPT, _USUAL_SIDE = 64, 32  # small images of one size stay as they are; others are resized
_BLOCK = 1024


@dataclass(frozen=True)
class ImagePreprocessor(Supervised):
    """`shape` is (C, H, W). `scaling` is by channel, for pixels from 0 to 255."""

    kind = "images"
    finds_parts = True

    shape: list[int]
    scaling: Scaling

    def batch(self, images: np.ndarray) -> np.ndarray:
        """From (N, C, H, W), from 0 to 255, of any size."""
        _check_size(len(images), self.shape)
        out = np.empty((len(images), *self.shape), np.float32)
        for start in range(0, len(images), _BLOCK):
            out[start : start + _BLOCK] = conform(images[start : start + _BLOCK], tuple(self.shape))
        out -= _by_channel(self.scaling.mean)
        out /= _by_channel(self.scaling.deviation)
        return out

    def pixels(self, inputs: np.ndarray) -> np.ndarray:
        """Back from inputs (..., C, H, W) to uint8 (..., H, W, C), to show them."""
        return self.scaling.undo(np.moveaxis(inputs, -3, -1)).round().clip(0, 255).astype(np.uint8)

    def labelled(self, pair: Labelled) -> Examples:
        return Examples(self.batch(pair.inputs), encode_array_targets(self.targets, pair))

    def encode(self, value: Any) -> np.ndarray:
        """From pixels (H, W) or (H, W, 1 to 4), from 0 to 255."""
        return self.batch(as_channels(value, "the image")[None])

    def _read(self, files: list[File], options: Options) -> Encoded:
        if arrays := list(filter(is_array_file, files)):
            inputs = self.batch(as_images(newest(arrays)).inputs)
            return Encoded(inputs, {"row": list(range(1, len(inputs) + 1))})
        warnings: list[str] = []
        images, names = _decode_all(_image_files(files), self.shape, warnings, None)
        return Encoded(self.batch(images), {"file": names}, warnings)

    def _examples(self, files: list[File], options: Options, warnings: list[str]) -> Examples:
        if arrays := list(filter(is_array_file, files)):
            return self.labelled(as_images(newest(arrays)))
        return self.labelled(_labelled_files(files, self.shape, warnings, None, self.classes))


def _by_channel(values: list[float]) -> np.ndarray:
    return np.array(values, np.float32)[:, None, None]


def _check_size(count: int, shape: Sequence[int]) -> None:
    values = count * shape[0] * shape[1] * shape[2]
    limits.check("the set of images", values, limits.VALUES, "values", "Lower the option image_size.")


def holds_images(inputs: np.ndarray) -> bool:
    """Three axes may also be sequences of features, which are seldom integers or square."""
    if inputs.ndim == 3:
        return inputs.dtype.kind in "uib" or (inputs.dtype.kind == "f" and inputs.shape[1] == inputs.shape[2])
    return (
        inputs.ndim == 4
        and inputs.dtype.kind in "uibf"
        and (inputs.shape[1] in (1, 3) or inputs.shape[3] <= 4)
    )


def as_images(pair: Labelled) -> Labelled:
    """(N, C, H, W) from 0 to 255, from either order of axes. Floats up to 1 are taken as shares of white."""
    images = pair.inputs
    if not holds_images(images) or not np.isfinite([images.min(), images.max()]).all():
        raise ArgumentError(f"an array of {images.dtype} with the shape {images.shape} is not finite images")
    if images.dtype.kind in "fb" and images.max() <= 1:
        images = images * np.float32(255)
    if images.ndim == 3:
        images = images[:, None]
    elif images.shape[3] <= 4 and (images.shape[3] in (1, 3) or images.shape[1] not in (1, 3)):
        images = images.transpose(0, 3, 1, 2)
        if images.shape[1] in (2, 4):
            images = 255 + (images[:, :-1] - np.float32(255)) * (images[:, -1:] / np.float32(255))
    return Labelled(images, pair.targets)


def _image_files(files: list[File]) -> list[File]:
    if not (found := list(filter(is_image_file, files))):
        raise ArgumentError(
            f"the model takes images, and there are none among {listing(f.name for f in files)}"
        )
    return found


def _decode_all(
    files: list[File], shape: Sequence[int], warnings: list[str], progress: Progress | None
) -> tuple[np.ndarray, list[str]]:
    """uint8 (N, C, H, W), and the names of the files that could be decoded."""
    _check_size(len(files), shape)
    images, names, failures = np.empty((len(files), *shape), np.uint8), list[str](), {}
    with stage("Reading images", len(files), " images", progress) as advance:
        for file in files:
            try:
                images[len(names)] = (
                    conform(read_pixels(file, max(shape[1:])), tuple(shape)).round().clip(0, 255)
                )
                names.append(file.name)
            except FileError as error:
                failures[file.name] = error
            advance(1)
    if not names:
        raise next(iter(failures.values()))
    if failures:
        warnings.append(
            f"Left out {len(failures):,} of the images, which cannot be decoded: {listing(failures)}."
        )
    return images[: len(names)], names


def _labelled_files(
    files: list[File],
    shape: Sequence[int],
    warnings: list[str],
    progress: Progress | None,
    known: list[str] | None,
) -> Labelled:
    """An image's class is the first folder on its path that not all images share."""
    images = _image_files(files)
    if strays := [file.name for file in files if not is_image_file(file)]:
        warnings.append(f"Left out files that are not images: {listing(strays)}.")
    folders = {file.name: PurePosixPath(file.name).parts[:-1] for file in images}
    depth = 0
    while len(level := {path[depth] for path in folders.values() if len(path) > depth}) == 1:
        if known and level <= set(known):
            break
        depth += 1
    if not level:
        raise ArgumentError(
            "images need a folder for each class, as in cats/1.png and dogs/1.png, but these are all in one: "
            + listing(folders, 3)
        )
    if loose := [name for name, path in folders.items() if len(path) <= depth]:
        warnings.append(f"Left out images that are in no class's folder: {listing(loose)}.")
    pixels, names = _decode_all(
        [f for f in images if len(folders[f.name]) > depth], shape, warnings, progress
    )
    return Labelled(pixels, np.array([folders[name][depth] for name in names]))


def _shape(options: Options, channels: int, sizes: set[tuple[int, ...]]) -> list[int]:
    size = next(iter(sizes))
    if options.image_size or len(sizes) > 1 or max(size) > _LARGEST_KEPT:
        size = (options.image_size or _USUAL_SIDE,) * 2
    return [options.channels or channels, *size]


def files_dataset(request: Request, files: list[File], val_files: list[File]) -> Dataset:
    request.expect_task("classification")
    fitted, images, warnings = request.reused(ImagePreprocessor), _image_files(files), list[str]()
    sizes: set[tuple[int, ...]] = set()
    for file in images[:: len(images) // 40 or 1]:
        with suppress(FileError):  # reported when all are read
            sizes.add(read_pixels(file, _LARGEST_KEPT).shape[1:])
    shape = fitted.shape if fitted else _shape(request.options, 3, sizes or {(_USUAL_SIDE,) * 2})
    pair = _labelled_files(files, shape, warnings, request.progress, fitted.classes if fitted else None)
    known = np.unique(np.asarray(pair.targets)).tolist()
    held = _labelled_files(val_files, shape, warnings, request.progress, known) if val_files else None
    if not (fitted or request.options.channels) and (pair.inputs == pair.inputs[:, :1]).all():
        pair, shape = Labelled(pair.inputs[:, :1], pair.targets), [1, *shape[1:]]
    return _dataset(request, pair, held, shape, hash_files(images + val_files), warnings)


def arrays_dataset(
    request: Request, pair: Labelled, held: Labelled | None, digest: str, classes: Sequence[str] | None = None
) -> Dataset:
    pair, held = as_images(pair), held and as_images(held)
    shape = _shape(request.options, pair.inputs.shape[1], {pair.inputs.shape[2:]})
    return _dataset(request, pair, held, shape, digest, [], classes)


def _dataset(
    request: Request,
    pair: Labelled,
    held: Labelled | None,
    shape: list[int],
    digest: str,
    warnings: list[str],
    classes: Sequence[str] | None = None,
) -> Dataset:
    task, rows, rest = split_arrays(request, pair, held)
    assert pair.targets is not None
    if (fitted := request.reused(ImagePreprocessor)) is None:
        sample = conform(pair.inputs[rows[: max(1, 2**22 // int(np.prod(shape)))]], tuple(shape))
        targets = fit_array_targets([pair, held] if held else [pair], rows, task, True, classes)
        fitted = ImagePreprocessor(
            targets, shape, Scaling.fit(np.moveaxis(sample, 1, -1).reshape(-1, shape[0]))
        )
    train = fitted.labelled(Labelled(pair.inputs[rows], pair.targets[rows]))
    validation = fitted.labelled(held or Labelled(pair.inputs[rest], pair.targets[rest]))
    details: dict[str, Any] = {
        "images": len(train) + len(validation),
        "mean": fitted.scaling.mean,
        "std": fitted.scaling.deviation,
        "split": "as the files have it" if held else "at random, class by class",
    }
    if fitted.classes and train.targets.ndim == 1:
        counts = Counter(train.targets.tolist() + validation.targets.tolist())
        details["class_counts"] = {name: counts[code] for code, name in enumerate(fitted.classes)}
        if unseen := [name for code, name in enumerate(fitted.classes) if code not in train.targets]:
            warnings.append(f"There is no image to train on for {listing(unseen)}.")
    return Dataset(request.name, task, train, validation, fitted, digest, warnings, details)
