"""Augmentations that pick from a fixed list of changes, each at a strength from 0 to 1."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...core import Tensor
from ...core.host_examples import host_random
from ...errors import ArgumentError
from . import colors, geometry
from .geometry import NEAREST, as_mode
from .images import get_image_size, white_of
from .transforms import Transform

__all__ = ["RandAugment", "TrivialAugmentWide"]

_ENHANCE = {
    "brightness": colors.adjust_brightness,
    "color": colors.adjust_saturation,
    "contrast": colors.adjust_contrast,
    "sharpness": colors.adjust_sharpness,
}
_PLAIN = {"identity": lambda img: img, "autocontrast": colors.autocontrast, "equalize": colors.equalize}
_CHANGES = ("shear x", "shear y", "move x", "move y", "rotate", "posterize", "solarize", *_ENHANCE, *_PLAIN)


class _Limits(NamedTuple):
    """What each change does at full strength."""

    slope: float
    pixels: tuple[float, float]
    degrees: float
    factor: float
    bits: int  # that are dropped


class _Policy(Transform):
    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: Any) -> None:
        super().__init__()
        if num_magnitude_bins < 2:
            raise ArgumentError(f"num_magnitude_bins must be at least 2, got {num_magnitude_bins}")
        self.num_magnitude_bins, self.interpolation, self.fill = (
            num_magnitude_bins,
            as_mode(interpolation),
            fill,
        )

    def _limits(self, img: Any) -> _Limits:
        raise NotImplementedError

    def _pick(self, magnitude: int | None) -> tuple[str, float]:
        """A change, and its strength with a sign."""
        draws, last = host_random(), self.num_magnitude_bins - 1
        strength = (draws.randint(0, last) if magnitude is None else magnitude) / last
        return draws.choice(_CHANGES), draws.choice((-1, 1)) * strength

    def _transform(self, img: Any, drawn: list[tuple[str, float]]) -> Any:
        for change, strength in drawn:
            img = self._changed(img, change, strength)
        return img

    def _changed(self, img: Any, change: str, strength: float) -> Any:
        limits, options = self._limits(img), {"interpolation": self.interpolation, "fill": self.fill}
        if change in _PLAIN:
            return _PLAIN[change](img)
        if change in _ENHANCE:
            return _ENHANCE[change](img, 1 + strength * limits.factor)
        if change == "posterize":
            return colors.posterize(img, 8 - round(abs(strength) * limits.bits))
        if change == "solarize":
            white = white_of(img.dtype) if isinstance(img, Tensor) else 255
            return colors.solarize(img, white * (1 - abs(strength)))
        if change == "rotate":
            return geometry.rotate(img, strength * limits.degrees, **options)
        along = (strength, 0) if change.endswith("x") else (0, strength)
        if change.startswith("move"):
            move = [int(share * most) for share, most in zip(along, limits.pixels, strict=True)]
            return geometry.affine(img, 0, move, 1, 0, **options)
        shear = [math.degrees(math.atan(share * limits.slope)) for share in along]
        return geometry.affine(img, 0, (0, 0), 1, shear, center=(0, 0), **options)


class RandAugment(_Policy):
    """`num_ops` changes, at the strength of bin `magnitude` (Cubuk et al., 2020). Tensors are uint8."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = NEAREST,
        fill: Any = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins:
            raise ArgumentError(
                f"RandAugment: magnitude must lie in [0, {num_magnitude_bins}), got {magnitude}"
            )
        self.num_ops, self.magnitude = num_ops, magnitude

    def _limits(self, img: Any) -> _Limits:
        width, height = get_image_size(img)
        return _Limits(0.3, (width * 150 / 331, height * 150 / 331), 30, 0.9, 4)

    def _draw(self, img: Any) -> Any:
        return [self._pick(self.magnitude) for _ in range(self.num_ops)]


class TrivialAugmentWide(_Policy):
    """One change, at a random strength (Müller and Hutter, 2021). Tensors are uint8."""

    def __init__(self, num_magnitude_bins: int = 31, interpolation: Any = NEAREST, fill: Any = None) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _limits(self, img: Any) -> _Limits:
        return _Limits(0.99, (32, 32), 135, 0.99, 6)

    def _draw(self, img: Any) -> Any:
        return [self._pick(None)]
