"""How much memory a tab may take, and all the tabs of a server together."""

from __future__ import annotations

import math
from functools import cache

from pytensor_wgpu.backends.budget import GIB, default_budget, machine_memory
from pytensor_wgpu.backends.scope import (
    BUDGET_VARIABLE,
    DATA_SHARE,
    MemoryPool,
    Scope,
    Tenant,
    bytes_from_environment,
)
from pytensor_wgpu.training.async_utils import IN_BROWSER

TAB_BUDGET = 2 * GIB
TOTAL_VARIABLE = "PYTENSOR_WGPU_SERVER_MEMORY_GIB"
MACHINE_SHARE = 0.5  # the rest is for what is not counted, and for other programs


def tab_scope() -> Scope:
    """A static site runs on its visitor's own machine, so there the budget is only for each model."""
    budget = _tab_budget()
    return Scope(budget=budget, tenant=None if IN_BROWSER else Tenant(budget, server_pool()))


@cache
def server_pool() -> MemoryPool:
    """By default, it has room for at least one tab's whole budget."""
    usual = max(MACHINE_SHARE * machine_memory(), _tab_budget() / DATA_SHARE)
    return MemoryPool(bytes_from_environment(TOTAL_VARIABLE) or math.ceil(usual))


def _tab_budget() -> int:
    usual = min(TAB_BUDGET, default_budget()) if IN_BROWSER else TAB_BUDGET
    return bytes_from_environment(BUDGET_VARIABLE) or usual
