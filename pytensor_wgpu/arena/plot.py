"""The results as an SVG picture: a panel of bars for each measure."""

from __future__ import annotations

from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from .results import Scoreboard

_LETTER, _ROW, _TOP, _MARGIN = 7, 24, 64, 16  # pixels
_BAR, _PANEL = 110, 230
_CONTENDER, _BASELINE, _INK = "#0072b2", "#a3acba", "#18212f"


def plot(board: Scoreboard) -> str:
    title, results, measures = board.title, board.ranking(), board.measures
    left = 2 * _MARGIN + _LETTER * max(len(each.name) for each in results)
    width, height = max(left + _PANEL * len(measures), 8 * len(title)), _TOP + _ROW * len(results) + _MARGIN
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height=str(height), fill=_INK)
    svg.attrib |= {"viewBox": f"0 0 {width} {height}", "font-family": "sans-serif", "font-size": "12"}

    def add(tag: str, text: str | None = None, **attributes: Any) -> None:
        shown = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(svg, tag, shown).text = text and "".join(each for each in text if each.isprintable())

    add("rect", width=width, height=height, fill="white")
    add("text", title, x=_MARGIN, y=24, font_size=14)
    for row, result in enumerate(results):
        add("text", result.name, x=left - _MARGIN, y=_TOP + _ROW * row + 13, text_anchor="end")
    for column, measure in enumerate(measures):
        x, largest = left + _PANEL * column, max(measure.of(each) or 0 for each in results) or 1
        hint = f" ({'more' if measure.more_is_better else 'less'} is better)" * (column == 0)
        add("text", measure.label + hint, x=x, y=_TOP - 10, font_weight="bold")
        for row, result in enumerate(results):
            y, length = _TOP + _ROW * row, round(_BAR * (measure.of(result) or 0) / largest, 1)
            add(
                "rect",
                x=x,
                y=y + 1,
                width=length,
                height=16,
                fill=_BASELINE if result.is_baseline else _CONTENDER,
            )
            add(
                "text",
                measure.text(result),
                x=x + length + 5,
                y=y + 13,
            )
    return tostring(svg, "unicode") + "\n"
