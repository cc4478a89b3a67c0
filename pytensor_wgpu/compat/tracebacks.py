"""Prints an uncaught error with the user's own lines, and without the library's."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from traceback import FrameSummary, StackSummary, TracebackException
from types import TracebackType

from ..core.tensor import Tensor
from ..errors import Error
from .missing import message

FULL_VARIABLE = "PYTENSOR_WGPU_FULL_TRACEBACK"
_LIBRARY = str(Path(__file__).parent.parent) + os.sep
_COMMAND = os.path.join(_LIBRARY, "cli", "run.py")


def _is_library(frame: FrameSummary) -> bool:
    return frame.filename.startswith((_LIBRARY, "<frozen importlib", "<frozen runpy"))


def _users_frames(stack: StackSummary, error: BaseException) -> StackSummary:
    start = max((n for n, frame in enumerate(stack) if frame.filename == _COMMAND), default=0)
    frames = stack[start:]
    last = max((n for n, frame in enumerate(frames) if not _is_library(frame)), default=None)
    kept = [frame for frame in frames if not _is_library(frame)]
    # An error that the library did not raise on purpose may be its own fault, so a report needs the place.
    if last is not None and not isinstance(error, Error | KeyboardInterrupt | SyntaxError | ImportError):
        kept += frames[last + 1 :]
    return StackSummary.from_list(kept)


def _shorten(report: TracebackException | None, error: BaseException | None) -> None:
    if report is not None and error is not None:
        report.stack = _users_frames(report.stack, error)
        _shorten(report.__cause__, error.__cause__)
        _shorten(report.__context__, error.__context__)


def warn(text: str) -> None:
    """A warning that names the user's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, stacklevel=level)


def _advice(error: BaseException) -> str:
    if type(error) is AttributeError and isinstance(error.obj, Tensor):
        return message(f"torch.Tensor.{error.name}", dir(Tensor))
    if type(error) is ValueError and "read-only" in str(error):
        return (
            "If this array came from a tensor, it is a copy, and a write would not reach the tensor. Call "
            ".copy() on it, or share memory with `pytensor-wgpu run --device cpu`."
        )
    if isinstance(error, Error) and "32 bits in which WebGPU" in str(error):
        return "For 64 bits throughout, use `pytensor-wgpu run --device cpu`."
    return ""


def format_error(error: BaseException) -> str:
    report = TracebackException.from_exception(error, compact=True)
    if not os.environ.get(FULL_VARIABLE):
        _shorten(report, error)
    lines = list(report.format())
    if advice := _advice(error):
        lines.append(advice + "\n")
    return "".join(lines)


def print_error(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """A `sys.excepthook`."""
    sys.stderr.write(format_error(error))
