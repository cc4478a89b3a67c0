"""Switches for the search for the op that makes a NaN gradient."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.anomaly import keeps_traces, nan_checks
from ..core.recording import cannot_replay

__all__ = ["detect_anomaly", "set_detect_anomaly", "is_anomaly_enabled"]


class set_detect_anomaly:
    """Turns `detect_anomaly(check_nan)` on or off at once, by `mode`. A `with` statement restores it."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        if mode:
            cannot_replay("it detects anomalies")
        self._outer = keeps_traces.get(), nan_checks.get()
        keeps_traces.set(bool(mode))
        nan_checks.set(bool(mode and check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        keeps_traces.set(self._outer[0])
        nan_checks.set(self._outer[1])


@contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """In this block, if `check_nan`, the first NaN gradient raises an error that names its op and line.

    It reads every gradient back, which is slow.
    """
    with set_detect_anomaly(True, check_nan):
        yield


def is_anomaly_enabled() -> bool:
    """Whether `detect_anomaly` is in force."""
    return keeps_traces.get()
