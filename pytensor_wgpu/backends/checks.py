"""The self-check's table. Its checks are written with tensors, so `device_checks.py` fills it from above."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..ir.graph import Operand


class Check(NamedTuple):
    """`run` queues work on the default device, and gives the results that must equal NumPy's."""

    name: str
    run: Callable[[], Sequence[Operand]]
    tolerance: float  # for floats, as a share of a result's mean size
    is_basic: bool  # it is cheap enough for every start, and for a software adapter
    uses_float16: bool


CHECKS: list[Check] = []
