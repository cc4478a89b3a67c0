"""Loads a data set from a built-in name, a path or uploads."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.resources import files as package_files
from typing import Any

from ..backends.scheduler import hold_result, reserve_for_job
from ..errors import DTypeError, Error
from ..files import hub
from . import format_1, points
from .builtin.catalog import CLOTHES, PHOTOS, PREFIX, Entry, catalog, entry_for
from .builtin.generators import stories, waves_csv
from .builtin.photos import objects_dataset
from .dataset import Dataset
from .downloads import DOWNLOADS, fetch
from .draws import Draws
from .gathering import gather
from .options import TASKS, Options
from .preprocessor import Preprocessor
from .progress import Progress
from .repeats import note_repeats
from .request import OF_KIND, Request, refuse_changes, refuse_unused, settled_by
from .routes import dataset_of
from .sources import Source, Upload, is_source, name_of
from .tables.survey import UntrainableTable
from .text.datasets import sequence_dataset
from .tokenizers import Tokenizer

_SHIPPED = {"wine": "wine.csv", "digits": "digits.npz"}
_EXAMPLE_BYTES = {"points": 160, "series": 320, "text": 1800}  # while a built-in set is generated


def load(
    source: Source,
    options: Options | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    seed: int = 0,
    fitted: Preprocessor | Tokenizer | None = None,
    pretrained: hub.Source | None = None,
    allow_paths: bool = True,
    allow_downloads: bool = True,
    progress: Progress | None = None,
    **changes: Any,
) -> Dataset:
    """Reads or makes a data set, splits it, and fits its preprocessing on the training part.

    Args:
        source: a name from `catalog`, the path of a file or folder, or one or more `Upload`s.
        options: how to read it. Each can also be given by keyword, as in `target="species"`.
            One that does not apply to the data is refused.
        defaults: options that count only where they apply, such as a preset's.
        seed: decides the split, and the content of a generated set.
        fitted: an earlier run's preprocessing, or a pretrained model's tokenizer, to use as it is.
        pretrained: the files of the option `encoder`, if they have been fetched already.
        allow_paths: False refuses every path, also in the options, as a server must for its visitors.
        allow_downloads: False refuses what is not in the cache yet.
        progress: called with a stage, how much is done, and of how much. By default, slow stages draw a bar.
    """
    if not is_source(source):
        raise DTypeError(
            "the source must be one path, a built-in set's name or Uploads, not this "
            f"{type(source).__name__}. Put several files in one folder. Arrays go straight to the Trainer."
        )
    given = (options or Options()).replace(**changes).to_dict()
    again = partial(
        load, defaults=dict(defaults or {}), seed=seed, fitted=fitted, pretrained=pretrained, **given
    )
    options, entry = Options.from_dict({**(defaults or {}), **given}), entry_for(source, allow_paths)
    if task := options.task:
        options = options.replace(task=TASKS[task].reads_as)
        given |= {"task": options.task} if "task" in given else {}
    name = entry.name if entry else name_of(source)
    request = Request(
        name, options, seed, fitted, allow_paths, allow_downloads, progress, tuple(given), pretrained
    )
    if fitted is not None:
        refuse_changes(given, settled_by(fitted))
    dataset = _built_in(entry, request) if entry else _own(source, request)
    request.refuse_unused(dataset.options, _described(dataset))
    if not entry or options.val_file:
        note_repeats(dataset, _has_own_validation(dataset))
    dataset.origin = _origin(source, entry, request, dataset)
    dataset.use_task(task)
    dataset.mark_as_read()
    hold_result(dataset, "this data set")
    place = PREFIX + entry.name if entry else dataset.origin["source"] or source
    dataset.reader = partial(again, place, allow_paths=allow_paths, allow_downloads=allow_downloads)
    return dataset


def load_again(about: Mapping[str, Any], fitted: Preprocessor, source: Source | None = None) -> Dataset:
    """Loads a run's data again, from `source` or else from where `about`, the run's record, says."""
    origin = about["origin"]
    if source is None:
        is_built_in = any(origin["source"] == entry.name for entry in catalog())
        source = PREFIX * is_built_in + origin["source"]
    options, files = origin["options"], source
    if format_1.wrote(about) and not entry_for(source):
        files = format_1.files_read(source)
        options = format_1.options_for(files, options)
    dataset = load(files, defaults=options, seed=origin["seed"], fitted=fitted)
    if files is not source:
        dataset.name, dataset.origin = name_of(source), dataset.origin | {"source": _absolute(source)}
    return dataset


def inspect(source: Source, options: Options | None = None, **arguments: Any) -> dict[str, Any]:
    """The report of `load` with these arguments.

    A table that can be read, but not trained on as it is, still gives its rows and columns, with the cause
    under "problem": that is when one most needs to see them.
    """
    try:
        return load(source, options, **arguments).report()
    except UntrainableTable as error:
        return error.report


def _own(source: Source, request: Request) -> Dataset:
    if not any(source == entry.name for entry in catalog()):
        return _from_files(source, request)
    note = f"Read your own ./{source}. For the built-in set of that name, write {PREFIX}{source}."
    try:
        dataset = _from_files(source, request)
    except Error as error:
        error.add_note(note)
        raise
    dataset.warnings.insert(0, note)
    return dataset


def _described(dataset: Dataset) -> str:
    if dataset.kind == "table" and "files" in dataset.details:
        return "texts in a folder for each class"
    kind = {"table": "a table", "series": "a series"}.get(dataset.kind, dataset.kind)
    return f"{kind}, for the task {dataset.task}"


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _origin(source: Source, entry: Entry | None, request: Request, dataset: Dataset) -> dict[str, Any]:
    usable, encoder = dataset.options, dataset.encoder
    options = {name: value for name, value in request.options.to_dict().items() if name in usable}
    is_path = isinstance(source, str | os.PathLike)
    if is_path and "val_file" in options:
        options["val_file"] = _absolute(options["val_file"])
    if request.allow_paths and options.get("tokenizer", "char") not in ("char", "bpe", "gpt2"):
        options["tokenizer"] = _absolute(options["tokenizer"])
    if "encoder" in options and encoder and os.path.isabs(encoder.name):
        options["encoder"] = encoder.name
    where = entry.name if entry else _absolute(source) if is_path else None
    return {"source": where, "options": options, "seed": request.seed}


def _built_in(entry: Entry, request: Request) -> Dataset:
    usable = {"task", "val_share", *entry.options}
    what = f"the built-in set {entry.name}, which is for {request.options.task or entry.task}"
    if entry.name == PHOTOS:
        refuse_unused(request.given, usable := usable | OF_KIND["images"], what)
        dataset = objects_dataset(request)
        dataset.options = usable
        return dataset
    if "size" in usable and (size := request.options.size):
        reserve_for_job("examples", size * _EXAMPLE_BYTES[entry.kind], f"{size:,} examples")
    if entry.kind == "points" or entry.task == "sequence":
        usable -= {"features"} if request.options.task == "generation" else set()
        refuse_unused(request.given, usable, what)
        make = points.drawn if entry.name == "drawn" else points.generated
        dataset = sequence_dataset(request) if entry.task == "sequence" else make(request)
        dataset.options = usable
        return dataset
    kinds = ("table", "series") if entry.kind in ("table", "series") else (entry.kind,)
    usable |= {"val_file", "split"}.union(*(OF_KIND[kind] for kind in kinds)) - {"text"}
    usable |= {"encoding", "separator", "header", "sheet"} if request.options.val_file else set()
    refuse_unused(request.given, usable, what)
    if entry.kind == "text":
        request.expect_task(entry.task)
    generating = {"size", "noise"} & set(entry.options)
    request = replace(request, given=tuple(name for name in request.given if name not in generating))
    classes = CLOTHES if entry.name == "fashion-mnist" else None
    dataset = _from_files(_files_of(entry, request), request, classes)
    dataset.options = dataset.options & usable | generating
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
    dataset = dataset_of(gather(source, request), request, classes)
    if _has_own_validation(dataset):
        dataset.options -= {"val_share"}
    return dataset


def _has_own_validation(dataset: Dataset) -> bool:
    return not re.search("at random|the last|in time order", dataset.details.get("split", "at random"))
