"""Turns tokens into text as they come, holding back half a character and what may become a stop text."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Sequence
from typing import Any

from ...errors import ArgumentError

Stop = str | Sequence[str] | None


class TextStream:
    def __init__(self, bytes_of: Callable[[list[int]], bytes], end: int | None, stop: Stop) -> None:
        self._stops: list[Any] = list(stop) if isinstance(stop, list | tuple) else [stop] * (stop is not None)
        if not all(isinstance(each, str) and each for each in self._stops):
            raise ArgumentError(f"stop must be a text that is not empty, or a list of them, not {stop!r}")
        self._bytes_of, self._end = bytes_of, end
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.has_ended = False

    def add(self, token: int) -> str:
        """The text that is now certain."""
        if token == self._end:
            return self.finish()
        return self._released(self._characters.decode(self._bytes_of([token])))

    def finish(self) -> str:
        self.has_ended = True
        return self._released(self._characters.decode(b"", final=True))

    def _released(self, new: str) -> str:
        text = self._held + new
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_ended = True
            return text[: min(found)]
        beginnings = (n for stop in self._stops for n in range(len(stop)) if text.endswith(stop[:n]))
        certain = len(text) - (0 if self.has_ended else max(beginnings, default=0))
        self._held = text[certain:]
        return text[:certain]
