"""What only the visitor's browser can do: files, storage, the clipboard. Bytes travel in chunks."""

from __future__ import annotations

import asyncio
import base64
import itertools
import sys
from collections.abc import Callable
from typing import Any

from pytensor_wgpu import Error
from pytensor_wgpu.data import Upload

from . import words
from .pictures import packed

IN_BROWSER = sys.platform == "emscripten"
CHUNK = 2**21  # a Bokeh server drops any message over 20 MiB
LARGEST_UPLOAD = 2**30

Files = dict[str, Any]  # "blob" stands for their bytes, end to end, and "files" has each name and size


class Received(list[Upload]):
    """Uploads that the browser still has, so that it can store them without their being sent back."""

    files: Files


class BrowserError(Error):
    """The browser refused, as when its storage is full."""


class Browser:
    """Calls the functions in `services` of web/shell.js."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.address = self.query = ""  # of the page: up to the ?, and from it to the #
        self.outbox: list[list[Any]] = []
        self._wake = wake
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    async def call(self, name: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self.outbox.append([number, name, arguments])
        self._wake()
        try:
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    def answered(self, number: int, result: Any, problem: str | None) -> None:
        if (future := self._waiting.get(number)) is None or future.done():
            return
        if problem is None:
            future.set_result(result)
        else:
            future.set_exception(BrowserError(str(problem)[:300]))

    async def send(self, content: bytes) -> int:
        """Gives the number of a blob, which its first use releases."""
        blob = None
        for start in range(0, len(content) or 1, CHUNK):
            blob = await self.call("append", blob, packed(content[start : start + CHUNK]))
        assert blob is not None
        return blob

    async def download(self, name: str, content: bytes | str) -> None:
        await self.call(
            "download", await self.send(content.encode() if isinstance(content, str) else content), name
        )

    async def receive(self, files: Files, progress: Callable[[float], None] | None = None) -> Received:
        sizes = [max(int(size), 0) for _, size in files["files"]]
        content, total = bytearray(), sum(sizes)
        if total > LARGEST_UPLOAD:
            raise BrowserError(
                f"that is {words.size(total)}, and the page takes up to {words.size(LARGEST_UPLOAD)}. "
                "The command `pytensor-wgpu train --data PATH` reads larger data."
            )
        for start in range(0, total, CHUNK):
            length = min(CHUNK, total - start)
            content += base64.b64decode(await self.call("read", files["blob"], start, length))[:length]
            if progress:
                progress(len(content) / total)
        ends, whole = itertools.accumulate(sizes), memoryview(content)
        uploads = Received(
            Upload(str(name), bytes(whole[end - size : end]))
            for (name, _), size, end in zip(files["files"], sizes, ends, strict=True)
        )
        uploads.files = files
        return uploads

    async def files_of(self, uploads: list[Upload]) -> Files:
        """The inverse of `receive`."""
        if isinstance(uploads, Received):
            return uploads.files
        content = b"".join(each.content for each in uploads)
        files: Files = {"files": [[each.name, len(each.content)] for each in uploads]}
        if len(content) <= CHUNK:  # with the call itself, so that a reload has less time to overtake it
            return files | {"bytes": packed(content)}
        return files | {"blob": await self.send(content), "sent": True}
