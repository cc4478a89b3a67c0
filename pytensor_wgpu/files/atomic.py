"""Writing a file so that a reader, or a crash, finds either all of the old one or all of the new one."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..errors import FileError

StrPath = str | os.PathLike[str]
Chunk = bytes | memoryview

PARTIAL_SUFFIX = ".partial"  # a killed process leaves such a file behind


def write_atomically(path: StrPath, content: Chunk | Iterable[Chunk]) -> None:
    """Writes `content`, which may come in chunks. If that fails, what was at `path` is still there."""
    target = Path(os.path.realpath(path))  # write through a link, as `open` does
    partial = target.parent / f".{target.name[:100]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise FileError(f"cannot write {path}: it is a device or a pipe, not a file")
        with open(partial, "xb") as file:
            file.writelines([content] if isinstance(content, Chunk) else content)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, target)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
    _sync_folder(target.parent)


def _replace(partial: Path, target: Path) -> None:
    """Windows refuses while the target is open, as it is for a moment when `serve RUN` follows a run."""
    for pause in (0.01, 0.05, 0.25, 1):
        with suppress(PermissionError):
            return os.replace(partial, target)
        time.sleep(pause)
    return os.replace(partial, target)


def _sync_folder(folder: Path) -> None:
    """Makes a rename outlast a power cut. Windows and browsers cannot open a folder, and need not."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_bytes(path: StrPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
