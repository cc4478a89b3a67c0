"""Decides what a list of files holds, and which of them are for validation."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from ..errors import ArgumentError
from .array_files import is_array_file
from .images.pixels import is_image_file
from .named_splits import split_by_name
from .options import Options, listing, quoted
from .request import Request
from .sources import JSON_SUFFIXES, TABLE_SUFFIXES, TEXT_SUFFIXES, File, Source, open_source
from .tables.grids import looks_like_table

_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|credits|citation)\b", re.IGNORECASE)


def gather(source: Source, request: Request) -> tuple[str, list[File], list[File], list[str]]:
    """The kind ("images", "arrays", "table" or "text"), training files, validation files, and warnings."""
    files, val_files = open_source(source, request.allow_paths), []
    if wanted := request.options.val_file:
        uploaded = not isinstance(source, str) and not hasattr(source, "__fspath__")
        uploads = [*source] if uploaded and isinstance(source, list | tuple) else []
        if named := [each for each in uploads if each.name == wanted or each.name.startswith(wanted + "/")]:
            val_files = open_source(named, False)
            files = open_source([each for each in uploads if each not in named], False)
        else:
            val_files = open_source(wanted, request.allow_paths)
    kind, chosen = _choose(files, request.options)
    warnings = []
    if others := sorted({file.name for file in files} - {file.name for file in chosen}):
        warnings.append(f"Left out files that are not part of the data: {listing(others)}.")
    if val_files:
        val_kind, val_files = _choose(val_files, request.options)
        if val_kind != kind and not {kind, val_kind} <= {"table", "text"}:
            raise ArgumentError(f"the training data is {kind}, but {quoted(wanted)} is {val_kind}")
    elif kind != "arrays":
        chosen, val_files = split_by_name(chosen, warnings)
    return kind, chosen, val_files, warnings


def _is_paperwork(file: File) -> bool:
    """README.md is, and license-plate-1.png is not."""
    return bool(_PAPERWORK.match(PurePosixPath(file.name).name)) and not is_image_file(file)


def _choose(files: list[File], options: Options) -> tuple[str, list[File]]:
    files = [file for file in files if not _is_paperwork(file)] or files
    groups = {
        "arrays": list(filter(is_array_file, files)),
        "images": list(filter(is_image_file, files)),
        "table": [file for file in files if file.suffix in TABLE_SUFFIXES],
        "text": [file for file in files if file.suffix in TEXT_SUFFIXES + JSON_SUFFIXES],
    }
    # Pictures beside a few texts or a table are rather their illustrations than the data.
    kind = max(groups, key=lambda kind: len(groups[kind]) * (1 if kind == "text" else 1.5))
    kind, chosen = (kind, groups[kind]) if groups[kind] else ("text", files)
    wants_text = options.task == "language" or options.text or options.tokenizer
    if kind == "table" and wants_text:
        return "text", chosen
    if kind == "text" and not wants_text:
        wants_table = options.target or options.separator or options.task or options.types
        is_prose = chosen[0].suffix in JSON_SUFFIXES
        if wants_table or (
            len(chosen) == 1 and not is_prose and looks_like_table(chosen[0], options.encoding)
        ):
            return "table", chosen
    return kind, files if kind == "images" else chosen
