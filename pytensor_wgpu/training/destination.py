"""Where a run is saved. It replaces no other run unasked, and has one writer at a time."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from ..errors import ArgumentError, FileError
from ..files.atomic import StrPath
from . import run_files
from .run import Run


class Destination:
    def __init__(self, path: StrPath, overwrite: bool) -> None:
        self.path = Path(os.path.expanduser(path))
        self._may_replace = overwrite
        self.step: int | None = None  # of what was last written
        run_files.check_free(self.path, overwrite)
        self.is_new = not run_files.holds_run(self.path)

    def write(self, run: Run) -> None:
        run.save(self.path, overwrite=self._may_replace)
        self.step, self._may_replace = run.step, True

    def withdraw(self) -> None:
        """Removes what was written, unless that replaced something."""
        if self.is_new and self.step is not None:
            run_files.remove(self.path)
            self.step = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Makes the folder and locks it. One that stays empty is removed again."""
        is_zip = run_files.is_zip(self.path)
        folder = self.path.parent if is_zip else self.path
        run_files.make_folder(folder)
        if not os.access(folder, os.W_OK):
            raise FileError(f"cannot save the run in {folder}: permission denied")
        with nullcontext() if is_zip else locked(folder, f"the run {folder} is being trained already"):
            try:
                yield
            finally:
                if self.step is None and not is_zip:
                    with suppress(OSError):
                        folder.rmdir()


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """The system drops this lock when its process dies. Where there is no such lock, there is none."""
    if sys.platform == "win32" or sys.platform == "emscripten":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError):
                raise ArgumentError(f"{refusal}; stop that first") from None
        yield
    finally:
        os.close(descriptor)
