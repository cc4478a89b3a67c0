"""Hands files to the reader of their kind: to train on, or as new data for `predict` and `evaluate`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from ..errors import ArgumentError
from .array_files import Labelled, arrays_to_predict, newest, read_arrays
from .arrays import array_dataset
from .dataset import Dataset, Split
from .gathering import Gathered, codebooks, is_paperwork
from .images.datasets import arrays_dataset
from .images.pixels import holds_images, is_image_file
from .named_splits import set_aside
from .options import OptionError, Options, listing, quoted
from .preprocessor import Encoded, Preprocessor
from .request import CELLS, OF_KIND, Request, file_options, refuse_changes, refuse_unused, settled_by
from .sources import DOCUMENT_SUFFIXES, JSON_SUFFIXES, TABLE_SUFFIXES, File, hash_files
from .tables.cells import NEW, Table
from .tables.datasets import placeholder_notes, set_aside_unlabelled, table_dataset
from .tables.grids import looks_like_table
from .tables.preprocessing import TablePreprocessor
from .tables.reading import read_table
from .tables.series import SeriesPreprocessor, is_series, series_dataset
from .tables.survey import Survey, UntrainableTable
from .text import folders
from .text.corpus import Layout, records_of, rows_of
from .text.datasets import TextPreprocessor, text_dataset
from .text.purpose import Sample, layout_for, layout_of, note_others, reply_of_few_kinds

_SPLITTING = {"task", "val_share", "val_file", "split"}


def dataset_of(found: Gathered, request: Request, classes: tuple[str, ...] | None = None) -> Dataset:
    """Reads gathered files. The data set's `options` are those that apply to such data."""
    if found.reader:
        dataset = found.reader.load(request, found.files, found.val_files)
        dataset.options |= _SPLITTING
    elif found.kind == "arrays":
        dataset = _from_arrays(request, found, classes)
    elif found.kind == "texts":
        dataset = _from_class_folders(request, found)
    elif request.writes_text or found.kind == "text":
        fitted = request.fitted
        earlier = fitted.layout if isinstance(fitted, TextPreprocessor) else Layout()
        layout = layout_of(found.files, request.options, earlier, found.warnings)
        dataset = _from_text(request, found, layout)
    else:
        dataset = _from_records(request, found)
    dataset.warnings += found.warnings
    return dataset


def _from_arrays(request: Request, found: Gathered, classes: tuple[str, ...] | None) -> Dataset:
    pair, held = read_arrays(found.files, found.warnings)
    if held and request.options.split == "random":
        assert pair.targets is not None and held.targets is not None
        inputs, targets = (pair.inputs, held.inputs), (pair.targets, held.targets)
        if len({each.shape[1:] for each in inputs}) > 1 or len({each.shape[1:] for each in targets}) > 1:
            raise OptionError(
                f"the option split cannot join the parts of {quoted(request.name)}: their shapes differ",
                "split",
            )
        pair, held = Labelled(np.concatenate(inputs), np.concatenate(targets)), None
    held = newest(found.val_files, needs_targets=True) if found.val_files else held
    if holds_images(pair.inputs):
        digest = hash_files(found.files + found.val_files)
        dataset = arrays_dataset(request, pair, held, digest, classes)
    else:
        dataset = array_dataset(request, pair, held, scale=True)
    if to_predict := arrays_to_predict(found.files):
        dataset.details["to_predict"] = to_predict
    dataset.options = _SPLITTING | OF_KIND.get(dataset.kind, set())
    return dataset


def _from_text(request: Request, found: Gathered, layout: Layout | None) -> Dataset:
    options, files = request.options, found.files + found.val_files
    has_columns = found.kind == "records" or bool(layout and layout.text)
    usable = _SPLITTING | OF_KIND["text"] | file_options(files, has_columns)
    usable |= {"text", *["target"] * bool(layout and layout.chat)} if has_columns else set()
    usable |= {"types"} if options.types and not request.wants_language else set()
    usable -= {"vocab_size"} if options.tokenizer not in (None, "bpe") else set()
    usable -= {"val_share"} if found.val_files else set()
    usable -= set() if (layout and layout.chat) or len(files) > 1 else {"split"}
    request.refuse_unused(usable, "conversations" if layout and layout.chat else "a corpus of text")
    dataset = text_dataset(request, found.files, found.val_files, layout)
    dataset.options = usable
    return dataset


