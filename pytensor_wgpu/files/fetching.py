"""When a download is retried, and downloads in a browser, whose cache keeps a file for the next visit."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from itertools import count

from ..errors import FileError

MAX_RETRIES, MAX_WAIT_SECONDS = 4, 60


class MissingFile(FileError):
    """A file is not there, or access to it is refused. The caller may try another in its place."""


def is_transient(status: int) -> bool:
    return status == 429 or status >= 500


def retry_delay(status: int, retry_after: str | None, retries: int, prefix: str = "") -> float:
    """Seconds to wait after a transient error. Raises, after `prefix`, when it is time to give up."""
    from email.utils import mktime_tz, parsedate_tz  # slow to import

    asked = 0.0
    if retry_after and retry_after.isdecimal():
        asked = float(retry_after)
    elif date := parsedate_tz(retry_after or ""):
        asked = mktime_tz(date) - time.time()
    if retries < MAX_RETRIES and asked <= MAX_WAIT_SECONDS:
        return asked if asked > 0 else 2.0**retries
    cause = "a rate limit" if status == 429 else "a server error"
    when = f"in {asked:,.0f} s" if asked >= 1 else "later"
    raise FileError(f"{prefix}the server answered {status}, {cause}. Try again {when}.") from None


async def fetched_blocks(address: str, name: str) -> AsyncIterator[tuple[bytes, int]]:
    """Each block, and the size that the server gave: a hint, which may be 0 or count compressed bytes."""
    import asyncio  # slow to import

    from js import fetch  # type: ignore[import-not-found, unused-ignore]
    from pyodide.ffi import JsException  # type: ignore[import-not-found, unused-ignore]

    prefix = f"could not download {name}: "
    try:
        for retries in count():
            if not is_transient((response := await fetch(address)).status):
                break
            retry_after = response.headers.get("retry-after") or None  # JavaScript's null is not None
            await asyncio.sleep(retry_delay(response.status, retry_after, retries, prefix))
        if not response.ok:
            raise MissingFile(f"{prefix}the server answered {response.status}")
        size, reader = int(response.headers.get("content-length") or 0), response.body.getReader()
        while not (part := await reader.read()).done:
            yield part.value.to_bytes(), size
    except JsException as error:
        raise FileError(
            f"could not download {name} ({error}). Check your connection, and try again."
        ) from None
