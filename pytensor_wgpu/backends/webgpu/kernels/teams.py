"""How many threads work together on one row. See `wgsl/teams.wgsl`."""

from __future__ import annotations

from typing import NamedTuple

from ..target import Target
from ..tasks import ceil_div

# Lavapipe silently ends a thread's loops after 65,535 iterations in all, so no thread takes more than this
# many elements of a row. Longer rows get more threads, or more passes.
LONGEST_SHARE = 8192
WORKGROUP = 128  # the most that WebGPU's compatibility mode allows


class Teams(NamedTuple):
    lanes: int  # threads in a team; with 1 there are no barriers
    threads: int  # in a workgroup
    interleaved: bool = False  # neighbouring threads belong to neighbouring teams
    shuffles: bool = False  # members first pool within their subgroups

    def workgroups(self, rows: int) -> int:
        return ceil_div(rows, self.threads // self.lanes)


def teams_for(length: int, target: Target, across_rows: bool = False) -> Teams:
    """`across_rows` says that memory runs from row to row, and not along each."""
    if not target.cooperative and length <= LONGEST_SHARE:
        return Teams(1, 16)
    if across_rows:
        return Teams(8 if length >= 32 else 1, WORKGROUP, interleaved=True)
    lanes = next((lanes for lanes in (WORKGROUP, 32, 8) if length >= 4 * lanes), 1)
    return Teams(lanes, WORKGROUP, shuffles=target.has_subgroups and lanes > 1)
