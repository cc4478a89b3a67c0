"""Data sets of images, from files or from arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...errors import ArgumentError, FileError
from ..array_files import Labelled
from ..arrays import fit_array_targets, split_arrays
from ..dataset import Dataset
from ..encoders import weights_for
from ..named_splits import (
    TEST,
    TRAIN,
    UNLABELLED,
    VALIDATION,
    kept_out_note,
    left_out_note,
    set_aside,
    split_by_name,
)
from ..options import listing, quoted
from ..preprocessor import Scaling
from ..repeats import group_notes
from ..request import Request
from ..sources import SINCE_FORMAT_2, File, hash_files
from ..tables.survey import is_named_as_id
from .image_files import read_pixels
from .input_form import USUAL_SIDE, InputForm, choose_form
from .layout import Known, Labels, Layout, pictures_among, refuse_pairs
from .pixels import BYTES, Levels, as_objects, as_stack, fit_levels, to_255
from .preprocessing import ImagePreprocessor, as_floats
from .stacks import SMALL_SIDE, framed, read_stack


@dataclass
class _Images:
    """A set that has been read, with pixels from 0 to 255. `held` is None if no part is for validation."""

    pair: Labelled
    held: Labelled | None
    form: InputForm
    levels: list[Levels] | None
    known: Known
    digest: str
    warnings: list[str]
    details: dict[str, Any] = field(default_factory=dict)
    ids: dict[str, list[str]] = field(default_factory=dict)  # by column, for each image of `pair`
    names: list[str] = field(default_factory=list)  # of the files in `held`, or without it of those in `pair`


def files_dataset(request: Request, files: list[File], val_files: list[File]) -> Dataset:
    """`files` are all that the source has: pictures, tables and others."""
    request.expect_task("classification", "regression")
    fitted, options, warnings = request.reused(ImagePreprocessor), request.options, list[str]()
    if not (deep := not fitted or fitted.levels is not None):
        files = [each for each in files if each.suffix not in SINCE_FORMAT_2]
    layout = Layout(files, options, fitted.known if fitted else None)
    labels = layout.labels()
    if labels.known.source == "folders" and not (fitted or layout.listed) and "task" not in request.given:
        refuse_pairs(layout.pictures)
    request = replace(request, options=options.replace(task=labels.task))
    held, other = _given_validation(layout, labels, val_files, warnings) if val_files else ([], labels)
    held, details = _held_out(layout, labels, held, warnings)
    taken = set(held)
    offered = [each for each in layout.part(TRAIN) if each not in taken]
    if not (train := layout.labelled(offered, labels, warnings)):
        raise ArgumentError(f"no image of {quoted(request.name)} is left to train on")
    warnings += layout.notes(labels, [TRAIN, VALIDATION]) + labels.guesses

    form = choose_form(request, _sizes(train), 3, len(train) + len(held), warnings)
    stack, places = read_stack(train, form.shape, form.framing, deep, warnings, request.progress)
    levels = fitted.levels if fitted else fit_levels(stack)
    pair = Labelled(to_255(stack, levels, warnings), np.array([labels.of[each] for each in train])[places])
    ids = {} if fitted else _ids(labels, [train[place] for place in places])
    validation = None
    if held:
        stack, places = read_stack(held, form.shape, form.framing, deep, warnings, request.progress)
        targets = np.array([other.of[each] for each in held])[places]
        validation = Labelled(to_255(stack, levels, warnings), targets)
    if not (fitted or options.channels or form.encoder) and all(map(_is_grey, pair.inputs)):
        grey = as_objects([each[:1] for each in pair.inputs]) if form.framing else pair.inputs[:, :1]
        pair, form = Labelled(grey, pair.targets), replace(form, shape=[1, *form.shape[1:]])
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
    read = _Images(pair, validation, form, levels, known, digest, warnings, details, ids, names)
    return _dataset(request, read)


def _is_grey(image: np.ndarray) -> bool:
    return bool((image == image[:1]).all())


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


def _sizes(files: list[File]) -> list[tuple[int, ...]]:
    """Of a sample. A large photo may be decoded smaller, but never small."""
    sizes: list[tuple[int, ...]] = []
    for file in files[:: len(files) // 40 or 1]:
        with suppress(FileError):  # reported when all are read
            sizes.append(read_pixels(file, SMALL_SIDE).shape[:2])
    return sizes or [(USUAL_SIDE,) * 2]


def arrays_dataset(
    request: Request, pair: Labelled, held: Labelled | None, digest: str, classes: Sequence[str] | None = None
) -> Dataset:
    fitted, warnings = request.reused(ImagePreprocessor), list[str]()
    stack = as_stack(pair.inputs, warnings)
    levels = fitted.levels if fitted else fit_levels(stack, usual=True)
    count, channels, *size = stack.pixels.shape
    form = choose_form(request, [tuple(size)], channels, count, warnings)
    pair = Labelled(to_255(framed(stack, form.framing, warnings), levels, warnings), pair.targets)
    if held:
        stack = framed(as_stack(held.inputs, warnings), form.framing, warnings)
        held = Labelled(to_255(stack, levels, warnings), held.targets)
    known = Known("arrays", [], list(classes) if classes else None)
    return _dataset(request, _Images(pair, held, form, levels, known, digest, warnings))


def _dataset(request: Request, read: _Images) -> Dataset:
    pair, held, form, warnings = read.pair, read.held, read.form, list(dict.fromkeys(read.warnings))
    task, rows, rest = split_arrays(request, pair, held)
    assert pair.targets is not None
    if (fitted := request.reused(ImagePreprocessor)) is None:
        scaling = _scaling(form, pair.inputs[rows[: max(1, 2**22 // math.prod(form.shape))]])
        targets = fit_array_targets([pair, held] if held else [pair], rows, task, True, read.known.classes)
        targets = replace(targets, names=read.known.names or targets.names)
        fitted = ImagePreprocessor(
            targets, form.shape, scaling, read.levels, read.known.source, form.encoder, form.framing
        )
    train = fitted.labelled(Labelled(pair.inputs[rows], pair.targets[rows]))
    validation = fitted.labelled(held or Labelled(pair.inputs[rest], pair.targets[rest]))
    if read.names:
        validation = replace(validation, names=tuple(read.names if held else (read.names[i] for i in rest)))
    details: dict[str, Any] = {
        "images": len(train) + len(validation),
        **form.report(),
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
    dataset.pretrained = weights_for(request, form.encoder) if form.encoder else None
    dataset.auto_encoder = form.auto_encoder
    return dataset


def _scaling(form: InputForm, sample: np.ndarray) -> Scaling:
    """The encoder's published one, or that of a sample of the training images."""
    if form.encoder and (image := form.encoder.image):
        return Scaling([255 * each for each in image.mean], [255 * each for each in image.std])
    return Scaling.fit(np.moveaxis(as_floats(sample, tuple(form.shape)), 1, -1).reshape(-1, form.shape[0]))
