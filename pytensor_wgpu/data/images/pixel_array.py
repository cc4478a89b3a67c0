"""Large images as a model's inputs, kept as bytes until a batch of them is wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


@dataclass(frozen=True, eq=False, repr=False)
class PixelArray(NDArrayOperatorsMixin):
    """Reads like a float32 array (N, C, H, W) of `(pixels - offset) / scale`, but cannot be written to.

    Indexing converts only the rows that are asked for. Any other use converts them all, for that one use.

    Attributes:
        images: each (C, H, W) from 0 to 255; uint8, or float32 if it was deeper. They may be views.
        offset, scale: float32 (C, 1, 1).
    """

    images: list[np.ndarray]
    image_shape: tuple[int, ...]
    offset: np.ndarray
    scale: np.ndarray

    dtype = np.dtype(np.float32)
    ndim = 4

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.image_shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Of the pixels as they are kept."""
        return sum(each.nbytes for each in self.images)

    @property
    def holds_bytes(self) -> bool:
        return all(each.dtype == np.uint8 for each in self.images)

    def pixels(self, rows: Any, dtype: type = np.uint8) -> np.ndarray:
        """These rows from 0 to 255, before they are normalised."""
        places = np.arange(len(self))[rows]
        out: np.ndarray = np.empty((places.size, *self.image_shape), dtype)
        for at, place in enumerate(places.reshape(-1)):
            out[at] = self.images[place]
        return out.reshape(*places.shape, *self.image_shape)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, *rest = key if isinstance(key, tuple) and key else (key,)
        if rest and isinstance(rows, int | np.integer):
            return self[[rows]][0, *rest]
        if rest:
            return self[rows][:, *rest] if isinstance(rows, slice) else self[:][key]
        out = self.pixels(rows, np.float32)
        out -= self.offset
        out /= self.scale
        return out

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:].astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, PixelArray) for each in options.get("out", ())):
            raise TypeError("these images cannot be changed in place; np.array(inputs) gives a copy that can")
        arrays = (each[:] if isinstance(each, PixelArray) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __repr__(self) -> str:
        return f"PixelArray(shape={self.shape})"
