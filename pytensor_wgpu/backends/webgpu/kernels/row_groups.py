"""How many threads work together on one row. See `wgsl/row_groups.wgsl`."""

from __future__ import annotations

from typing import NamedTuple

from ..target import Target
from ..tasks import ceil_div

# Lavapipe silently ends a thread's loops after 65,535 iterations in all, so no thread takes more than this
# many elements of a row. Longer rows get more threads, or more passes.
MAX_THREAD_TERMS = 8192
WORKGROUP = 128  # the most that WebGPU's compatibility mode allows
BUSY_THREADS = 2**16  # enough to fill a large GPU


class RowGroups(NamedTuple):
    lanes: int  # threads in a group; with 1 there are no barriers
    threads: int  # in a workgroup
    interleaved: bool = False  # neighbouring threads belong to neighbouring groups
    shuffles: bool = False  # members first pool within their subgroups

    def workgroups(self, rows: int) -> int:
        return ceil_div(rows, self.threads // self.lanes)


def row_groups_for(
    rows: int, length: int, target: Target, across_rows: bool = False, neighbours: int = 8
) -> RowGroups:
    """`across_rows` says that memory runs from row to row. Then `neighbours` rows should load together."""
    if not target.cooperative and length <= MAX_THREAD_TERMS:
        return RowGroups(1, 16)
    is_little = rows * length < BUSY_THREADS  # such work ends soonest when it is spread widely
    if across_rows:
        most = WORKGROUP // (4 if is_little else max(neighbours, 4))
        lanes = next((lanes for lanes in (32, 16, 4) if lanes <= most and length >= 8 * lanes), 1)
        return RowGroups(lanes, WORKGROUP, interleaved=True)
    least = 4 if is_little else 12  # elements for each thread, so that it has several loads before a barrier
    most = 32 if length <= 4096 and 32 * rows >= BUSY_THREADS else WORKGROUP
    lanes = next((lanes for lanes in (most, 32) if length >= least * lanes), 8 if length >= 32 else 1)
    return RowGroups(lanes, WORKGROUP, shuffles=target.has_subgroups and lanes > 1)
