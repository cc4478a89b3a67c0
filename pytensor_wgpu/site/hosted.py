"""What the static site holds, for code that runs in its pages. Anywhere else, the lists are empty."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ..errors import ArgumentError, FileError
from ..files.fetching import fetched_blocks

URL_VARIABLE = "PYTENSOR_WGPU_SITE"  # assets/worker.js sets it

_installed: set[str] = set()


class Demo(NamedTuple):
    title: str
    about: str
    url: str


class Included(NamedTuple):
    name: str
    kind: str  # "data" or "model"
    nbytes: int


@cache
def _contents() -> dict[str, list[dict[str, Any]]]:
    path = Path(__file__).with_name("contents.json")
    return json.loads(path.read_bytes()) if path.is_file() else {"demos": [], "included": []}


def _url(path: str) -> str:
    return os.environ[URL_VARIABLE] + quote(path)


def demos() -> list[Demo]:
    return [Demo(each["title"], each["about"], _url(each["page"])) for each in _contents()["demos"]]


def included() -> list[Included]:
    """What `site --include` added."""
    return [
        Included(each["name"], each["kind"], sum(each["files"].values())) for each in _contents()["included"]
    ]


async def install(group: str) -> None:
    """Downloads a group of `pins.GROUPS` that the page did not start with, once."""
    if URL_VARIABLE not in os.environ or group in _installed:
        return
    import page  # type: ignore[import-not-found, unused-ignore]
    from pyodide.ffi import JsException  # type: ignore[import-not-found, unused-ignore]

    try:
        await page.install(f"python/{group}.txz")
    except JsException as error:
        raise FileError(error.message) from None
    _installed.add(group)


async def fetch(name: str, progress: Callable[[int, int], object] = lambda done, total: None) -> Path:
    """Downloads an included file or folder, once, and gives its path. `progress` is told of bytes."""
    entries = {each["name"]: each["files"] for each in _contents()["included"]}
    if name not in entries:
        raise ArgumentError(
            f"this site includes nothing named {name!r}; it has: {', '.join(entries) or 'none'}"
        )
    folder = Path(tempfile.gettempdir(), "included")
    done, total = 0, sum(entries[name].values())
    for place, size in entries[name].items():
        path = folder / place
        if not (path.is_file() and path.stat().st_size == size):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.truncate(size + 1)  # once: a file in memory is copied whenever it grows
                async for chunk, _ in fetched_blocks(_url(f"included/{place}"), f"included/{place}"):
                    file.write(chunk)
                    progress(done + file.tell(), total)
                file.truncate()
            if path.stat().st_size != size:
                raise FileError(f"{place} is not the file that this page was built with; reload the page")
        done += size
    return folder / name
