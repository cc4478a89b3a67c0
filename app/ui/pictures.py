"""Arrays as canvases. They travel as one byte a value, and take their colours from the theme."""

from __future__ import annotations

import base64
from typing import Any, Literal

import numpy as np

from .elements import Element, h

COLOURS, LEVELS = 8, 32  # a shade is a colour in three bits, and how strong it is in five
_THUMBNAIL = 64  # pixels a side, at most


def packed(values: np.ndarray | bytes) -> str:
    return base64.b64encode(values if isinstance(values, bytes) else values.tobytes()).decode()


def shades(colour: np.ndarray | int, strength: np.ndarray) -> np.ndarray:
    """`strength` runs from 0, the background, to 1."""
    levels = np.rint(np.nan_to_num(strength).clip(0, 1) * (LEVELS - 1))
    return (np.asarray(colour) % COLOURS * LEVELS + levels).astype(np.uint8)


def signed(values: np.ndarray, limit: Any = None) -> np.ndarray:
    """Blue below zero and orange above, at full strength from `limit` on."""
    values = np.nan_to_num(values.astype(np.float64), posinf=1e38, neginf=-1e38)
    limit = np.abs(values).max(initial=0) if limit is None else limit
    return shades(values > 0, np.abs(values) / np.maximum(limit, 1e-12))


def canvas(painter: str, label: str, attributes: dict[str, Any] | None = None, **picture: Any) -> Element:
    """`painter` names a function in web/painters.js."""
    attributes = ({"role": "img", "aria_label": label} if label else {"aria_hidden": True}) | (
        attributes or {}
    )
    return h(f"canvas.{painter}", paint={"painter": painter, **picture}, **attributes)


def heatmap(
    values: np.ndarray,
    scale: Literal["diverging", "sequential"] = "diverging",
    label: str = "heat map",
    *,
    limit: float | None = None,
    **attributes: Any,
) -> Element:
    """Of a matrix, a square to a value. It fills the width of its place, unless `style` says otherwise."""
    values = np.nan_to_num(np.atleast_2d(values).astype(np.float64), posinf=1e38, neginf=-1e38)
    top = max(values.max() if limit is None else limit, 1e-12)
    cells = signed(values, limit) if scale == "diverging" else shades(0, values / top)
    return canvas("shades", label, attributes, size=cells.shape, cells=packed(cells))


def image(pixels: np.ndarray, label: str = "image", **attributes: Any) -> Element:
    """From uint8 (H, W), or (H, W, 1 or 3)."""
    return canvas("pixels", label, attributes, size=pixels.shape[:2], cells=packed(pixels.astype(np.uint8)))


def shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    """To at most `side` pixels each way, by the mean of each block."""
    block = -(-max(pixels.shape[:2]) // side)
    for axis in (0, 1) if block > 1 else ():
        starts = np.arange(0, pixels.shape[axis], block)
        counts = np.diff(starts, append=pixels.shape[axis]).reshape(-1, *[1] * (pixels.ndim - 1 - axis))
        pixels = np.add.reduceat(pixels, starts, axis, np.float32) / counts
    return pixels.round().astype(np.uint8)


def thumbnail(pixels: np.ndarray, label: str) -> Element:
    return image(shrunk(pixels, _THUMBNAIL), label or "no image")
