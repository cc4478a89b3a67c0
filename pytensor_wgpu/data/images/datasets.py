"""Data sets of images, from files or from arrays, and the preprocessor that reads new images alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...errors import ArgumentError, FileError
from ...models.pretrained import Description
from ..array_files import Labelled, is_array_file, newest
from ..arrays import encode_array_targets, fit_array_targets, split_arrays
from ..dataset import Dataset, Examples
from ..encoders import AUTO, image_encoder
from ..named_splits import (
    TEST,
    TRAIN,
    UNLABELLED,
    VALIDATION,
    kept_out_note,
    left_out_note,
    set_aside,
    split_by_name,
    taken_note,
)
from ..options import Options, listing, quoted
from ..preprocessor import Encoded, Scaling, Supervised
from ..repeats import group_notes
from ..request import CELLS, OF_KIND, Request, file_options
from ..sources import SINCE_FORMAT_2, File, hash_files
from ..tables.survey import is_named_as_id
from .layout import Known, Labels, Layout, is_picture_array, is_picture_set, pictures_among, refuse_pairs
from .pixels import (
    BYTES,
    Levels,
    Stack,
    as_channels,
    as_stack,
    check_size,
    conform,
    depth_of,
    fit_levels,
    is_image_file,
    read_pixels,
    read_stack,
    to_255,
    white_of,
    without_gaps,
)

_BLOCK = 1024
_MAX_UNRESIZED_SIDE, _USUAL_SIDE = 64, 32  # small images of one size stay as they are; others are resized


@dataclass(frozen=True)
class ImagePreprocessor(Supervised):
    """`shape` is (C, H, W). `scaling` is by channel, for pixels that `levels` have brought to 0 to 255.

    `labels` says where the targets were: in "folders", a "table", file "names" or "arrays".
    Format 1 has no levels: it kept the high byte of 16 bits, and took floats as they were.
    """

    kind = "images"
    finds_parts = True

    shape: list[int]
    scaling: Scaling
    levels: list[Levels] | None = None
    labels: str = "folders"
    encoder: Description | None = None

    @classmethod
    def recognises(cls, files: list[File], request: Request) -> bool:
        return is_picture_set(files, Options(task="language") if request.writes_text else request.options)

    @classmethod
    def load(cls, request: Request, files: list[File], val_files: list[File]) -> Dataset:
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

    def batch(self, images: np.ndarray) -> np.ndarray:
        """Model inputs from images (N, C, H, W) of any size, with values from 0 to 255."""
        check_size(len(images), self.shape)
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
        """From pixels (H, W) or (H, W, 1 to 4): from 0 to 255, or in the units of deeper training images."""
        value = np.asarray(value)
        if self.input_range == (0, 255) or depth_of(value.dtype) == BYTES:
            return self.batch(as_channels(value, "the image")[None])
        image = as_channels(without_gaps(value), "the image", white_of(value))[None]
        stack = Stack(image, np.array([depth_of(value.dtype)]), np.array([[image.min(), image.max()]]))
        return self.batch(to_255(stack, self.levels, []))

    def export_input(self, graph: Any) -> str:
        return graph.pixels(*self.input_range, self.scaling)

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
        return Labelled(to_255(as_stack(pair.inputs, warnings), self.levels, warnings), pair.targets)

    def _decoded(self, files: list[File], warnings: list[str]) -> tuple[np.ndarray, np.ndarray]:
        stack, places = read_stack(files, self.shape, self.levels is not None, warnings, None)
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


@dataclass
class _Images:
    """A set that has been read, with pixels from 0 to 255. `held` is None if no part is for validation."""

    pair: Labelled
    held: Labelled | None
    shape: list[int]
    levels: list[Levels] | None
    known: Known
    digest: str
    warnings: list[str]
    details: dict[str, Any] = field(default_factory=dict)
    ids: dict[str, list[str]] = field(default_factory=dict)  # by column, for each image of `pair`
    names: list[str] = field(default_factory=list)  # of the files in `held`, or without it of those in `pair`
    encoder: Description | None = None


def _shape(options: Options, channels: int, sizes: set[tuple[int, ...]]) -> list[int]:
    size = next(iter(sizes))
    if options.image_size or len(sizes) > 1 or max(size) > _MAX_UNRESIZED_SIDE:
        size = (options.image_size or _USUAL_SIDE,) * 2
    return [options.channels or channels, *size]


def files_dataset(request: Request, files: list[File], val_files: list[File]) -> Dataset:
    """`files` are all that the source has: pictures, tables and others."""
    request.expect_task("classification", "regression")
    fitted, options, warnings = request.reused(ImagePreprocessor), request.options, list[str]()
    if not (deep := not fitted or fitted.levels is not None):
        files = [each for each in files if each.suffix not in SINCE_FORMAT_2]
    layout = Layout(files, options, fitted.known if fitted else None)
    labels = layout.labels()
    if labels.known.source == "folders" and not fitted and "task" not in request.given:
        refuse_pairs(layout.pictures)
    request = replace(request, options=options.replace(task=labels.task))
    held, other = _given_validation(layout, labels, val_files, warnings) if val_files else ([], labels)
    held, details = _held_out(layout, labels, held, warnings)
    taken = set(held)
    offered = [each for each in layout.part(TRAIN) if each not in taken]
    if not (train := layout.labelled(offered, labels, warnings)):
        raise ArgumentError(f"no image of {quoted(request.name)} is left to train on")
    warnings += layout.notes(labels, [TRAIN, VALIDATION]) + labels.guesses

    sizes = set() if fitted else _sizes(train)
    are_photos = any(max(size) > _MAX_UNRESIZED_SIDE for size in sizes)
    encoder = None if fitted else image_encoder(request, are_photos)
    shape = fitted.shape if fitted else _shape(options, 3, sizes)
    if encoder and encoder.image:
        shape = [3, encoder.image.size, encoder.image.size]
    stack, places = read_stack(train, shape, deep, warnings, request.progress)
    levels = fitted.levels if fitted else fit_levels(stack)
    pair = Labelled(to_255(stack, levels, warnings), np.array([labels.of[each] for each in train])[places])
    ids = {} if fitted else _ids(labels, [train[place] for place in places])
    validation = None
    if held:
        stack, places = read_stack(held, shape, deep, warnings, request.progress)
        targets = np.array([other.of[each] for each in held])[places]
        validation = Labelled(to_255(stack, levels, warnings), targets)
    if not (fitted or options.channels or encoder) and (pair.inputs == pair.inputs[:, :1]).all():
        pair, shape = Labelled(pair.inputs[:, :1], pair.targets), [1, *shape[1:]]
    tables = dict.fromkeys(each.file for each in labels.tables + other.tables)
    # Format 1 hashed all that lay in the validation part, whatever it was.
    hashed = held if deep or not held else val_files or split_by_name(files, [])[1]
    digest = hash_files([*offered, *hashed, *tables])
    if labels.known.source == "table":
        details["label_table"] = [each.file.name for each in labels.tables]
        details["label_columns"] = labels.tables[0].others
        details["target"] = ",".join(labels.known.names)
    known = replace(labels.known, classes=None)
    names = [(held or train)[place].name for place in places]
    read = _Images(pair, validation, shape, levels, known, digest, warnings, details, ids, names, encoder)
    dataset = _dataset(request, read)
    if not fitted and options.encoder is None:
        dataset.auto_encoder = image_encoder(
            replace(request, options=options.replace(encoder=AUTO)), are_photos
        )
    return dataset


def _ids(labels: Labels, pictures: list[File]) -> dict[str, list[str]]:
    """The cells of columns such as patient_id."""
    found: dict[str, dict[File | None, str]] = {}
    for each in labels.tables:
        for name in filter(is_named_as_id, each.others):
            if name not in labels.known.names:
                found.setdefault(name, {}).update(zip(each.pictures, each.table.cells[name], strict=True))
    return {name: [cells.get(file, "") for file in pictures] for name, cells in found.items()}


def _given_validation(
    layout: Layout, labels: Labels, files: list[File], warnings: list[str]
) -> tuple[list[File], Labels]:
    """The option val_file may give pictures, a table that names some of the training folder's, or both."""
    own = pictures_among(files)
    borrowed = layout.pictures if not own else [each.file for each in labels.tables] * (own == files)
    other = Layout(files + borrowed, layout.options.replace(split="random", sheet=None), labels.known)
    found = other.labels()
    if not (own or found.tables):
        raise ArgumentError(f"the validation data, {listing(f.name for f in files)}, has or names no images")
    warnings += other.notes(found, [TRAIN]) if files != own else []
    return other.labelled(other.pictures, found, warnings if own else []), found


