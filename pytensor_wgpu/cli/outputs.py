"""Files of results. One replaces another file only if that is an earlier result, untouched since.

Its columns cannot show that, since data may have the same. So the cache notes each result's checksum.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress
from pathlib import Path

from ..errors import ArgumentError
from ..files.atomic import write_atomically
from ..resources import cache_folder
from .arguments import path


def expect_replaceable(out: str, kind: str, content: bytes = b"") -> None:
    """`kind` is a plural, such as "predictions". Nothing is lost with an empty file, or with `content`."""
    if not (path(out).is_file() and path(out).stat().st_size):
        return
    with open(path(out), "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if not (_note(kind, digest).exists() or digest == hashlib.sha256(content).hexdigest()):
        raise ArgumentError(
            f"{out} is there already, and is not known to hold only earlier {kind}. "
            "Choose another name, or add --overwrite to replace it."
        )


def write_result(out: str, kind: str, content: bytes) -> None:
    write_atomically(path(out), content)
    note = _note(kind, hashlib.sha256(content).hexdigest())
    with suppress(OSError):  # then replacing it takes --overwrite
        note.parent.mkdir(parents=True, exist_ok=True)
        note.touch()


def _note(kind: str, digest: str) -> Path:
    return cache_folder() / "results" / f"{kind}-{digest}"