def _from_records(request: Request, found: Gathered) -> Dataset:
    """Reads records as a table or as text. A sample decides, so that a corpus is never held in memory."""
    options, first = request.options, found.files[0]
    try:
        table = None if first.suffix in JSON_SUFFIXES else _table(request, found.files)
        if request.fitted is None:
            sample = Sample(first.name, lambda: rows_of(table) if table else records_of(first, options, []))
            if layout := layout_for(sample, options, False, found.warnings):
                del table, sample
                return _from_text(request, found, layout)
        table = table or _table(request, found.files)
        return _from_table(request, found, table, None if request.fitted else sample)
    except ArgumentError as error:
        asked = [name for name in request.given if name in {"task", *OF_KIND["table"], *OF_KIND["series"]}]
        is_table = first.suffix in TABLE_SUFFIXES + JSON_SUFFIXES or isinstance(error, UntrainableTable)
        if is_table or not asked or options.separator or looks_like_table(first, options.encoding):
            raise
        raise OptionError(
            f"the option {asked[-1]} needs a table, and {quoted(first.name)} looks like plain text. To learn "
            f"to write such text, leave the option out. Read as a table, {error}",
            asked[-1],
        ) from None


def _table(request: Request, files: list[File]) -> Table:
    return read_table(files, request.options, profile=getattr(request.fitted, "profile", NEW))


def _from_table(request: Request, found: Gathered, table: Table, sample: Sample | None) -> Dataset:
    options, habits = request.options, Options()
    if isinstance(fitted := request.fitted, TablePreprocessor | SeriesPreprocessor):
        # The model's columns and task are settled, whatever this table would suggest.
        types = {each["name"]: each["type"] for each in fitted.fields()}
        table.require([*types, *fitted.targets.names])
        is_forecast = isinstance(fitted, SeriesPreprocessor)
        task, time = "forecast" if is_forecast else fitted.targets.task, getattr(fitted, "time", None)
        types = (options.types or {}) | types
        options = options.replace(task=task, time=time, types=types, target=",".join(fitted.targets.names))
        habits = fitted.habits
    elif sample and not options.target and (answers := reply_of_few_kinds(sample)):
        options = options.replace(target=answers)
        table.warnings.append(
            f"No target was given, so it is {quoted(answers)}, whose few values are taken for classes. To "
            "learn to write them as replies, set the option task to language."
        )
    if options.text and not fitted:
        options = _only_text(table, options)
    request, survey = replace(request, options=options), Survey(table, options, habits)
    texts = [name for name, column in survey.columns.items() if column.type == "text"]
    if sample and texts and not survey.target_names and options.task is None:
        layout = Layout(text=max(texts, key=lambda name: table.cells[name].size))
        note_others(sample, layout, found.warnings)
        return _from_text(request, found, layout)
    files = found.files + found.val_files
    usable = _SPLITTING | file_options(files, as_tables=True)
    request.refuse_unused(usable | OF_KIND["table"] | OF_KIND["series"] | {"encoder"}, "a table")
    try:
        val_files = set_aside_unlabelled(survey, request, found.val_files, found.test_files)
        make = series_dataset if is_series(survey, options) else table_dataset
        dataset = make(request, survey, found.files, val_files)
    except ArgumentError as error:
        asked = [name for name in request.given if name in OF_KIND["series"] - OF_KIND["table"]]
        why = f" (with the option {asked[0]}, it is read as a series)" if asked and not options.task else ""
        raise UntrainableTable(error, why, request.name, survey) from None
    if not fitted and options.missing is None:
        used = (each for name, each in survey.columns.items() if name not in survey.unused)
        dataset.warnings += placeholder_notes(used)
    dataset.options |= usable | OF_KIND[dataset.kind]
    dataset.options -= {"split"} if dataset.kind == "series" and len(files) == 1 else set()
    return dataset


def _only_text(table: Table, options: Options) -> Options:
    """With a target, the option text names the one input, besides those that have a type."""
    name = table.find(options.text or "", "the option text")
    types = {table.find(column, "the option types"): kind for column, kind in (options.types or {}).items()}
    survey = Survey(replace(table, warnings=[]), options.replace(types={name: "text"}))
    targets = survey.target_names
    if name in targets or types.get(name, "text") != "text":
        raise OptionError(
            f"the option text makes {quoted(name)} the text to predict from, so it can be neither the target "
            "nor of another type",
            "text",
            "target",
        )
    others = {column: "ignore" for column in table.names if column not in targets}
    return options.replace(types=others | types | {name: "text"})


