"""A run's random streams. They are unrelated, so validating or sampling changes nothing in training."""

from __future__ import annotations

import copy

from ..backends.scope import Scope
from ..core.generator import stream

WEIGHTS, DROPOUT, VALIDATION, SAMPLING = range(4)
BATCHES = 2**20  # and upward: one for each block of examples


def with_stream(scope: Scope, seed: int, number: int) -> Scope:
    """The same device, memory account and deferred errors, but another default generator."""
    twin = copy.copy(scope)
    twin.generator = stream(seed, number)
    return twin
