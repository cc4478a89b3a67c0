"""`torch.hub`: downloads weights into PyTorch's own cache, so that the two libraries share it."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlparse

from ...errors import ArgumentError, FileError
from ...files.atomic import StrPath, write_atomically
from ...files.fetching import is_transient, retry_delay
from ...serialization.loading import MapLocation, load

__all__ = [
    "get_dir", "set_dir", "download_url_to_file", "load_state_dict_from_url", "HASH_REGEX", "urlparse",
    "_get_torch_home",
]  # fmt: skip

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # the start of a file's SHA-256, as in resnet18-f37072fd.pth
_TIMEOUT = 30
_folder: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    return _folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: StrPath) -> None:
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: StrPath, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """`dst` appears only when it is whole, and its SHA-256 starts with `hash_prefix`."""
    if sys.platform == "emscripten":
        raise ArgumentError(f"a browser cannot wait for a download; save {url} as {dst} with pyfetch first")
    write_atomically(os.path.expanduser(dst), _blocks(url, hash_prefix or "", progress))


def _blocks(url: str, hash_prefix: str, progress: bool) -> Iterator[bytes]:
    from http.client import HTTPException  # these are slow to import

    from ...data.progress import stage

    digest, received = hashlib.sha256(), 0
    try:
        with _opened(url) as response:
            size = int(response.headers.get("Content-Length") or 0)
            with stage(f"Downloading {url}", size, "B", None if progress else lambda *_: None) as advance:
                while block := response.read(2**20):
                    digest.update(block)
                    received += len(block)
                    advance(len(block))
                    yield block
    except FileError:
        raise
    except (OSError, ValueError, HTTPException) as error:
        raise FileError(f"cannot download {url}: {getattr(error, 'reason', error)}") from None
    if received < size:
        raise FileError(f"cannot download {url}: it broke off at {received:,} of {size:,} bytes. Try again.")
    if not digest.hexdigest().startswith(hash_prefix):
        raise FileError(f"{url} has the hash {digest.hexdigest()}, not {hash_prefix}, so it was not kept")


def _opened(url: str, retries: int = 0) -> Any:
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    try:
        return urlopen(Request(url, headers={"User-Agent": "pytensor-wgpu"}), timeout=_TIMEOUT)
    except HTTPError as error:
        if not is_transient(error.code):
            raise
        time.sleep(retry_delay(error.code, error.headers["Retry-After"], retries, f"cannot download {url}: "))
    return _opened(url, retries + 1)


def load_state_dict_from_url(
    url: str,
    model_dir: StrPath | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Loads the file, after a download if `model_dir` lacks it. It runs no code, as ever."""
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    name = file_name or os.path.basename(urlparse(url).path)
    if not name.strip("."):
        raise ArgumentError(f"{url} does not end in a file's name; pass file_name")
    if not os.path.exists(path := os.path.join(folder, name)):
        os.makedirs(folder, exist_ok=True)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    return load(path, map_location)


load_url = load_state_dict_from_url  # its name in `utils.model_zoo`