def _from_class_folders(request: Request, found: Gathered) -> Dataset:
    request.expect_task("classification", "regression")
    options, warnings = request.options, found.warnings
    fitted = request.reused(TablePreprocessor)
    known = fitted.classes if fitted else None
    label = fitted.targets.names[0] if fitted else options.target or folders.LABEL
    columns = (folders.text_column(fitted) or folders.TEXT + "s" * (label == folders.TEXT), label)
    tables, parts, to_predict, counts = [], [], list[str](), Counter[str]()
    for files in (found.files, found.val_files):
        classes = folders.classes_of(files, known) if files else {}
        if files and not classes:
            if options.val_file or files is found.files:
                raise ArgumentError(
                    f"{quoted(options.val_file or request.name)} needs a folder for each class"
                )
            to_predict = set_aside(files, warnings)
        if classes:
            files, known = folders.labelled(files, classes, warnings), known or sorted(set(classes.values()))
            table, names = folders.as_table(
                files, columns, classes, options.encoding, warnings, request.progress
            )
            counts.update(map(classes.__getitem__, names))
            tables.append(table)
            parts += files
    task = fitted.targets.task if fitted else options.task or "classification"
    types = {columns[0]: "text", label: "category" if task == "classification" else "number"}
    as_table = Options(task=task, target=label, types=types, missing="", val_share=options.val_share)
    inner = replace(request, options=as_table.replace(encoder=options.encoder))
    survey = Survey(_table(inner, tables[:1]), as_table)
    dataset = table_dataset(inner, survey, tables[:1], tables[1:])
    for name in ("header", "encoding", "rows"):
        dataset.details.pop(name, None)
    dataset.details |= {"files": counts.total(), "target_reason": "each folder is a class"}
    dataset.details |= {"class_counts": dict(counts)} | ({"to_predict": to_predict} if to_predict else {})
    dataset.details |= {"split": "as the files have it"} if tables[1:] else {}
    dataset.hash = hash_files(parts)
    dataset.options |= _SPLITTING | {"target"} | file_options(parts, as_tables=False)
    return dataset


def check_new_options(fitted: Preprocessor, files: list[File], name: str, options: Options) -> None:
    if not (given := options.to_dict()):
        return
    settled, usable = settled_by(fitted), {"split"} if len(files) > 1 or fitted.kind != "text" else set()
    tables = [file for file in files if file.suffix in TABLE_SUFFIXES + JSON_SUFFIXES]
    if isinstance(fitted, TextPreprocessor):
        settled |= {"task": "sequence" if fitted.form == "task" else "language", "context": fitted.context}
        has_columns = settled["task"] == "language" and bool(tables or options.text)
        usable |= file_options(files, has_columns) | ({"text"} if has_columns else set())
        usable |= {"target"} if has_columns and fitted.layout else set()
    elif folders.are_texts(fitted, files, options):
        usable |= file_options(files, as_tables=False)
    elif fitted.fields():
        usable |= CELLS | file_options(files, as_tables=True)
    elif tables and fitted.kind == "images":
        usable |= CELLS | file_options(tables, as_tables=True)
    refuse_changes(given, settled)
    if unused := [name for name, kind in (options.types or {}).items() if kind == "ignore"]:
        raise ArgumentError(
            f"the option types ignores {listing(unused)}, which the model does not read anyway"
        )
    refuse_unused(given, usable | set(settled), f"{quoted(name)} as new data for a trained model")


def new_inputs(fitted: Preprocessor, files: list[File], options: Options) -> Encoded:
    if isinstance(fitted, TablePreprocessor) and folders.are_texts(fitted, files, options):
        return folders.read_texts(fitted, files, options)
    warnings: list[str] = []
    encoded = fitted.read_files(_without_strays(fitted, files, warnings), options)
    encoded.warnings.extend(warnings)
    return encoded


def new_examples(
    fitted: Preprocessor, files: list[File], name: str, options: Options, warnings: list[str]
) -> Split:
    if isinstance(fitted, TablePreprocessor) and folders.are_texts(fitted, files, options):
        return folders.text_examples(fitted, files, name, options, warnings)
    return fitted.read_examples(_without_strays(fitted, files, warnings), options, warnings)


def _without_strays(fitted: Preprocessor, files: list[File], warnings: list[str]) -> list[File]:
    """Pictures and papers beside a table, and pictures beside texts, are left out as in training."""
    if not fitted.fields():
        return files
    papers = DOCUMENT_SUFFIXES if fitted.kind != "text" else ()
    is_read = fitted.kind != "text" and any(file.suffix in TABLE_SUFFIXES for file in files)
    strays = {
        file.name
        for file in files
        if is_image_file(file) or file.suffix in papers or (is_read and is_paperwork(file))
    }
    if is_read and getattr(fitted, "profile", None):
        strays |= {file.name for file in codebooks(files)}
    if not 0 < len(strays) < len(files):
        return files
    warnings.append(f"Left out files that are not part of the data: {listing(sorted(strays))}.")
    return [file for file in files if file.name not in strays]
