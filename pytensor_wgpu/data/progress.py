"""Tells how far a long read or a download has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..backends.scheduler import yield_point

Progress = Callable[[str, int, int], None]  # the stage, how much is done, and of how much (0 if unknown)


@contextmanager
def stage(name: str, total: int, unit: str, progress: Progress | None) -> Iterator[Callable[[int], object]]:
    """Gives a function that adds to what is done. With no callback, a slow stage gets a bar on stderr."""
    if progress is None and sys.platform != "emscripten":  # tqdm starts a thread
        from tqdm import tqdm

        with tqdm(
            desc=name, total=total or None, unit=unit, unit_scale=True, delay=1, mininterval=0.5
        ) as bar:
            yield bar.update
        return
    done = 0

    def advance(amount: int) -> None:
        nonlocal done
        yield_point()
        done += amount
        if progress:
            progress(name, done, total and max(total, done))

    yield advance
