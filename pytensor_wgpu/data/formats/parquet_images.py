"""A Parquet file with pictures in a column, as image files and a table of their labels."""

from __future__ import annotations

import csv
import io
from pathlib import PurePosixPath
from typing import Any

from .. import limits
from ..options import quoted
from ..sources import File, in_memory
from ..tables.grids import as_cell
from .parquet import Parquet
from .signatures import picture_suffix


def unpack_pictures(file: File) -> list[File]:
    """a.parquet gives a/1.png, a/2.png and so on, and a.csv. A file without pictures stays as it is."""
    if file.head(4) != b"PAR1":
        return [file]
    table = Parquet(file)
    if len(found := table.picture_columns()) != 1:
        return [file]
    stem, (column,) = PurePosixPath(file.name).with_suffix(""), found
    rows = table.rows([], keep=column)
    names = list(next(rows))
    # Hugging Face keeps a picture as its bytes and its old path, and a class as its number.
    kept = [name for name in names if name not in (column, column.removesuffix("bytes") + "path")]
    classes = {name: _class_names(table, name) for name in kept}
    files, labels = [], io.StringIO()
    writer = csv.writer(labels)
    writer.writerow(["image file", *kept])
    for number, row in enumerate(rows, 1):
        limits.check(quoted(file.name), number, limits.FILES, "pictures or more")
        values = dict(zip(names, row, strict=True))
        content = values[column] or b""
        name = f"{number:07}{picture_suffix(content) or '.png'}"
        files += [in_memory(f"{stem}/{name}", content)] * bool(content)
        cells = (classes[each].get(values[each]) if classes[each] else values[each] for each in kept)
        writer.writerow([f"{stem.name}/{name}", *map(as_cell, cells)])
    return files + [in_memory(f"{stem}.csv", labels.getvalue().encode())] * bool(kept)


def _class_names(table: Parquet, column: str) -> dict[Any, str]:
    try:
        return dict(enumerate(table.described(b"huggingface")["info"]["features"][column]["names"]))
    except (LookupError, TypeError):
        return {}
