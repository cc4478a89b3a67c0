"""The keys and values that a transformer keeps while it generates."""

from __future__ import annotations

from ..core import Tensor
from ..core.ops.creation import arange
from ..ir.dtypes import int32


class KVCache:
    """Allocated whole, with its position on the device, so that one recording serves every token."""

    def __init__(self, layers: int, shape: tuple[int, ...], like: Tensor) -> None:
        """`shape` is `(1, heads, length, head_size)`. The device and the dtype are those of `like`."""
        self.position = like.new_zeros((), dtype=int32)  # how many tokens it holds
        self._layers = [(like.new_zeros(shape), like.new_zeros(shape)) for _ in range(layers)]

    def clear(self) -> None:
        self.position.zero_()
        for keys, values in self._layers:  # a masked NaN from an earlier text would still spread
            keys.zero_()
            values.zero_()

    def places(self, count: int) -> Tensor:
        """Where the next `count` tokens go."""
        return self.position + arange(count, dtype=int32, device=self.position.device)

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Stores `(1, heads, count, head_size)` of each, and gives all that the layer has."""
        index = self.places(keys.shape[2]).unsqueeze(1).expand(keys.shape)
        all_keys, all_values = self._layers[layer]
        all_keys.scatter_(2, index, keys.to(all_keys))
        all_values.scatter_(2, index, values.to(all_values))
        return all_keys, all_values