def _held_out(
    layout: Layout, labels: Labels, given: list[File], warnings: list[str]
) -> tuple[list[File], dict[str, Any]]:
    """The pictures to validate on, and the details that say what becomes of the other parts."""
    held, unlabelled = given, layout.part(UNLABELLED)
    taken = set(given)
    for name in (VALIDATION, TEST):
        part = [each for each in layout.part(name) if each not in taken]
        if not any(each in labels.of for each in part):
            unlabelled = unlabelled + part
        elif held:
            warnings.append((kept_out_note if name == TEST else left_out_note)(each.name for each in part))
        else:
            held = layout.labelled(part, labels, warnings)
            warnings += layout.guessed_split(part)
    if others := layout.part("others"):
        warnings.append(left_out_note(each.name for each in others))
    return held, {"to_predict": set_aside(unlabelled, warnings)} if unlabelled else {}


def _sizes(files: list[File]) -> set[tuple[int, ...]]:
    sizes: set[tuple[int, ...]] = set()
    for file in files[:: len(files) // 40 or 1]:
        with suppress(FileError):  # reported when all are read
            sizes.add(read_pixels(file, _MAX_UNRESIZED_SIDE).shape[:2])
    return sizes or {(_USUAL_SIDE,) * 2}


def arrays_dataset(
    request: Request, pair: Labelled, held: Labelled | None, digest: str, classes: Sequence[str] | None = None
) -> Dataset:
    fitted, warnings = request.reused(ImagePreprocessor), list[str]()
    stack = as_stack(pair.inputs, warnings)
    levels = fitted.levels if fitted else fit_levels(stack, usual=True)
    pair = Labelled(to_255(stack, levels, warnings), pair.targets)
    held = held and Labelled(to_255(as_stack(held.inputs, warnings), levels, warnings), held.targets)
    shape = _shape(request.options, pair.inputs.shape[1], {pair.inputs.shape[2:]})
    known = Known("arrays", [], list(classes) if classes else None)
    return _dataset(request, _Images(pair, held, shape, levels, known, digest, warnings))


def _dataset(request: Request, read: _Images) -> Dataset:
    pair, held, shape, warnings = read.pair, read.held, read.shape, list(dict.fromkeys(read.warnings))
    task, rows, rest = split_arrays(request, pair, held)
    assert pair.targets is not None
    if (fitted := request.reused(ImagePreprocessor)) is None:
        sample = conform(pair.inputs[rows[: max(1, 2**22 // int(np.prod(shape)))]], tuple(shape))
        scaling = Scaling.fit(np.moveaxis(sample, 1, -1).reshape(-1, shape[0]))
        if read.encoder and (image := read.encoder.image):
            scaling = Scaling([255 * each for each in image.mean], [255 * each for each in image.std])
        targets = fit_array_targets([pair, held] if held else [pair], rows, task, True, read.known.classes)
        targets = replace(targets, names=read.known.names or targets.names)
        fitted = ImagePreprocessor(targets, shape, scaling, read.levels, read.known.source, read.encoder)
    train = fitted.labelled(Labelled(pair.inputs[rows], pair.targets[rows]))
    validation = fitted.labelled(held or Labelled(pair.inputs[rest], pair.targets[rest]))
    if read.names:
        validation = replace(validation, names=tuple(read.names if held else (read.names[i] for i in rest)))
    details: dict[str, Any] = {
        "images": len(train) + len(validation),
        "mean": fitted.scaling.mean,
        "std": fitted.scaling.deviation,
        "split": "as the files have it" if held else "at random" + ", class by class" * bool(fitted.classes),
    }
    if deep := [each for each in fitted.levels or [] if each.depth != BYTES]:
        details["pixel_range"] = {each.depth: [each.black, each.white] for each in deep}
    if fitted.classes and train.targets.ndim == 1:
        counts = Counter(train.targets.tolist() + validation.targets.tolist())
        details["class_counts"] = {name: counts[code] for code, name in enumerate(fitted.classes)}
        if unseen := [name for code, name in enumerate(fitted.classes) if code not in train.targets]:
            warnings.append(f"There is no image to train on for {listing(unseen)}.")
    for name, cells in {} if held else read.ids.items():
        tagged = list(zip(cells, map(str, pair.targets.tolist()), strict=True))
        warnings += group_notes(name, [tagged[row] for row in rows], [tagged[row] for row in rest])
    details |= read.details
    dataset = Dataset(request.name, task, train, validation, fitted, read.digest, warnings, details)
    dataset.pretrained = request.pretrained or (read.encoder.name if read.encoder else None)
    return dataset
