"""Writing a site. A rebuild replaces the last build's files, and leaves all others (.git, CNAME) alone."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import ArgumentError, FileError
from ..files.atomic import PARTIAL_SUFFIX

Contents = Mapping[str, bytes | Path]  # large files stay on disk

RECORD = "site.json"
FORMAT, VERSION = "pytensor-wgpu site", 1


def fingerprint(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()[:16]
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def earlier_files(out: Path) -> list[str]:
    """Refuses a folder that holds something other than a site."""
    if out.exists() and not out.is_dir():
        raise ArgumentError(f"{out} is a file; name a folder for the site")
    if not out.exists() or all(path.name.startswith(".") or path.name == "CNAME" for path in out.iterdir()):
        return []
    try:
        record = json.loads((out / RECORD).read_bytes())
        is_ours, is_newer, names = record["format"] == FORMAT, record["version"] > VERSION, record["files"]
        inside = [name for name in names if (out / name).resolve().is_relative_to(out.resolve())]
    except (OSError, ValueError, LookupError, TypeError):
        is_ours = False
    if not is_ours:
        raise ArgumentError(f"{out} is not empty, and holds no site to replace; name a new or empty folder")
    if is_newer:
        raise ArgumentError(
            f"{out} was built by a newer pytensor-wgpu (site format {record['version']}); upgrade, or name "
            "another folder"
        )
    return inside


def write(out: Path, contents: Contents) -> None:
    stale = set(earlier_files(out)) - set(contents)

    def record(names: set[str]) -> None:
        _put(
            out / RECORD, json.dumps({"format": FORMAT, "version": VERSION, "files": sorted(names)}).encode()
        )

    try:
        record({*stale, *contents})  # first, so that the next build knows what an interrupted one left
        for name in stale:  # before the new ones: Data.csv may be data.csv, and a file may become a folder
            (out / name).unlink(missing_ok=True)
            with suppress(OSError):
                os.removedirs((out / name).parent)
        for name, content in contents.items():
            _put(out / name, content)
        record(set(contents))
    except OSError as error:
        raise FileError(f"cannot write the site to {out}: {error}") from None


def _put(path: Path, content: bytes | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{PARTIAL_SUFFIX}")
    if isinstance(content, bytes):
        partial.write_bytes(content)
    else:
        shutil.copyfile(content, partial)
    os.replace(partial, path)


def pack(out: Path) -> Path:
    """Zips a site's own files, with index.html at the top, as hosts want it."""
    target = Path(f"{os.path.abspath(out)}.zip")
    partial = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in [RECORD, *earlier_files(out)]:
                archive.write(out / name, name)
        os.replace(partial, target)
    except OSError as error:
        raise FileError(f"cannot write {target}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
    return target
