"""Finds the split that the names of files and folders make."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from .options import listing
from .sources import File

_HELD_OUT = {"val", "valid", "validation", "dev", "test", "testing", "t10k"}


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT & set(re.split(r"[\W_]+", name.lower())))


def split_by_name(files: list[File], warnings: list[str]) -> tuple[list[File], list[File]]:
    """Keeps a split that the names make, as with train/ beside test/, or train.csv beside val.csv."""
    paths = [PurePosixPath(file.name).parts for file in files]
    depth = 0
    while all(len(path) > depth + 1 and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    firsts = [PurePosixPath(path[depth]).stem.lower() for path in paths]
    train = [
        file for file, first in zip(files, firsts, strict=True) if re.search(r"(\b|_)train(ing)?$", first)
    ]
    held = [(file, first) for file, first in zip(files, firsts, strict=True) if is_held_out(first)]
    if not train or not held or len(set(firsts)) > 6:
        return files, []
    validation = [file for file, first in held if "test" not in first] or [file for file, _ in held]
    if others := sorted({file.name for file in files} - {file.name for file in train + validation}):
        warnings.append(f"Left out files that are for neither training nor validation: {listing(others)}.")
    return train, validation
