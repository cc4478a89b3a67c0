"""Another version of the present file: telling it from other data, and keeping the choices that apply."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from pytensor_wgpu.data import Dataset, Upload
from pytensor_wgpu.data.options import listing, quoted
from pytensor_wgpu.data.sources import name_of
from pytensor_wgpu.training.async_utils import off_loop

from ..wording import label_of
from .loading import NeedsChoice, decoded, fits
from .outline import CELL_OPTIONS, LAYOUT_OPTIONS, Outline
from .recipe import DataChoice
from .workspace import Workspace

_COLUMN_OPTIONS = ("target", "time", "series", "text")
_INTERCHANGEABLE = {"table", "series", "arrays", "records", "text", "texts"}  # kinds, read or only outlined
_COPY = re.compile(r"( ?\(\d+\)|( -)? copy( \d+)?)+$")  # what browsers and file managers add to a name
_SAME_COLUMNS = 0.75  # the share that two files of different names must have in common


@dataclass(frozen=True)
class Original:
    """The file that a new one may replace. `report` is empty for one that only a link has named."""

    choice: DataChoice
    report: dict[str, Any]
    has_model: bool

    @classmethod
    def all_of(cls, work: Workspace) -> list[Original]:
        """One that waits for a choice comes first."""
        found = []
        if waiting := work.unusable:
            found.append(cls(waiting.choice, waiting.report, waiting.is_correction))
        run = work.training.run
        found.append(cls(work.choice, work.data.report() if work.data else run.data if run else {}, True))
        if work.upload_choice and not work.choice.is_upload:
            found.append(cls(work.upload_choice, {}, False))
        return [each for each in found if each.choice.is_upload and not each.choice.is_draft]

    @property
    def columns(self) -> dict[str, str | None]:
        """With their types. Texts in folders have none of their own."""
        listed = [] if "files" in self.report else self.report.get("columns", [])
        return {each["name"]: each["type"] for each in listed}

    def is_named_like(self, name: str) -> bool:
        one, other = PurePosixPath(self.choice.name.lower()), PurePosixPath(name.lower())
        is_same_format = one.suffix == other.suffix or bool(self.columns)
        is_named = not re.fullmatch(r"\d+ uploads", name)
        return is_named and is_same_format and _COPY.sub("", one.stem) == _COPY.sub("", other.stem)


@dataclass
class Correction:
    """How to read the new file. `dropped` names the original's choices that no longer apply."""

    original: Original
    choice: DataChoice
    uploads: list[Upload]
    dropped: list[str] = field(default_factory=list)

    def drop(self, name: str) -> None:
        value = self.choice.options[name]
        self.dropped.append(f"“{label_of(name)}” {quoted(value) if isinstance(value, str) else value}")
        self.choice = self.choice.with_options(**{name: None})


async def correction_of(work: Workspace, uploads: list[Upload]) -> Correction | None:
    """None for data that are not related to the present ones."""
    for original in Original.all_of(work):
        is_possible = original.columns or original.is_named_like(name_of(uploads))
        if is_possible and (found := await off_loop(_correction, original, uploads, await decoded(uploads))):
            return found
    return None


def _correction(original: Original, uploads: list[Upload], readable: list[Upload]) -> Correction | None:
    name, columns = name_of(uploads), original.columns
    found = Correction(original, replace(original.choice, name=name, hash=""), uploads)
    outline = _respell(found, readable)
    if columns and outline.table is not None:
        shared, sizes = sum(map(outline.has, columns)), (len(columns), len(outline.table.names))
        if shared < (min(sizes) / 2 if original.is_named_like(name) else _SAME_COLUMNS * max(sizes)):
            return None
    elif not original.is_named_like(name) or _is_other_kind(original, outline):
        return None
    if outline.table is not None:
        _drop_absent_columns(found, outline)
    if found.choice.options.get("val_file") not in (None, *(each.name for each in uploads)):
        found.drop("val_file")
    return found


def _is_other_kind(original: Original, outline: Outline) -> bool:
    kind = original.report.get("kind")
    if None in (kind, outline.kind) or outline.kind == "arrays":
        return False
    return kind != outline.kind and not {kind, outline.kind} <= _INTERCHANGEABLE


