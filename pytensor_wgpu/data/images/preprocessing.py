"""The preprocessor of images, which reads new ones as the training images were read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backends.scheduler import yielding
from ...errors import ArgumentError
from ...models.pretrained import Description
from ..array_files import Labelled, is_array_file, newest
from ..arrays import encode_array_targets
from ..dataset import Dataset, Examples
from ..named_splits import TEST, TRAIN, UNLABELLED, VALIDATION, taken_note
from ..options import Options, listing
from ..preprocessor import Encoded, Scaling, Supervised
from ..request import CELLS, OF_KIND, Request, file_options
from ..sources import File
from .framing import Framing, conform
from .layout import Known, Layout, is_picture_array, is_picture_set
from .pixel_array import PixelArray
from .pixels import (
    BYTES,
    Levels,
    Stack,
    as_channels,
    as_stack,
    depth_of,
    is_image_file,
    to_255,
    white_of,
    without_gaps,
)
from .stacks import blocks_of, check_size, framed, is_large, read_stack


@dataclass(frozen=True)
class ImagePreprocessor(Supervised):
    """`shape` is (C, H, W). `scaling` is by channel, for pixels that `levels` have brought to 0 to 255.

    `labels` says where the targets were: in "folders", a "table", file "names" or "arrays".
    Format 1 has no levels: it kept the high byte of 16 bits, and took floats as they were.
    Images with no `framing` are stretched to `shape`: small ones, and all those of earlier versions' runs.
    """

    kind = "images"
    finds_parts = True

    shape: list[int]
    scaling: Scaling
    levels: list[Levels] | None = None
    labels: str = "folders"
    encoder: Description | None = None
    framing: Framing | None = None

    def __post_init__(self) -> None:
        if self.framing and (self.levels is None or self.shape[1:] != [self.framing.size] * 2):
            raise ArgumentError(f"the framing does not fit images of the shape {self.shape}")

    @classmethod
    def recognises(cls, files: list[File], request: Request) -> bool:
        return is_picture_set(files, Options(task="language") if request.writes_text else request.options)

    @classmethod
    def load(cls, request: Request, files: list[File], val_files: list[File]) -> Dataset:
        from .datasets import files_dataset  # which itself builds on this module

        dataset = files_dataset(request, files, val_files)
        tables = [file for file in files if file.name in dataset.details.get("label_table", ())]
        dataset.options = OF_KIND["images"] | file_options(tables, as_tables=True)
        dataset.options |= {"target", "types", *CELLS} if tables else set()
        return dataset

    @property
    def known(self) -> Known:
        return Known(self.labels, self.targets.names, self.classes)

    @property
    def input_range(self) -> tuple[float, float]:
        """Black and white for an exported model: those of the training images, if all had one depth."""
        if not self.levels or len(self.levels) > 1:
            return 0.0, 255.0
        black, white = self.levels[0].black, self.levels[0].white
        return (0.0, 255.0) if (self.labels, black, white) == ("arrays", 0, 1) else (black, white)

    def batch(self, images: np.ndarray) -> Any:
        """Model inputs from the pixels of a `Stack`, from 0 to 255: floats, or if large a `PixelArray`."""
        check_size(len(images), self.shape)
        mean, deviation = _by_channel(self.scaling.mean), _by_channel(self.scaling.deviation)
        if is_large(shape := tuple(self.shape)):
            return PixelArray([conform(each, shape) for each in images], shape, mean, deviation)
        out = as_floats(images, shape)
        out -= mean
        out /= deviation
        return out

    def pixels(self, inputs: np.ndarray) -> np.ndarray:
        """Back from inputs (..., C, H, W) to uint8 (..., H, W, C), to show them."""
        return (
            self.scaling.undo(np.moveaxis(np.asarray(inputs), -3, -1)).round().clip(0, 255).astype(np.uint8)
        )

    def labelled(self, pair: Labelled) -> Examples:
        return Examples(self.batch(pair.inputs), encode_array_targets(self.targets, pair))

    def encode(self, value: Any) -> np.ndarray:
        """From pixels (H, W) or (H, W, 1 to 4): from 0 to 255, or in the units of deeper training images."""
        value = np.asarray(value)
        if self.input_range == (0, 255) or depth_of(value.dtype) == BYTES:
            image = as_channels(value, "the image", keep_bytes=bool(self.framing))[None]
        else:
            image = as_channels(without_gaps(value), "the image", white_of(value))[None]
            stack = Stack(image, np.array([depth_of(value.dtype)]), np.array([[image.min(), image.max()]]))
            image = to_255(stack, self.levels, [])
        return np.asarray(self.batch(self.framing.apply(image) if self.framing else image))

    def export_input(self, graph: Any) -> str:
        return graph.pixels(*self.input_range, self.scaling, self.framing)

    def read_files(self, files: list[File], options: Options) -> Encoded:
        warnings: list[str] = []
        if arrays := self._arrays(files):
            inputs = self.batch(self._from_arrays(newest(arrays, warnings), warnings).inputs)
            return Encoded(inputs, {"row": list(range(1, len(inputs) + 1))}, warnings)
        layout = Layout(files, options, self.known)
        held = [each for each in (UNLABELLED, TEST, VALIDATION) if layout.part(each)]
        part = _take_part(layout, held, warnings)
        pictures, keys = layout.rows(part, warnings)
        found = np.flatnonzero([each is not None for each in pictures])
        images, places = self._decoded([each for each in pictures if each], warnings)
        inputs = self.batch(images)
        if unread := sorted(set(range(len(pictures))) - set(found[places].tolist())):
            check_size(len(pictures), self.shape)
            if isinstance(inputs, PixelArray):
                for place in unread:
                    inputs.images.insert(place, np.broadcast_to(np.uint8(0), self.shape))
            else:
                inputs = np.insert(inputs, np.array(unread) - np.arange(len(unread)), 0, axis=0)
        return Encoded(inputs, keys, warnings, unread=unread)

    def read_examples(self, files: list[File], options: Options, warnings: list[str]) -> Examples:
        if arrays := self._arrays(files):
            return self.labelled(self._from_arrays(newest(arrays, warnings, needs_targets=True), warnings))
        layout = Layout(files, options, self.known)
        labels = layout.labels()
        held = [each for each in (TEST, VALIDATION) if any(file in labels.of for file in layout.part(each))]
        if not held and layout.part(TEST):
            raise ArgumentError(
                "the test part has no labels, so it cannot be scored; use predict. To score the training "
                "images, set the option split to random."
            )
        part = _take_part(layout, held, warnings)
        pictures = layout.labelled(layout.part(part), labels, warnings)
        warnings += layout.notes(labels, [part])
        images, places = self._decoded(pictures, warnings)
        return self.labelled(Labelled(images, np.array([labels.of[each] for each in pictures])[places]))

    def _arrays(self, files: list[File]) -> list[File]:
        """The files with many images each, unless there are files with one each."""
        arrays = list(filter(is_array_file, files))
        if self.labels == "arrays" or self.levels is None:
            return arrays
        singles = (is_image_file(each) or is_picture_array(each, self.shape[0]) for each in files)
        return [] if any(singles) else arrays

    def _from_arrays(self, pair: Labelled, warnings: list[str]) -> Labelled:
        stack = framed(as_stack(pair.inputs, warnings), self.framing, warnings)
        return Labelled(to_255(stack, self.levels, warnings), pair.targets)

    def _decoded(self, files: list[File], warnings: list[str]) -> tuple[np.ndarray, np.ndarray]:
        stack, places = read_stack(files, self.shape, self.framing, self.levels is not None, warnings, None)
        return to_255(stack, self.levels, warnings), places


def _take_part(layout: Layout, held: list[str], warnings: list[str]) -> str:
    if not layout.pictures:
        names = listing(each.name for each in layout.strays)
        raise ArgumentError(
            f"the model takes images, and there are none among {names}. If a table names them, give the "
            "folder that holds both."
        )
    if held and len(layout.part(held[0])) < len(layout.pictures):
        warnings.append(taken_note(held[0], (each.name for each in layout.part(held[0]))))
    return held[0] if held else TRAIN


def _by_channel(values: list[float]) -> np.ndarray:
    return np.array(values, np.float32)[:, None, None]


def as_floats(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels of a `Stack` as one float32 array (N, *shape)."""
    out = np.empty((len(images), *shape), np.float32)
    for rows in yielding(range(len(images))) if images.dtype == object else blocks_of(images):
        out[rows] = conform(images[rows], shape)
    return out
