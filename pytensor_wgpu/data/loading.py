"""The one way in: from a name, a path or uploads to a data set."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files as package_files
from typing import Any

from ..errors import ArgumentError
from . import points
from .array_files import read_arrays
from .arrays import array_dataset, newest
from .builtin.catalog import CLOTHES, PREFIX, Entry, catalog, entry_for
from .builtin.stories import stories
from .builtin.waves import waves_csv
from .dataset import Dataset
from .downloads import DOWNLOADS, fetch
from .draws import Draws
from .gathering import gather
from .images import datasets as images
from .options import Options
from .preprocessor import Preprocessor
from .progress import Progress
from .request import Request
from .sources import File, Source, Upload, hash_files, name_of
from .tables.datasets import table_dataset
from .tables.preprocessing import TablePreprocessor
from .tables.reading import read_table
from .tables.series import SeriesPreprocessor, is_series, series_dataset
from .tables.survey import Survey, UntrainableTable
from .text.datasets import sequence_dataset, text_dataset
from .tokenizers import Tokenizer

_SHIPPED = {"wine": "wine.csv", "digits": "digits.npz"}


def load(
    source: Source,
    options: Options | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    seed: int = 0,
    fitted: Preprocessor | Tokenizer | None = None,
    allow_paths: bool = True,
    allow_downloads: bool = True,
    progress: Progress | None = None,
    **changes: Any,
) -> Dataset:
    """Reads or makes a data set, splits it, and fits its preprocessing on the training part.

    Args:
        source: a name from `catalog`, the path of a file or folder, or one or more `Upload`s.
        options: how to read it. Each can also be given by keyword, as in `target="species"`.
        defaults: options that count only where they apply, such as a preset's.
        seed: decides the split, and the content of a generated set.
        fitted: an earlier run's preprocessing, or a pretrained model's tokenizer, to use as it is.
        allow_paths: False refuses every path, also in the options, as a server must for its visitors.
        allow_downloads: False refuses what is not in the cache yet.
        progress: called with a stage, how much is done, and of how much. By default, slow stages draw a bar.
    """
    given = (options or Options()).replace(**changes).to_dict()
    options, entry = Options.from_dict({**(defaults or {}), **given}), entry_for(source, allow_paths)
    name = entry.name if entry else name_of(source)
    request = Request(name, options, seed, fitted, allow_paths, allow_downloads, progress)
    dataset = _built_in(entry, request) if entry else _from_files(source, request)
    dataset.origin = _origin(source, entry, request)
    return dataset


def load_again(about: Mapping[str, Any], fitted: Preprocessor, source: Source | None = None) -> Dataset:
    """A run's data, from where `about`, the run's record of them, says or from another place."""
    origin = about["origin"]
    if source is None:
        is_built_in = any(origin["source"] == entry.name for entry in catalog())
        source = PREFIX * is_built_in + origin["source"]
    return load(source, defaults=origin["options"], seed=origin["seed"], fitted=fitted)


def inspect(source: Source, options: Options | None = None, **arguments: Any) -> dict[str, Any]:
    """The report of `load` with these arguments.

    A table that can be read, but not trained on as it is, still gives its rows and columns, with the cause
    under "problem": that is when one most needs to see them.
    """
    try:
        return load(source, options, **arguments).report()
    except UntrainableTable as error:
        return error.report


def _origin(source: Source, entry: Entry | None, request: Request) -> dict[str, Any]:
    def absolute(path: Any) -> str:
        return os.path.abspath(os.path.expanduser(path))

    options, on_disk = request.options.to_dict(), isinstance(source, str | os.PathLike)
    if on_disk and "val_file" in options:
        options["val_file"] = absolute(options["val_file"])
    if request.allow_paths and options.get("tokenizer", "char") not in ("char", "bpe", "gpt2"):
        options["tokenizer"] = absolute(options["tokenizer"])
    where = entry.name if entry else absolute(source) if on_disk else None
    return {"source": where, "options": options, "seed": request.seed}


def _built_in(entry: Entry, request: Request) -> Dataset:
    if entry.kind == "points" or entry.task == "sequence":
        if request.options.val_file:
            raise ArgumentError(f"{entry.name} makes its own validation data; leave out the option val_file")
        if entry.task == "sequence":
            return sequence_dataset(request)
        return points.drawn(request) if entry.name == "drawn" else points.generated(request)
    dataset = _from_files(
        _files_of(entry, request), request, CLOTHES if entry.name == "fashion-mnist" else None
    )
    dataset.details |= {"credit": entry.credit} if entry.credit else {}
    dataset.warnings = [each for each in dataset.warnings if not each.startswith("No target was given")]
    return dataset


def _files_of(entry: Entry, request: Request) -> list[Upload]:
    options, name = request.options, entry.name
    if entry.download:
        folder = fetch(name, request.allow_downloads, request.progress)
        return [Upload(file, (folder / file).read_bytes()) for file in DOWNLOADS[name].checksums]
    if name in _SHIPPED:
        shipped = package_files(__package__) / "builtin" / "shipped" / _SHIPPED[name]
        return [Upload(_SHIPPED[name], shipped.read_bytes())]
    draws = Draws(request.seed)
    if name == "stories":
        return [Upload("stories.txt", stories(draws, options.size or 2000).encode())]
    noise = 0.1 if options.noise is None else options.noise
    return [Upload("waves.csv", waves_csv(draws, options.size or 4000, noise))]


def _from_files(source: Source, request: Request, classes: tuple[str, ...] | None = None) -> Dataset:
    kind, files, val_files, warnings = gather(source, request)
    if kind == "arrays":
        dataset = _from_array_files(request, files, val_files, classes)
    else:
        read = {"images": images.files_dataset, "table": _from_table, "text": text_dataset}[kind]
        dataset = read(request, files, val_files)
    dataset.warnings += warnings
    return dataset


def _from_array_files(
    request: Request, files: list[File], val_files: list[File], classes: tuple[str, ...] | None
) -> Dataset:
    pair, held = read_arrays(files)
    held = newest(val_files) if val_files else held
    if images.holds_images(pair.inputs):
        return images.arrays_dataset(request, pair, held, hash_files(files + val_files), classes)
    return array_dataset(request, pair, held, scale=True)


def _from_table(request: Request, files: list[File], val_files: list[File]) -> Dataset:
    if isinstance(request.fitted, Tokenizer) or (request.fitted and request.fitted.tokenizer):
        return text_dataset(request, files, val_files)
    table = read_table(files, request.options)
    options, habits = request.options, Options()
    if isinstance(fitted := request.fitted, TablePreprocessor | SeriesPreprocessor):
        # The model's columns and task are settled, whatever this table would suggest.
        types = {each["name"]: each["type"] for each in fitted.fields()}
        table.require([*types, *fitted.targets.names])
        task, time = (
            ("forecast", fitted.time)
            if isinstance(fitted, SeriesPreprocessor)
            else (fitted.targets.task, None)
        )
        types = (options.types or {}) | types
        options = options.replace(task=task, time=time, types=types, target=",".join(fitted.targets.names))
        habits = fitted.habits
    request, survey = replace(request, options=options), Survey(table, options, habits)
    if not survey.target_names and any(column.type == "text" for column in survey.columns.values()):
        return text_dataset(request, files, val_files)
    try:
        make = series_dataset if is_series(survey, options) else table_dataset
        return make(request, survey, files, val_files)
    except ArgumentError as error:
        raise UntrainableTable(str(error), request.name, survey) from None
