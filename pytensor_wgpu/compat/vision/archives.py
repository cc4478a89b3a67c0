"""`torchvision.datasets.utils`: downloads, their checksums, and unpacking them."""

from __future__ import annotations

import hashlib
import os
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from ...errors import ArgumentError, FileError
from ...files.atomic import StrPath, write_atomically
from ..missing import unsupported

__all__ = [
    "calculate_md5", "check_md5", "check_integrity", "download_url", "extract_archive",
    "download_and_extract_archive", "list_dir", "list_files", "verify_str_arg",
    "download_file_from_google_drive",
]  # fmt: skip

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_TAR_ENDINGS = (".tar", ".tgz", ".tbz", ".tbz2", *(f".tar{each}" for each in _CODECS))

download_file_from_google_drive = unsupported("torchvision.datasets.utils.download_file_from_google_drive")


def _blocks(file: IO[bytes] | Any, size: int = 2**20) -> Iterator[bytes]:
    with file:
        while block := file.read(size):
            yield block


def calculate_md5(fpath: StrPath, chunk_size: int = 2**20) -> str:
    with open(fpath, "rb") as file:
        digest = hashlib.md5(usedforsecurity=False)
        for block in _blocks(file, chunk_size):
            digest.update(block)
    return digest.hexdigest()


def check_md5(fpath: StrPath, md5: str) -> bool:
    return calculate_md5(fpath) == md5


def check_integrity(fpath: StrPath, md5: str | None = None) -> bool:
    """Whether the file exists, and has the checksum if one is given."""
    return os.path.isfile(fpath) and (md5 is None or check_md5(fpath, md5))


def download_url(url: str, root: StrPath, filename: StrPath | None = None, md5: str | None = None) -> None:
    """Saves `url` in the folder `root`, unless it is there. Nothing is kept if the checksum is wrong."""
    path = Path(root).expanduser() / (filename or os.path.basename(url))
    if check_integrity(path, md5):
        return
    if sys.platform == "emscripten":
        raise FileError(f"a browser cannot download {url} here. Put that file at {path}.")
    from ...data.downloads import downloaded_blocks  # the readers beside it are slow to import

    def checked() -> Iterator[bytes]:
        digest = hashlib.md5(usedforsecurity=False)
        for block in downloaded_blocks(url, path, None):
            digest.update(block)
            yield block
        if md5 not in (None, digest.hexdigest()):
            raise FileError(f"{url} has the wrong checksum. Try again, or save the right file there.")

    _write(path, checked())


def _write(path: Path, blocks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, blocks)


def _members(source: Path) -> Iterator[tuple[str, Any]]:
    """Each name in an archive, with the open file, or None for a folder."""
    if source.name.endswith(_TAR_ENDINGS):
        with tarfile.open(source) as tar:
            for member in tar:
                if not (member.isfile() or member.isdir()):
                    raise FileError(f"{member.name!r} is a link or a device, and only files are unpacked")
                yield member.name, tar.extractfile(member)
    elif source.suffix == ".zip":
        with zipfile.ZipFile(source) as archive:
            for entry in archive.infolist():
                yield entry.filename, None if entry.is_dir() else archive.open(entry)
    elif source.suffix in _CODECS:
        yield source.stem, import_module(_CODECS[source.suffix]).open(source)
    else:
        raise ArgumentError(f"{source} is not named like a tar or zip archive, or a compressed file")


def extract_archive(from_path: StrPath, to_path: StrPath | None = None, remove_finished: bool = False) -> str:
    """Unpacks an archive into the folder `to_path`, by default its own. Nothing is written outside that."""
    source = Path(from_path)
    folder = source.parent if to_path is None else Path(to_path)
    try:
        for name, file in _members(source):
            if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
                raise FileError(f"{name!r} would lie outside {folder}")
            if file is None:
                path.mkdir(parents=True, exist_ok=True)
            else:
                _write(path, _blocks(file))
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        raise FileError(f"cannot unpack {source}: {error}") from None
    if remove_finished:
        source.unlink()
    is_single = source.suffix in _CODECS and not source.name.endswith(_TAR_ENDINGS)
    return str(folder / source.stem if is_single else folder)


def download_and_extract_archive(
    url: str,
    download_root: StrPath,
    extract_root: StrPath | None = None,
    filename: StrPath | None = None,
    md5: str | None = None,
    remove_finished: bool = False,
) -> None:
    """`download_url`, and then `extract_archive`."""
    path = Path(download_root).expanduser() / (filename or os.path.basename(url))
    download_url(url, download_root, filename, md5)
    extract_archive(path, extract_root, remove_finished)


def list_dir(root: StrPath, prefix: bool = False) -> list[str]:
    """The folders in `root`: their names, or with `prefix` their paths."""
    return [x.path if prefix else x.name for x in os.scandir(os.path.expanduser(root)) if x.is_dir()]


def list_files(root: StrPath, suffix: str, prefix: bool = False) -> list[str]:
    """The files in `root` that end in `suffix`: their names, or with `prefix` their paths."""
    found = [x for x in os.scandir(os.path.expanduser(root)) if x.is_file() and x.name.endswith(suffix)]
    return [x.path if prefix else x.name for x in found]


def verify_str_arg(
    value: str,
    arg: str | None = None,
    valid_values: Iterable[str] | None = None,
    custom_msg: str | None = None,
) -> str:
    """`value`, if it is a string among `valid_values`."""
    choices = None if valid_values is None else list(valid_values)
    if not isinstance(value, str) or (choices is not None and value not in choices):
        wanted = "a string" if choices is None else f"one of {choices}"
        raise ArgumentError(custom_msg or f"{arg or 'the argument'} must be {wanted}, got {value!r}")
    return value
