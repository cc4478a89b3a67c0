"""Errors that a kernel finds. It notes the first in a small buffer, which the next read-back brings along."""

from __future__ import annotations

import threading

import numpy as np

from ...errors import Error
from ...ir.graph import Attrs
from ..base import failed_requirement
from .device import Device, Span

FAULT_BYTES = 16  # `struct Faults` in wgsl/prelude.wgsl

_requirements: list[Attrs] = []
_codes: dict[tuple[str, bool], int] = {}
_registering = threading.Lock()


def fault_code(requirement: Attrs) -> int:
    key = requirement["message"], requirement["is_index"]
    with _registering:
        if key not in _codes:
            _codes[key] = len(_requirements)
            _requirements.append(requirement)
        return _codes[key]


class FaultLog:
    """One run's, on one device."""

    def __init__(self, device: Device) -> None:
        self.span = Span(device.create_buffer(FAULT_BYTES), 0, FAULT_BYTES)
        self.is_unread = False  # whether a kernel that can fail has run since the last read-back


def raised_by(log: bytes) -> Error | None:
    failed, code, offender, _ = np.frombuffer(log, np.int32).tolist()
    return failed_requirement(_requirements[code], offender) if failed else None