def _respell(found: Correction, readable: list[Upload]) -> Outline:
    """Drops the options for a spelling that the file no longer has, such as a title above its header."""
    columns = found.original.columns

    def likeness(outline: Outline) -> tuple[bool, int, int]:
        types = sum(outline.type_of(name) == kind for name, kind in columns.items() if kind)
        return outline.table is not None, sum(map(outline.has, columns)), types

    outline = Outline.of(readable, found.choice.options)
    for name in (*LAYOUT_OPTIONS, *CELL_OPTIONS):
        if name in found.choice.options:
            without = Outline.of(readable, found.choice.with_options(**{name: None}).options)
            if likeness(without) > likeness(outline) or _settles(without, name, found.choice.options[name]):
                found.drop(name)
                outline = without
    return outline


def _settles(outline: Outline, name: str, chosen: str) -> bool:
    """Whether the file itself proves another value of the option."""
    if name == "encoding":
        head = outline.files[0].head() if outline.files else b""
        is_utf_8 = not head.isascii() and "\ufffd" not in head.decode(errors="replace")[:-1]
        return is_utf_8 and not chosen.lower().replace("-", "").startswith("utf8")
    return name in CELL_OPTIONS and outline.proven(name) not in (None, chosen)


def _drop_absent_columns(found: Correction, outline: Outline) -> None:
    def has_all(names: str) -> bool:
        return outline.has(names) or all(outline.has(each.strip()) for each in names.split(","))

    options, target = found.choice.options, found.original.report.get("target")
    if target and "target" not in options and not has_all(target):
        found.dropped.append(f"“Target” {quoted(target)}")
    for name in _COLUMN_OPTIONS:
        if name in options and not has_all(options[name]):
            found.drop(name)
    if "target" in options and "target" not in found.choice.options and "task" in options:
        found.drop("task")  # it went with that target
    types = options.get("types", {})
    if absent := [name for name in types if not outline.has(name)]:
        found.dropped.append(f"the “Type” of {listing(absent)}")
        kept = {name: kind for name, kind in types.items() if name not in absent}
        found.choice = found.choice.with_options(types=kept or None)


async def try_correction(work: Workspace, found: Correction) -> Dataset:
    """Reads the file. A target that was not chosen stays too, though the new file would suggest another."""
    data = await work.encoders.read(found.choice, found.uploads)
    target, names = (
        found.original.report.get("target"),
        [each["name"] for each in data.details.get("columns", [])],
    )
    if target in names and data.details["target"] != target and "target" not in found.choice.options:
        found.choice = found.choice.with_options(target=target)
        data = await work.encoders.read(found.choice, found.uploads)
    for name in [name for name in found.choice.options if name not in data.options]:
        found.drop(name)
    return data


async def apply_correction(work: Workspace, found: Correction) -> None:
    has_model, was_waiting = found.original.has_model, work.data is None
    before = work.data.kind if work.data else None
    try:
        data = await try_correction(work, found)
    except NeedsChoice:
        await work.choose_data(found.choice, found.uploads)
        if work.unusable:
            work.unusable.is_correction = has_model
        if found.dropped:
            work.notify(_no_longer(found), "warning", until=work.next_change())
        return
    # A model that had a mistake before is still being edited.
    is_unfinished = work.review.mistake is not None and data.kind == before
    keeps_model = has_model and (was_waiting or is_unfinished or await fits(work.design, data))
    design = work.design
    await work.choose_data(found.choice, found.uploads, keeps_model=keeps_model)
    if has_model and was_waiting:
        said = f"This {quoted(found.choice.name)} is not quite the file that was used before."
    else:
        kept = "choices, model and settings" if keeps_model else "choices"
        said = f"Read {quoted(found.choice.name)} in place of the earlier file, with your {kept}."
    if has_model and work.design != design:
        said += " The model did not fit it, so there is a new one; Undo brings yours back."
    is_news = was_waiting or found.dropped or (has_model and work.design != design)
    work.notify(f"{said} {_no_longer(found)}", "warning" if is_news else "info", until=work.next_change())


def _no_longer(found: Correction) -> str:
    return f"What no longer applies was dropped: {', '.join(found.dropped)}." if found.dropped else ""
