"""The default memory budget. WebGPU does not tell a GPU's memory, so this follows from the machine."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

GIB = 2**30
MAX_BUDGET = 8 * GIB
SHARED_MEMORY_SHARE = 0.75  # of the machine's, for NumPy and for a GPU without memory of its own
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class _Opened:
    """What the adapters that were opened have told."""

    has_own_memory = False
    max_buffer = MAX_BUDGET


_OPENED = _Opened()


def note_adapter(is_discrete: bool, max_buffer: int) -> None:
    _OPENED.has_own_memory |= is_discrete
    _OPENED.max_buffer = max_buffer
    default_budget.cache_clear()


@cache
def default_budget() -> int:
    if sys.platform == "emscripten":
        import js

        # A worker cannot see the touch points, so the site's page passes them on.
        touch_points = getattr(js, "pageTouchPoints", getattr(js.navigator, "maxTouchPoints", 0))
        return browser_budget(js.navigator, touch_points, _OPENED.max_buffer)
    if _OPENED.has_own_memory:
        return MAX_BUDGET
    return min(MAX_BUDGET, int(SHARED_MEMORY_SHARE * machine_memory()))


def browser_budget(navigator: Any, touch_points: int, max_buffer: int) -> int:
    """A phone's system closes a tab that takes too much, with no error and long before memory is full."""
    agent, memory = navigator.userAgent, int(getattr(navigator, "deviceMemory", 0) * GIB)
    # Tablets ask for desktop sites: an iPad as a Mac, though no Mac has a touch screen, and Android as Linux.
    is_posing = touch_points > 1 and ("Macintosh" in agent or re.search("arm|aarch", navigator.platform))
    if is_posing or re.search("Android|iPhone|iPad|Mobi", agent):
        return min(memory // 4, 2 * GIB) if memory else min(2 * max_buffer, GIB)
    if memory:  # only Chromium tells it, and may say 8 GiB for any larger size
        return MAX_BUDGET if memory >= MAX_BUDGET else memory // 2
    return min(8 * max_buffer, MAX_BUDGET)


def machine_memory() -> int:
    import psutil  # which a static site lacks

    memory: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # outside a container, or in one without a limit
        memory = min(memory, int(CONTAINER_LIMIT.read_text()))
    return memory
