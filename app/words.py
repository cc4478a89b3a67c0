"""Formats numbers, sizes, shapes and sentences for the page."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pytensor_wgpu.backends.scope import format_bytes
from pytensor_wgpu.training.reporting import figure as figure


def number(value: float | None) -> str:
    """Three decimals for the usual losses and scores, and as many as it takes for others."""
    if value is None or not math.isfinite(value):
        return "–"
    if 100 <= abs(value) < 1e9:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}"
    if value and not 1e-5 <= abs(value) < 100:
        return figure(value, 2)
    return f"{value:.5f}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def short(value: float, digits: int | None = None) -> str:
    """With a true minus sign, and by default two or three digits at any magnitude."""
    digits = digits or (3 if abs(value) >= 1 else 2)
    return "–" if math.isnan(value) else figure(float(value), digits).replace("-", "−")


def percent(share: float) -> str:
    return f"{share:.1%}"


def count(amount: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e4, "k")):
        if amount >= size:
            return f"{amount / (1e3 if unit == 'k' else size):.1f} {unit}"
    return f"{amount:,.0f}"


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 'es' if noun.endswith('s') else 's'}"


def size(nbytes: float) -> str:
    return format_bytes(nbytes, digits=2)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def shape(sizes: Sequence[int]) -> str:
    return " × ".join(map(str, sizes)) or "1"


def sentence(text: object) -> str:
    """The library's messages begin in lower case, to follow a command's name."""
    text = str(text).strip()
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "?", "!")))


def excerpt(text: str, length: int) -> str:
    return (text if len(text) <= length else f"{text[:length].rstrip()}…") or "(empty)"
