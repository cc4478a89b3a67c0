"""Transforms that change an image's values at random. They draw on NumPy, from the seed's stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Tensor
from ...core.host_examples import host_random
from ...core.ops.random import randn
from ...errors import ArgumentError
from . import colors
from .geometry import as_size
from .images import get_dimensions, get_image_num_channels
from .random_geometry import TRIES, Sometimes
from .transforms import Transform

__all__ = [
    "ColorJitter", "RandomGrayscale", "GaussianBlur", "RandomErasing", "RandomInvert", "RandomPosterize",
    "RandomSolarize", "RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize",
]  # fmt: skip

Range = tuple[float, float]
_JITTERS = (colors.adjust_brightness, colors.adjust_contrast, colors.adjust_saturation, colors.adjust_hue)


def _around(name: str, given: Any, middle: float, lowest: float, highest: float) -> Range | None:
    """None for a range that changes nothing."""
    if given is None:
        return None
    ends = [max(middle - given, lowest), middle + given] if np.ndim(given) == 0 else given
    if len(ends) != 2 or not lowest <= ends[0] <= ends[1] <= highest:
        raise ArgumentError(f"ColorJitter: {name} must give a range in [{lowest}, {highest}], got {given!r}")
    return None if ends[0] == ends[1] == middle else (float(ends[0]), float(ends[1]))


class ColorJitter(Transform):
    """Changes four qualities in a random order. Each has a range of factors, or the most it may stray."""

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        super().__init__()
        self.brightness = _around("brightness", brightness, 1, 0, math.inf)
        self.contrast = _around("contrast", contrast, 1, 0, math.inf)
        self.saturation = _around("saturation", saturation, 1, 0, math.inf)
        self.hue = _around("hue", hue, 0, -0.5, 0.5)

    @staticmethod
    def get_params(brightness: Any, contrast: Any, saturation: Any, hue: Any) -> tuple[Any, ...]:
        draws, ranges = host_random(), (brightness, contrast, saturation, hue)
        return draws.sample(range(4), 4), *(None if each is None else draws.uniform(*each) for each in ranges)

    def _draw(self, img: Any) -> Any:
        return self.get_params(self.brightness, self.contrast, self.saturation, self.hue)

    def _transform(self, img: Any, drawn: Any) -> Any:
        order, *factors = drawn
        for number in order:
            img = img if factors[number] is None else _JITTERS[number](img, factors[number])
        return img


class GaussianBlur(Transform):
    """`functional.gaussian_blur`, with a `sigma` that is fixed or drawn from a range."""

    def __init__(self, kernel_size: Any, sigma: Any = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size, self.sigma = as_size(kernel_size), (sigma, sigma) if np.ndim(sigma) == 0 else sigma
        if not all(size % 2 for size in self.kernel_size) or not 0 < self.sigma[0] <= self.sigma[-1]:
            raise ArgumentError(
                f"GaussianBlur: expected odd sizes and sigmas above 0, got {kernel_size}, {sigma}"
            )

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        return host_random().uniform(sigma_min, sigma_max)

    def _draw(self, img: Any) -> float:
        return self.get_params(self.sigma[0], self.sigma[-1])

    def _transform(self, img: Any, drawn: float) -> Any:
        return colors.gaussian_blur(img, self.kernel_size, drawn)


class RandomErasing(Sometimes):
    """With probability `p`, fills a box with `value`, or with normal noise if that is "random".

    The box has a share of the area in `scale`, and a height over width in `ratio`.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if min(scale) < 0 or max(scale) > 1 or (isinstance(value, str) and value != "random"):
            raise ArgumentError('RandomErasing: scale must lie in [0, 1], and value be numbers or "random"')
        self.scale, self.ratio, self.value, self.inplace = scale, ratio, value, inplace

    @staticmethod
    def get_params(img: Tensor, scale: Any, ratio: Any, value: Any = None) -> tuple[Any, ...]:
        (channels, height, width), draws = get_dimensions(img), host_random()
        if value is not None and np.size(value) not in (1, channels):
            raise ArgumentError(f"RandomErasing: expected 1 or {channels} numbers in value, got {value}")
        for _ in range(TRIES):
            area, shape = height * width * draws.uniform(*scale), math.exp(draws.uniform(*np.log(ratio)))
            rows, columns = round(math.sqrt(area * shape)), round(math.sqrt(area / shape))
            if rows < height and columns < width:
                if value is None:
                    filling = randn(channels, rows, columns, device=img.device)
                else:
                    filling = img.new_tensor(value).view(-1, 1, 1)
                top, left = draws.randint(0, height - rows), draws.randint(0, width - columns)
                return top, left, rows, columns, filling
        return 0, 0, 0, 0, 0

    def _draw(self, img: Any) -> Any:
        if not isinstance(img, Tensor):
            raise ArgumentError(
                f"RandomErasing: expected a tensor, got {type(img).__name__}; put ToTensor() first"
            )
        value = None if isinstance(self.value, str) else self.value
        return super()._draw(img) and self.get_params(img, self.scale, self.ratio, value)

    def _transform(self, img: Any, drawn: Any) -> Any:
        return colors.erase(img, *drawn, inplace=self.inplace) if drawn else img  # type: ignore[misc]


class RandomGrayscale(Sometimes):
    """Makes the image gray with probability `p`, and keeps its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _change(self, img: Any) -> Any:
        return colors.rgb_to_grayscale(img, get_image_num_channels(img))


class RandomInvert(Sometimes):
    """`functional.invert` with probability `p`."""

    _change = staticmethod(colors.invert)


class RandomAutocontrast(Sometimes):
    """`functional.autocontrast` with probability `p`."""

    _change = staticmethod(colors.autocontrast)


class RandomEqualize(Sometimes):
    """`functional.equalize` with probability `p`."""

    _change = staticmethod(colors.equalize)


class RandomPosterize(Sometimes):
    """`functional.posterize` with probability `p`."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def _change(self, img: Any) -> Any:
        return colors.posterize(img, self.bits)


class RandomSolarize(Sometimes):
    """`functional.solarize` with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def _change(self, img: Any) -> Any:
        return colors.solarize(img, self.threshold)


class RandomAdjustSharpness(Sometimes):
    """`functional.adjust_sharpness` with probability `p`."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def _change(self, img: Any) -> Any:
        return colors.adjust_sharpness(img, self.sharpness_factor)
