"""Counts the shaders that are being compiled, for a terminal or a page to show."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic

DELAY = 1.0  # seconds of compiling before anything is shown
RESET_AFTER = 2.0  # seconds without compiling, after which the count starts again


class CompileProgress:
    """`show` gets each new text, from any thread. The text is empty once nothing compiles."""

    def __init__(self, show: Callable[[str], None] | None = None) -> None:
        self.show = show
        self.text = ""
        self._done = self._total = 0
        self._seconds, self._updated = 0.0, -math.inf
        self._lock = threading.RLock()

    def update(self, added: int = 0, done: int = 0) -> None:
        with self._lock:
            now = monotonic()
            if self._done < self._total:
                self._seconds += now - self._updated
            elif now - self._updated > RESET_AFTER:
                self._done, self._total, self._seconds = 0, 0, 0.0
            self._done, self._total, self._updated = self._done + done, self._total + added, now
            is_shown = self._done < self._total and self._seconds >= DELAY
            text = f"Compiling shaders {self._done + 1} of {self._total}" if is_shown else ""
            if text != self.text:
                self.text = text
                if self.show:
                    self.show(text)


PROCESS_PROGRESS = CompileProgress()
compile_progress: ContextVar[CompileProgress] = ContextVar("compile_progress", default=PROCESS_PROGRESS)
