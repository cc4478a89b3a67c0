"""The type of `Tensor.shape`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

_item = tuple.__getitem__


class Size(tuple[int, ...]):
    """A shape. It is a tuple, and prints as one. Its slices, sums and repeats are shapes too."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    if not TYPE_CHECKING:  # a tuple's own signatures describe these

        def __getitem__(self, key: Any) -> Any:
            return Size(_item(self, key)) if type(key) is slice else _item(self, key)

        def __add__(self, other: Any) -> Size:
            return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

        def __radd__(self, other: Any) -> Size:
            return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

        def __mul__(self, count: Any) -> Size:
            return Size(tuple(self) * count) if hasattr(count, "__index__") else NotImplemented

        __rmul__ = __mul__
