"""Axes for amounts in a visitor's own units, which may be of any size."""

from __future__ import annotations

from bokeh.models import CustomJSTickFormatter

# As `words.figure`: Bokeh's own formatter writes 400,000 as 4.000e+5.
_CODE = """
const size = Math.abs(tick), largest = Math.max(...ticks.map(Math.abs))
if (size <= largest * 1e-12) return "0"
if (size >= 1e-6 && size < 1e12) return tick.toLocaleString("en-US", {maximumSignificantDigits: 12})
const [mantissa, exponent] = tick.toExponential(5).split("e")
const raised = [...String(Number(exponent))].map((each) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[each] ?? "⁻").join("")
return `${Number(mantissa)} × 10${raised}`
"""


def plain_ticks() -> CustomJSTickFormatter:
    return CustomJSTickFormatter(code=_CODE)
