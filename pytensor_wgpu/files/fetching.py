"""Downloads in a browser, whose cache keeps a file for the next visit."""

from __future__ import annotations

from collections.abc import AsyncIterator

from ..errors import FileError


class MissingFile(FileError):
    """A file is not there, or is not handed out. Another may stand in for it."""


async def fetched_blocks(address: str, name: str) -> AsyncIterator[tuple[bytes, int]]:
    """Each block, and the size that the server gave: a hint, which may be 0 or count compressed bytes."""
    from js import fetch  # type: ignore[import-not-found, unused-ignore]
    from pyodide.ffi import JsException  # type: ignore[import-not-found, unused-ignore]

    try:
        response = await fetch(address)
        if not response.ok:
            raise MissingFile(f"could not download {name}: the server answered {response.status}")
        size, reader = int(response.headers.get("content-length") or 0), response.body.getReader()
        while not (part := await reader.read()).done:
            yield part.value.to_bytes(), size
    except JsException as error:
        raise FileError(
            f"could not download {name} ({error}). Check your connection, and try again."
        ) from None
