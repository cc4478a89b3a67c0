"""Finds the op whose gradient is the first to hold a NaN, and the line that ran it."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ..errors import GradientError

if TYPE_CHECKING:
    from .tensor import Tensor

keeps_traces: ContextVar[bool] = ContextVar("keeps_traces", default=False)
nan_checks: ContextVar[bool] = ContextVar("nan_checks", default=False)

_PACKAGE = __name__.partition(".")[0]
_FRAMES_SHOWN = 6


def user_trace() -> str:
    """The innermost calls from outside the library."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_stack(sys._getframe(1))
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (_PACKAGE, "runpy")
    ]
    return "".join(traceback.StackSummary.extract(reversed(frames[:_FRAMES_SHOWN])).format())


def check_gradients(op: str, trace: str, gradients: Sequence[Tensor | None]) -> None:
    for gradient in gradients:
        if gradient is not None and bool(gradient.isnan().any()):
            place = (
                f"It ran at:\n{trace}" if trace else "Detect anomalies in the forward pass too, for its line."
            )
            raise GradientError(f"backward: the gradient of {op} returned nan values. {place}")
