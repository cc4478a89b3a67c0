"""Numbers as people write them."""

from __future__ import annotations

import math

import numpy as np

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def figure(value: float, digits: int = 3) -> str:
    """With that many significant digits, or all before the point: 0.00123, 468,680, 4.69 × 10²⁸."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    rounded = float(f"{value:.{digits}g}")
    if rounded and not 1e-6 <= abs(rounded) < 1e12:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{float(mantissa):.{digits}g} × 10{str(int(exponent)).translate(_RAISED)}"
    if abs(rounded) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    whole, point, decimals = np.format_float_positional(abs(rounded), trim="-").partition(".")
    return f"{'-' * (rounded < 0)}{int(whole):,}{point}{decimals}"
