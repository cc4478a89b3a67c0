"""Files fetched on demand, checked against a known checksum, and kept in the cache."""

from __future__ import annotations

import hashlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import ArgumentError, FileError
from ..files.atomic import write_atomically
from ..files.fetching import is_transient, retry_delay
from ..resources import cache_folder
from .progress import Progress, stage

_MAX_BYTES = 2**26  # above every file here: a server that sends more is not sending ours
_BLOCK = 2**16
_TIMEOUT = 30


@dataclass(frozen=True)
class Download:
    """Files under one address, each with "algorithm:digest"."""

    address: str
    checksums: dict[str, str]


_IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


def _idx_set(address: str, *md5: str) -> Download:
    return Download(address, {name: f"md5:{digest}" for name, digest in zip(_IDX_FILES, md5, strict=True)})


DOWNLOADS = {
    # These two addresses, and their checksums, are the ones that torchvision 0.29 uses.
    "mnist": _idx_set(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": _idx_set(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    "shakespeare": Download(
        "https://raw.githubusercontent.com/karpathy/char-rnn/"
        "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/",
        {"input.txt": "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
    ),
    "gpt2": Download(
        "https://huggingface.co/openai-community/gpt2/resolve/607a30d783dfa663caf39e06633721c8d4cfcd7e/",
        {
            "vocab.json": "sha256:196139668be63f3b5d6574427317ae82f612a97c5d1cdaf36ed2256dbf636783",
            "merges.txt": "sha256:1ce1664773c50f3e0cc8842619a93edc4624525b728b188a9e0be33b7726adc5",
        },
    ),
}


def fetch(name: str, allow_downloads: bool = True, progress: Progress | None = None) -> Path:
    """The folder with the files of `name`. Only those that are missing or damaged are downloaded."""
    download, folder = DOWNLOADS[name], cache_folder() / "downloads" / name
    for file, checksum in download.checksums.items():
        path, url = folder / file, download.address + file
        if path.is_file() and _matches(path.read_bytes(), checksum):
            continue
        if not allow_downloads or sys.platform == "emscripten":
            raise ArgumentError(
                f"{name} needs a download, and none is allowed here. Get {url} and upload it."
            )
        content = _get(url, path, progress)
        if not _matches(content, checksum):
            raise FileError(
                f"{url} gave {len(content):,} bytes with the wrong checksum, so they were not kept. "
                f"Try again, or save the right file as {path}."
            )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except (OSError, FileError) as error:
            raise FileError(
                f"cannot keep the download: {error}. PYTENSOR_WGPU_CACHE moves the cache."
            ) from None
    return folder


def _matches(content: bytes, checksum: str) -> bool:
    algorithm, _, digest = checksum.partition(":")
    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == digest


def _get(url: str, path: Path, progress: Progress | None) -> bytes:
    return b"".join(islice(downloaded_blocks(url, path, progress), _MAX_BYTES // _BLOCK + 1))


def downloaded_blocks(url: str, path: Path, progress: Progress | None, retries: int = 0) -> Iterator[bytes]:
    """The content at `url`. An error advises to save it as `path` by hand."""
    import http.client  # these are slow to import, and of no use in a browser
    import urllib.error
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
            missing = getattr(response, "length", None) or 0
            with stage(f"Downloading {path.name}", missing, "B", progress) as advance:
                while block := response.read(_BLOCK):
                    missing -= len(block)
                    advance(len(block))
                    yield block
            if missing > 0:
                raise ConnectionError(f"it ended {missing:,} bytes early")
    except (OSError, http.client.HTTPException) as error:
        if not (isinstance(error, urllib.error.HTTPError) and is_transient(error.code)):
            raise FileError(
                f"cannot download {url}: {getattr(error, 'reason', error)}. Check the connection and try "
                f"again, or save that file as {path}."
            ) from None
        time.sleep(retry_delay(error.code, error.headers["Retry-After"], retries, f"cannot download {url}: "))
        yield from downloaded_blocks(url, path, progress, retries + 1)
