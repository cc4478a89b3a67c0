"""Reads many tensors back in a few read-backs."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.grad_mode import no_grad
from ..core.nested import map_leaves
from ..core.ops.joining import cat
from ..ir.dtypes import DType

BUNDLE = 2**18  # elements: no device's limits are lower than this megabyte
AT_ONCE = 32


def tensors_in(thing: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(lambda leaf: found.append(leaf) if isinstance(leaf, Tensor) else None, thing)
    return found


class Reading:
    """Nested tensors on their way to the host. Small ones are copied at once, into bundles.

    Large ones are copied too if `copy` is true. If not, they must not change until `result` returns.
    """

    @no_grad()
    def __init__(self, thing: Any, copy: bool = True) -> None:
        self._thing = thing
        groups: dict[DType, list[list[Tensor]]] = defaultdict(list)
        sizes: dict[DType, int] = {}
        for each in dict.fromkeys(tensors_in(thing)):
            if sizes.get(each.dtype, BUNDLE + 1) + each.numel() > BUNDLE:
                groups[each.dtype].append([])
                sizes[each.dtype] = 0
            groups[each.dtype][-1].append(each)
            sizes[each.dtype] += each.numel()
        self._groups = [group for alike in groups.values() for group in alike]
        self._bundles = [_bundled(group, copy) for group in self._groups]

    async def result(self) -> Any:
        """The same nesting, with arrays in the tensors' places."""
        flats: list[np.ndarray] = []
        while self._bundles:
            some, self._bundles = self._bundles[:AT_ONCE], self._bundles[AT_ONCE:]
            flats += await asyncio.gather(*(bundle.numpy_async() for bundle in some))
        arrays: dict[Tensor, np.ndarray] = {}
        for group, flat in zip(self._groups, flats, strict=True):
            parts = np.split(flat.reshape(-1), np.cumsum([each.numel() for each in group])[:-1])
            arrays |= {each: part.reshape(each.shape) for each, part in zip(group, parts, strict=True)}
        return map_leaves(lambda leaf: arrays[leaf] if isinstance(leaf, Tensor) else leaf, self._thing)


def _bundled(group: list[Tensor], copy: bool) -> Tensor:
    if len(group) > 1:
        return cat([each.reshape(each.numel()) for each in group])
    return group[0].clone() if copy else group[0]
