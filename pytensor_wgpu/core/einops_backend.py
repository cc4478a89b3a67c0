"""Makes einops work on our tensors, whichever of the two is imported first, without importing it.

einops looks among the subclasses of its `AbstractBackend` for one that knows a tensor's type.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .ops.creation import arange, tensor
from .ops.joining import cat, stack
from .ops.matmul import einsum
from .tensor import Tensor


class _SymbolicShape(tuple[int, ...]):
    """While a model is exported, a size that is hashed can never change. einops caches no unhashable one."""

    __hash__ = None  # type: ignore[assignment]


class _Backend:
    framework_name = __name__.partition(".")[0]

    def is_appropriate_type(self, thing: object) -> bool:
        return isinstance(thing, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return x.is_floating_point()

    def shape(self, x: Tensor) -> tuple[int, ...]:
        sizes = super().shape(x)  # type: ignore[misc]  # so that an export sees einops ask, not the library
        return sizes if all(type(each) is int for each in sizes) else _SymbolicShape(sizes)

    def from_numpy(self, array: np.ndarray) -> Tensor:
        return tensor(array)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.array(x)

    def arange(self, start: int, stop: int) -> Tensor:
        return arange(start, stop)

    def reduce(self, x: Tensor, operation: str, axes: Sequence[int]) -> Tensor:
        if operation not in ("any", "all", "prod"):
            return getattr(x, {"min": "amin", "max": "amax"}.get(operation, operation))(tuple(axes))
        for axis in sorted(axes, reverse=True):
            x = getattr(x, operation)(axis)
        return x

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(axes)

    def add_axis(self, x: Tensor, position: int) -> Tensor:
        return x.unsqueeze(position)

    def add_axes(self, x: Tensor, n_axes: int, pos2len: Mapping[int, int]) -> Tensor:
        for position in sorted(pos2len):
            x = x.unsqueeze(position)
        return x.expand([pos2len.get(axis, -1) for axis in range(n_axes)])

    def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
        return x.repeat(repeats)

    def stack_on_zeroth_dimension(self, tensors: Sequence[Tensor]) -> Tensor:
        return stack(tensors)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return cat(tensors, axis)

    def einsum(self, pattern: str, *operands: Tensor) -> Tensor:
        return einsum(pattern, *operands)


class _ImportWatcher:
    """Finds no module. einops imports several of its own after `_backends`, and that is our moment."""

    backend: type | None = None  # held here, since `__subclasses__` holds it weakly

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith("einops."):
            self.register()

    def register(self) -> None:
        base = getattr(sys.modules.get("einops._backends"), "AbstractBackend", None)
        if base is not None and not (self.backend and issubclass(self.backend, base)):
            self.backend = type("PytensorWgpuBackend", (_Backend, base), {})


def support_einops() -> None:
    watcher = _ImportWatcher()
    watcher.register()
    sys.meta_path.insert(0, watcher)
