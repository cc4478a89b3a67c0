"""Decides what an upload is for: new data, a corrected file, or examples to predict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from pytensor_wgpu import Error
from pytensor_wgpu.data import Preprocessor, Upload
from pytensor_wgpu.data.images.pixels import is_image_file
from pytensor_wgpu.data.options import OptionError, quoted
from pytensor_wgpu.data.preprocessor import Supervised
from pytensor_wgpu.data.sources import TEXT_SUFFIXES, name_of
from pytensor_wgpu.data.text.folders import are_texts
from pytensor_wgpu.errors import ArgumentError

from .corrections import Correction, Original, apply_correction, correction_of, try_correction
from .loading import NeedsChoice, decoded, load
from .outline import CELL_OPTIONS, Outline
from .recipe import DataChoice
from .workspace import Workspace

TEXT_OPTIONS = ("context", "tokenizer", "vocab_size")  # they go with the model, so they outlast a text


@dataclass(frozen=True)
class Offer:
    """Files that suit the trained model. Nothing has changed yet: the visitor says what they are for.

    Attributes:
        target: what a model would learn from them, if that is not what the present one has learnt.
        lacking: the model's columns that they do not have, so that it cannot predict them.
    """

    uploads: list[Upload]
    correction: Correction | None
    can_train: bool
    target: str | None = None
    lacking: tuple[str, ...] = ()

    @property
    def is_likely_correction(self) -> bool:
        is_named_alike = self.correction and self.correction.original.is_named_like(name_of(self.uploads))
        return bool(is_named_alike and self.can_train and not self.target)


async def consider(work: Workspace, uploads: list[Upload]) -> Offer | None:
    """Takes them as data, unless they could be for the trained model to predict."""
    if await work.supply_data(uploads):
        return None
    may_replace, fitted = work.layout.shows("upload"), _predicting_with(work)
    is_in_use = work.data is not None and work.choice.is_upload and _are_same(uploads, work.uploads)
    is_trained = bool(work.training.step or work.start)
    with work.doing(f"Reading {name_of(uploads)}"):
        correction = await correction_of(work, uploads) if may_replace and not is_in_use else None
        if fitted is not None and (is_trained or fitted.kind == "images"):
            readable = await decoded(uploads)
            outline = await work.off_loop(Outline.of, readable, {})
            lacking = await work.off_loop(_lacking, fitted, outline, readable, correction is not None)
            if lacking is not None and is_trained:
                offer = Offer(uploads, correction, can_train=False, lacking=lacking)
                return (
                    await _with_training(work, offer, fitted, outline)
                    if may_replace and not is_in_use
                    else offer
                )
            if lacking is not None and outline.kind == "images" and len(outline.files) == 1:
                raise ArgumentError(
                    "train the model first, and it will predict a picture that you drop. To learn from "
                    "pictures, bring a folder for each class, or a table of their names and labels."
                )
    if is_in_use:
        work.unusable = None
        work.notify(f"{quoted(name_of(uploads))} is in use already, and has not changed.")
    elif may_replace:
        await take_data(work, uploads, correction)
    else:
        raise ArgumentError("this lesson keeps its own data. Leave the lesson to use yours.")
    return None


def _are_same(some: list[Upload], others: list[Upload]) -> bool:
    return {each.name: each.content for each in some} == {each.name: each.content for each in others}


async def take_data(work: Workspace, uploads: list[Upload], correction: Correction | None = None) -> None:
    if correction is not None:
        return await apply_correction(work, correction)
    choice = DataChoice(name_of(uploads), hash="")
    if work.data is not None and work.data.kind == "text" and choice.name.lower().endswith(TEXT_SUFFIXES):
        choice = choice.with_options(**{name: work.choice.options.get(name) for name in TEXT_OPTIONS})
    return await work.choose_data(choice, uploads)


async def change_options(work: Workspace, **options: Any) -> None:
    """As `Workspace.change_data`, but a corrected file that was waiting for this choice keeps the model."""
    if (waiting := work.unusable) is None or not waiting.is_correction:
        return await work.change_data(**options)
    original = Original(work.choice, work.data.report() if work.data else {}, has_model=True)
    choice = waiting.choice.with_options(**options)
    return await apply_correction(work, Correction(original, choice, waiting.uploads))


def _predicting_with(work: Workspace) -> Supervised | None:
    """The preprocessing of a model that predicts files, as one that writes text or draws points does not."""
    run = work.training.run or work.start
    if (source := work.data or run) is None or not isinstance(source.preprocessor, Supervised):
        return None
    return None if work.task and work.task.generates else source.preprocessor


def _lacking(
    fitted: Preprocessor, outline: Outline, readable: list[Upload], is_correction: bool
) -> tuple[str, ...] | None:
    """The model's columns that the files lack; or None for files that have nothing to do with it.

    It goes by the kind and the columns, so that new rows with a bad cell are still known for what they are.
    """
    if outline.kind == "images":
        return () if fitted.kind == "images" else None
    names = [each["name"] for each in fitted.fields()]
    lacking = tuple(name for name in names if not outline.has(name))
    if (names and not lacking) or _can_read(fitted, outline, readable):
        return ()
    is_related = outline.table is not None and (is_correction or 2 * len(lacking) < len(names))
    return lacking if lacking and is_related else None


def _can_read(fitted: Preprocessor, outline: Outline, readable: list[Upload]) -> bool:
    """Reading finds more: a header that only the model's names show, or a column in other units."""
    has_fitting_form = (outline.kind == "arrays") != bool(fitted.fields())
    if outline.kind is None or not (has_fitting_form or outline.kind == fitted.kind):
        return False
    try:
        if not are_texts(fitted, outline.files, outline.options):
            fitted.read(readable, allow_paths=False)
    except Error as error:
        return isinstance(error, OptionError) and error.options[0] in CELL_OPTIONS
    return True


def _may_have_labels(outline: Outline) -> bool:
    """In the names of their folders, or in a table."""
    folders = {PurePosixPath(each.name).parent for each in outline.files}
    return len(folders) > 1 or not all(map(is_image_file, outline.files))


async def _with_training(work: Workspace, offer: Offer, fitted: Supervised, outline: Outline) -> Offer:
    """Finds out whether a model could learn from them, too."""
    if outline.kind == "images" and _may_have_labels(outline):  # too slow to read twice
        return replace(offer, can_train=True)
    fresh = DataChoice(name_of(offer.uploads), hash="")
    try:
        data = await (
            try_correction(work, offer.correction) if offer.correction else load(fresh, offer.uploads)
        )
    except NeedsChoice as error:
        has_target = all(map(outline.has, fitted.targets.names)) and error.options != ("target",)
        return replace(offer, can_train=has_target or bool(offer.lacking))
    except Error:
        return offer
    target = data.details.get("target")
    is_other = "files" not in data.details and target != ",".join(fitted.targets.names)
    return replace(offer, can_train=True, target=target if is_other else None)
