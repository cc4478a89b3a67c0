"""Data sets for classification and regression from tables, with warnings of what would spoil the scores."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import islice

import numpy as np

from ...errors import ArgumentError
from .. import limits
from ..dataset import Dataset, Examples
from ..draws import split_indices
from ..encoders import DEFAULT_TEXT_ENCODER, NONE, weights_for
from ..named_splits import TEST, TRAIN, VALIDATION, set_aside
from ..options import OptionError, Options, listing, quoted
from ..preprocessor import Scaling, Targets
from ..repeats import group_notes
from ..request import Request
from ..sources import File, hash_files
from .cells import NEW, Cells, Table, name_key
from .columns import Column, ColumnReader
from .dates import words_of
from .encoded_text import for_row, suits_default_encoder, text_encoder, widened
from .marks import is_office_mark, usual_gaps
from .numbers import plain, split_name
from .preprocessing import Field, TablePreprocessor, encode_targets, labelled_rows
from .reading import read_table
from .series_layout import MIN_STEPS, find_layout
from .survey import Survey, gives_away, is_copy, is_named_as_id, task_for, year_columns
from .timelines import names_only_time, unit_of

_FIRST_ROWS = 1000  # most tables with labels have one among these
_ROWS = 10_000  # a note is not worth sorting a long table for
_TOO_GOOD = "The split is random, so the scores may be too good. To score on later times"
_FORECAST = "write them like 2024-01-31, or set the option task to forecast if the rows are in order"
_HOLD_OUT = "put the latest rows in a file of their own, and name it in the option val_file (--val)"
_LOW = re.compile(r"-(9+(\.9+)?|[1-9]00+)")
_HIGH = re.compile(r"9{3,}(\.9+)?|99\.9+")


def table_dataset(request: Request, survey: Survey, files: list[File], val_files: list[File]) -> Dataset:
    request.expect_task("classification", "regression")
    options, table, fitted = request.options, survey.table, request.reused(TablePreprocessor)
    survey.announce_target(options)
    task = settle_task(survey, options.task)
    rows = labelled_rows(table, survey.targets)
    labels = survey.targets[0].values[rows] if task == "classification" else None
    train, held, split = _split(request, survey, rows, task, bool(val_files))

    fitted = fitted or _fit(request, survey, train)
    columns = [survey.columns[table.find(each.name, "the model")] for each in fitted.inputs]
    inputs = _gathered(fitted.encode_columns(columns, table.warnings), np.concatenate([train, held]))
    targets = encode_targets(fitted.targets, survey.targets)
    if val_files:
        other = read_table(
            val_files, options.replace(sheet=None), list(fitted.input_types()), profile=fitted.profile
        )
        validation = fitted.table_examples(other, options)
        table.warnings += other.warnings
        if tokenizer := fitted.tokenizer:  # the two files' longest texts differ
            inputs = widened(inputs, validation.inputs.shape[1], tokenizer.pad)
            validation = replace(
                validation, inputs=widened(validation.inputs, inputs.shape[1], tokenizer.pad)
            )
    else:
        validation = Examples(inputs[len(train) :], targets[held], rows=fitted.text_rows(table, held))
    _warn_of_leaks(survey, columns, train)
    if split.startswith("at random") and not request.fitted:
        table.warnings += id_notes(survey, train, held)
        table.warnings += time_notes(survey, task) if options.task != "regression" else []
    if labels is not None and (lone := np.flatnonzero(np.bincount(labels) == 1)).size:
        names = listing(survey.targets[0].labels[code] for code in lone)
        table.warnings.append(f"Only one row has the class {names}; check for a slip of the keyboard.")

    details = survey.report({column.name: "input" for column in columns})
    details["split"] = split
    examples = Examples(inputs[: len(train)], targets[train], rows=fitted.text_rows(table, train))
    digest = hash_files(files + val_files)
    if fitted.encoder:
        details["encoder"] = fitted.encoder.name
        survey.table.warnings += fitted.encoder.notes
    elif not request.fitted and options.encoder != NONE and suits_default_encoder(columns):
        details["suggested_encoder"] = DEFAULT_TEXT_ENCODER
    dataset = Dataset(request.name, task, examples, validation, fitted, digest, survey.warnings(), details)
    dataset.pretrained = weights_for(request, fitted.encoder) if fitted.encoder else None
    dataset.options = {"encoder"} if fitted.text_columns else set()
    return dataset


def _gathered(inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`inputs[rows]`, in place and some columns at a time, since a whole copy would double the memory."""
    step = max(4, inputs.shape[1] // 4)
    for start in range(0, inputs.shape[1], step):
        inputs[: len(rows), start : start + step] = inputs[rows, start : start + step]
    return inputs[: len(rows)]


def _split(
    request: Request, survey: Survey, rows: np.ndarray, task: str, has_val_files: bool
) -> tuple[np.ndarray, np.ndarray, str]:
    """The rows to train on, those to validate on, and how they were chosen."""
    if survey.parts:
        name, parts = survey.parts[0], survey.parts[1][rows]
        validation, test = rows[parts == VALIDATION], rows[parts == TEST]
        held = validation if validation.size else test
        held = held[:0] if has_val_files or request.options.val_share else held
        others, rows = np.count_nonzero(parts != TRAIN) - len(held), rows[parts == TRAIN]
        if not rows.size:
            raise ArgumentError(f"no row that {quoted(name)} marks for training has a value for the target")
        survey.table.warnings.append(
            f"Going by {quoted(name)}, {len(rows):,} rows are for training and {len(held):,} for validation"
            + f"; {others:,} are kept for `evaluate`" * bool(others)
            + ". To use all rows alike, set the option split to random."
        )
        if held.size:
            return rows, held, f"by the column {quoted(name)}"
    labels = survey.targets[0].values[rows] if task == "classification" else None
    share = request.options.val_share
    train, held = (rows[part] for part in split_indices(len(rows), share, request.seed, labels))
    if has_val_files:
        return np.concatenate([train, held]), held[:0], "a separate file"
    return train, held, "at random" + ", class by class" * (labels is not None)


def settle_task(survey: Survey, task: str | None) -> str:
    """Decides the task, and gives the targets the type that it needs."""
    first = survey.targets[0]
    if task is None:
        task = "regression" if survey.types.get(first.name) == "number" else task_for(survey.targets)
        if task == "classification" and first.type == "number" and first.distinct > 2:
            survey.table.warnings.append(
                f"The {first.distinct} whole numbers in {quoted(first.name)} are taken for classes. "
                "If they are amounts, set the option task to regression."
            )
    if task == "classification" and len(survey.targets) > 1:
        raise OptionError(
            f"classification takes one target, not {listing(survey.target_names)}", "target", "task"
        )
    kind = "category" if task == "classification" else "number"
    for target in survey.targets:
        if kind == "number" and survey.types.get(target.name) == "category" and survey.table.profile == NEW:
            raise OptionError(
                f"the option types makes {quoted(target.name)} a category, but the task {task} needs numbers",
                "task",
                "types",
                column=target.name,
            )
        if target.type != kind:
            survey.retype(target.name, kind)
    return task


def _fit(request: Request, survey: Survey, train: np.ndarray) -> TablePreprocessor:
    if survey.targets[0].type == "category":
        targets = Targets(survey.target_names, classes=survey.targets[0].labels)
    else:
        values = np.stack([target.values[train] for target in survey.targets], 1)
        if not np.ptp(values, axis=0).any():
            raise ArgumentError(f"the target {listing(survey.target_names)} never changes: nothing to learn")
        targets = Targets(
            survey.target_names, scaling=Scaling.fit(values), units=[each.unit for each in survey.targets]
        )
    fields: list[Field] = []
    columns = _without_copies(survey, survey.inputs(), train)
    encoder, tokenizer = text_encoder(request, columns) or (None, None)
    for column in columns:
        dates = [survey.columns[each.name] for each in fields if each.type == "date"]
        field = Field.fit(column, train, dates, words=not encoder)
        if encoder and field.type == "text":
            fields.append(field)
            continue
        if not field.width:
            survey.leave_out(column.name, "no word in it comes up three times")
            continue
        fields.append(field)
        column.facts["inputs"] = field.width
        if column.type == "category" and len(field.labels) == limits.CATEGORIES < column.distinct:
            survey.table.warnings.append(
                f"{quoted(column.name)} has {column.distinct:,} categories. The commonest "
                f"{limits.CATEGORIES} each get an input, and the rest share one."
            )
    if not fields:
        reasons = "".join(
            f"; {quoted(name)} is left out, as {why}" for name, why in list(survey.unused.items())[:5]
        )
        raise OptionError(
            f"{quoted(survey.table.name)} has no column to predict {listing(survey.target_names)} from"
            f"{reasons}. Check the option separator, or set the option task to forecast for a series.",
            "separator",
            "task",
        )
    profile = survey.profile([field.name for field in fields], train)
    if encoder:
        encoder = for_row(encoder, sum(x.type == "text" for x in fields), sum(x.width for x in fields))
    return TablePreprocessor(targets, survey.habits(), fields, encoder, tokenizer, profile=profile)


def _without_copies(survey: Survey, columns: list[Column], train: np.ndarray) -> list[Column]:
    copies = {
        column.name: target.name
        for column in columns
        for target in survey.targets
        if column.name not in survey.types and is_copy(column, target, train)
    }
    if len(copies) == len(columns):  # then that is what there is to learn, as with y = 2x
        return columns
    for name, target in copies.items():
        survey.leave_out(name, f"it is a copy of the target {quoted(target)}")
        keeping = quoted(name, f":{survey.columns[name].type}")
        survey.table.warnings.append(
            f"{quoted(name)} is only the target {quoted(target)} in another form, so it is left out. To keep "
            f"it, set the option types to {keeping}."
        )
    return [column for column in columns if column.name not in copies]


def _warn_of_leaks(survey: Survey, columns: list[Column], train: np.ndarray) -> None:
    for target in survey.targets:
        for column in columns:
            if gives_away(column, target, train):
                column.facts["gives_away"] = target.name
                survey.table.warnings.append(
                    f"{quoted(column.name)} gives the target {quoted(target.name)} away. If it would not be "
                    "known when predicting, leave it out: set the option types to "
                    f"{quoted(column.name, ':ignore')}."
                )


def set_aside_unlabelled(
    survey: Survey, request: Request, val_files: list[File], test_files: Sequence[File] = ()
) -> list[File]:
    """Keeps test tables without labels for `predict`; the column that they lack is the target.

    Gives the `val_files` that have labels. `test_files` are a third part, which is not for validation.
    """
    if survey.table.profile is None:
        return val_files
    options, unlabelled = request.options, []
    for files in filter(None, (val_files, list(test_files))):
        is_named = bool(options.val_file) and files is val_files
        try:
            lacking = _lacking(survey, request, files, _FIRST_ROWS)
            if lacking:
                lacking = _lacking(survey, request, files, None)
        except ArgumentError:
            if files is val_files:
                raise
            continue  # what is wrong with a test part is for `evaluate` to say
        if lacking and options.target is None and not is_named:
            survey.choose_target(among=lacking, reason=f"{quoted(files[0].name)} lacks it")
        if absent := [name for name in survey.target_names if name in lacking]:
            if is_named:
                raise OptionError(
                    f"the validation data, {quoted(files[0].name)}, have no values for the target "
                    f"{listing(absent)}. Leave out the option val_file (--val), and use predict on them.",
                    "val_file",
                )
            unlabelled += files
            _leave_out(survey, request, files[0], lacking)
    if unlabelled:
        survey.to_predict = set_aside(unlabelled, survey.table.warnings)
    return [file for file in val_files if file not in unlabelled]


def _lacking(survey: Survey, request: Request, files: list[File], most_rows: int | None) -> list[str]:
    """The training table's columns for which these files have no values."""
    table, columns = survey.table, survey.columns
    other = read_table(files, request.options.replace(sheet=None), table.names, most_rows=most_rows)
    if not table.has_header and len(other.cells) < len(table.cells):  # its columns cannot be told by name
        return survey.target_names
    if not any(map(other.match, table.names)):
        return []
    return [name for name in columns if not columns[name].missing.all() and _lacks(other, name)]


def _lacks(table: Table, name: str) -> bool:
    if (found := table.match(name)) is None:
        stem = name_key(split_name(name)[0])
        return not any(name_key(split_name(each)[0]) == stem for each in table.names if split_name(each)[1])
    gaps = usual_gaps(is_target=True)
    return all(cell.lower() in gaps or is_office_mark(cell) for cell in table.cells[found])


def _leave_out(survey: Survey, request: Request, file: File, lacking: list[str]) -> None:
    """A model that needs other columns of those could not predict the file."""
    others = [name for name in lacking if name not in survey.target_names and name not in survey.types]
    others = [name for name in others if survey.columns[name].missing.mean() < 0.5]  # else it may be chance
    if others and not request.fitted:
        for name in others:
            survey.leave_out(name, f"{quoted(file.name)} lacks it")
        survey.table.warnings.append(
            f"Left out {listing(others)}, which {quoted(file.name)} lacks too. To keep a column, give it a "
            "type in the option types."
        )


def time_notes(survey: Survey, task: str) -> list[str]:
    """Warnings about rows in time order, for a table that is not read as a series."""
    if (years := year_columns(survey.columns.values())) and survey.targets[0] in years:
        return [
            f"There is a column for each year, {quoted(years[0].name)} to {quoted(years[-1].name)}. They are "
            f"not read as a series: {quoted(survey.target_names[0])} is predicted from the rest of its row. "
            "To forecast, reshape the table to a row for each year of each series, as pandas' melt does."
        ]
    others = [each for name, each in survey.columns.items() if name not in survey.target_names]
    if task == "classification" and any(map(unit_of, others)) and (time := _regular_time(survey)):
        return [f"The rows follow one another along {quoted(time)}. {_TOO_GOOD}, {_HOLD_OUT}."]
    for column in others:
        if column.name not in survey.types and _is_unread_time(column):
            return [
                f"{quoted(column.name)} is named like a time, but {quoted(_first_cells(column)[0])} cannot "
                f"be read as one. {_TOO_GOOD}, {_FORECAST if task == 'regression' else _HOLD_OUT}."
            ]
    return []


def id_notes(survey: Survey, train: np.ndarray, held: np.ndarray) -> list[str]:
    targets = survey.targets[0].values[:_ROWS].tolist()
    for name in filter(is_named_as_id, survey.columns):
        if name not in survey.target_names and name not in survey.unused:
            tagged = list(zip(survey.table.cells[name], targets, strict=False))
            parts = ([tagged[row] for row in rows[rows < _ROWS]] for rows in (train, held))
            if notes := group_notes(name, *parts):
                return notes
    return []


def _first_cells(column: Column) -> list[str]:
    return [cell for cell, lacks in zip(column.cells, column.missing[:300], strict=False) if not lacks]


def _is_unread_time(column: Column) -> bool:
    """Words, such as Lunch and Dinner, are plain categories."""
    if column.type not in ("category", "text") or unit_of(column):
        return False
    if not (names_only_time(column.name) or {"date", "datetime", "timestamp"} & set(words_of(column.name))):
        return False
    cells = _first_cells(column)
    has_digits = bool(cells) and all(re.search(r"\d", cell) for cell in cells)
    return has_digits and max(len(column.labels), len(set(cells))) >= MIN_STEPS


def _regular_time(survey: Survey) -> str | None:
    options = Options(target=",".join(survey.target_names))
    with suppress(ArgumentError):  # what only a series must get right does not stop a plain table
        layout = find_layout(_head(survey), options)
        if layout and layout.time and layout.usual_length >= MIN_STEPS:
            return layout.time.name
    return None


def _head(survey: Survey) -> Survey:
    """The first rows, with warnings of their own."""
    head, table = copy(survey), survey.table
    cells = {name: Cells(list(islice(each, _ROWS))) for name, each in table.cells.items()}
    head.table = replace(table, cells=cells, lines=table.lines[:_ROWS], warnings=[])
    head.reader = ColumnReader(head.table, Options(), survey.habits())
    head.columns = {
        name: replace(each, values=each.values[:_ROWS], cells=cells[name])
        for name, each in survey.columns.items()
    }
    return head


def placeholder_notes(columns: Iterable[Column]) -> list[str]:
    """Numbers such as -999 probably stand for a gap. They may be real, so they only get a note."""
    names: dict[str, list[str]] = {}
    for column in columns:
        if column.type == "number" and (mark := _placeholder(column.values)):
            names.setdefault(mark, []).append(column.name)
    if not names:
        return []
    where = " and ".join(f"{mark} in {listing(some, 3)}" for mark, some in names.items())
    return [
        f"Far from the other values, {where} may mark a gap, but is read as a number. If it is a gap, set "
        f"the option missing to {quoted(','.join(names))}."
    ]


def _placeholder(values: np.ndarray) -> str | None:
    sample = values[:: len(values) // _ROWS or 1]
    distinct, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(distinct) < 6:
        return None
    for end, beside, pattern in ((0, 1, _LOW), (-1, -2, _HIGH)):
        is_apart = 2 * abs(distinct[end] - distinct[beside]) > np.ptp(distinct[1:-1])
        if counts[end] > 2 and is_apart and pattern.fullmatch(mark := plain(float(distinct[end]))):
            return mark
    return None
