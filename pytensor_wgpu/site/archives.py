"""Reproducible archives: the same contents give the same bytes, so a rebuild changes only what it must."""

from __future__ import annotations

import gzip
import io
import lzma
import tarfile
import zipfile
from pathlib import Path

from .downloads import Files


def files_under(folder: Path) -> list[Path]:
    """Without hidden files and bytecode, as paths relative to the folder."""
    found = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in found if not any(p.startswith(".") or p == "__pycache__" for p in path.parts)]


def read_folder(folder: Path, prefix: str = "") -> Files:
    return {prefix + path.as_posix(): (folder / path).read_bytes() for path in files_under(folder)}


def read_zip(source: Path | bytes) -> Files:
    with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}


def zipped(files: Files, method: int = zipfile.ZIP_DEFLATED) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return stream.getvalue()


def tarball(files: Files, xz: bool = False, level: int = 6) -> bytes:
    """What assets/worker.js unpacks. The browser inflates gzip while Pyodide starts; xz needs Python."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for name, data in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    if xz:  # the window spans both of Parquet's libraries, which share much code
        return lzma.compress(
            stream.getvalue(), filters=[{"id": lzma.FILTER_LZMA2, "preset": level, "dict_size": 2**24}]
        )
    return gzip.compress(stream.getvalue(), level, mtime=0)
