"""Transforms that move an image's pixels at random. They draw on NumPy, from the seed's stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.host_examples import host_random
from ...errors import ArgumentError
from . import geometry
from .geometry import BILINEAR, NEAREST, as_mode, as_size
from .images import get_dimensions, get_image_size
from .transforms import Transform, as_probability

__all__ = [
    "RandomHorizontalFlip", "RandomVerticalFlip", "RandomCrop", "RandomResizedCrop", "RandomRotation",
    "RandomAffine", "RandomPerspective",
]  # fmt: skip

Box = tuple[int, int, int, int]  # top, left, height and width
TRIES = 10  # to draw a box that fits


def as_range(name: str, given: Any, counts: Sequence[int] = (2,)) -> list[float]:
    """One number `x` means from `-x` to `x`."""
    ends = [-given, given] if np.ndim(given) == 0 else given
    if len(ends) not in counts or (np.ndim(given) == 0 and given < 0):
        raise ArgumentError(f"{name} must be (lowest, highest), or one number from 0 up, got {given!r}")
    return [float(each) for each in ends]


class Sometimes(Transform):
    """Makes its change with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = as_probability(p)

    def _draw(self, img: Any) -> Any:
        return host_random().random() < self.p

    def _change(self, img: Any) -> Any:
        raise NotImplementedError

    def _transform(self, img: Any, drawn: Any) -> Any:
        return self._change(img) if drawn else img


class RandomHorizontalFlip(Sometimes):
    """Swaps left and right with probability `p`."""

    _change = staticmethod(geometry.hflip)


class RandomVerticalFlip(Sometimes):
    """Swaps top and bottom with probability `p`."""

    _change = staticmethod(geometry.vflip)


class RandomCrop(Transform):
    """A box of `size` from anywhere in the image, after any `padding`."""

    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = as_size(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> Box:
        (_, height, width), (rows, columns), draws = get_dimensions(img), output_size, host_random()
        if rows > height or columns > width:
            raise ArgumentError(
                f"RandomCrop: the size {(rows, columns)} is larger than the image, {(height, width)}; see "
                "pad_if_needed"
            )
        return draws.randint(0, height - rows), draws.randint(0, width - columns), rows, columns

    def _padded(self, img: Any) -> Any:
        if self.padding is not None:
            img = geometry.pad(img, self.padding, self.fill, self.padding_mode)
        missing = [max(new - old, 0) for new, old in zip(self.size[::-1], get_image_size(img), strict=True)]
        if self.pad_if_needed and any(missing):
            img = geometry.pad(img, missing, self.fill, self.padding_mode)
        return img

    def _draw(self, img: Any) -> tuple[Any, Any, Box]:
        padded = self._padded(img)
        return img, padded, self.get_params(padded, self.size)

    def _transform(self, img: Any, drawn: tuple[Any, Any, Box]) -> Any:
        first, padded, box = drawn
        return geometry.crop(padded if img is first else self._padded(img), *box)


class RandomResizedCrop(Transform):
    """A box with a share of the area in `scale`, and a width over height in `ratio`, resized to `size`."""

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = as_size(size), scale, ratio
        self.interpolation, self.antialias = as_mode(interpolation), antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        (_, height, width), draws = get_dimensions(img), host_random()
        for _ in range(TRIES):
            area, shape = height * width * draws.uniform(*scale), math.exp(draws.uniform(*np.log(ratio)))
            rows, columns = round(math.sqrt(area / shape)), round(math.sqrt(area * shape))
            if 0 < rows <= height and 0 < columns <= width:
                return draws.randint(0, height - rows), draws.randint(0, width - columns), rows, columns
        rows, columns = min(height, round(width / min(ratio))), min(width, round(height * max(ratio)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def _draw(self, img: Any) -> Box:
        return self.get_params(img, self.scale, self.ratio)

    def _transform(self, img: Any, drawn: Box) -> Any:
        return geometry.resized_crop(img, *drawn, self.size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    """`functional.rotate` by an angle in the range `degrees`."""

    def __init__(
        self,
        degrees: Any,
        interpolation: Any = NEAREST,
        expand: bool = False,
        center: Any = None,
        fill: Any = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = as_range("degrees", degrees), as_mode(interpolation)
        self.expand, self.center, self.fill = expand, center, 0 if fill is None else fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return host_random().uniform(*degrees)

    def _draw(self, img: Any) -> float:
        return self.get_params(self.degrees)

    def _transform(self, img: Any, drawn: float) -> Any:
        return geometry.rotate(img, drawn, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """`functional.affine` with numbers from ranges. `translate` has the largest shares of each side."""

    def __init__(
        self,
        degrees: Any,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: Any = NEAREST,
        fill: Any = 0,
        center: Any = None,
    ) -> None:
        super().__init__()
        if translate is not None and (
            np.shape(translate) != (2,) or min(translate) < 0 or max(translate) > 1
        ):
            raise ArgumentError(f"RandomAffine: translate must be two shares from 0 to 1, got {translate}")
        if scale is not None and (np.shape(scale) != (2,) or min(scale) <= 0):
            raise ArgumentError(f"RandomAffine: scale must be two positive numbers, got {scale}")
        self.degrees, self.translate, self.scale = as_range("degrees", degrees), translate, scale
        self.shear = None if shear is None else as_range("shear", shear, (2, 4))
        self.interpolation, self.fill, self.center = (
            as_mode(interpolation),
            0 if fill is None else fill,
            center,
        )

    @staticmethod
    def get_params(degrees: Any, translate: Any, scale_ranges: Any, shears: Any, img_size: Any) -> Any:
        uniform, shears = host_random().uniform, [*(() if shears is None else shears), 0, 0, 0, 0]
        reach = np.multiply(0 if translate is None else translate, img_size).tolist()
        return (
            uniform(*degrees),
            tuple(round(uniform(-each, each)) for each in reach),
            1.0 if scale_ranges is None else uniform(*scale_ranges),
            (uniform(*shears[:2]), uniform(*shears[2:4])),
        )

    def _draw(self, img: Any) -> Any:
        return self.get_params(self.degrees, self.translate, self.scale, self.shear, get_image_size(img))

    def _transform(self, img: Any, drawn: Any) -> Any:
        return geometry.affine(img, *drawn, self.interpolation, self.fill, self.center)


class RandomPerspective(Sometimes):
    """With probability `p`, moves each corner in by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Any = BILINEAR, fill: Any = 0
    ) -> None:
        super().__init__(p)
        self.distortion_scale, self.interpolation = distortion_scale, as_mode(interpolation)
        self.fill = 0 if fill is None else fill

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        draws, corners = host_random(), [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]

        def inward(edge: int, length: int) -> int:
            return abs(edge - draws.randint(0, int(distortion_scale * (length // 2))))

        return corners, [[inward(x, width), inward(y, height)] for x, y in corners]

    def _draw(self, img: Any) -> Any:
        width, height = get_image_size(img)
        return super()._draw(img) and self.get_params(width, height, self.distortion_scale)

    def _transform(self, img: Any, drawn: Any) -> Any:
        return geometry.perspective(img, *drawn, self.interpolation, self.fill) if drawn else img
