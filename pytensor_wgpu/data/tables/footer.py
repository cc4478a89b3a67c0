"""Finds the totals, notes and legend below a table."""

from __future__ import annotations

import re

from .cells import is_missing, is_value
from .grids import Row
from .marks import is_letter_mark, is_office_mark, read_legend

_COMPARED_ROWS = 30
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|average|mean|gesamt(summe)?|summe|totale|totaal|итого|合计|合計):?",
    re.IGNORECASE,
)
_NOTES_HEADING = re.compile(
    r"(special values?|(available |observation )?flags|(symbol )?legende?|(foot)?notes|symbols|key|"
    r"zeichenerklärung|fußnoten|légende|_{3,}) ?:?",
    re.IGNORECASE,
)


def totals_start(rows: list[Row], width: int) -> int:
    """The place among a table's last rows, none of them empty, from which each is a total or a remark."""
    first, end = max(0, len(rows) - _COMPARED_ROWS), len(rows)
    while end - first > 2 and _is_footer(rows[end - 1][1], rows[first : end - 1], width):
        end -= 1
    return end


def _is_footer(cells: list[str], above: list[Row], width: int) -> bool:
    filled = [(column, cell.strip()) for column, cell in enumerate(cells) if cell.strip()]
    column, label = filled[0]
    earlier = [row[column].strip() for _, row in above if column < len(row)]
    if label in earlier or is_value(label):
        return False
    is_note = len(filled) == 1 and width > 1 and (len(cells) == 1 or width > 2 or any(map(is_value, earlier)))
    return is_note or (len(filled) > 1 and bool(_TOTAL.fullmatch(label)))


def notes_start(rows: list[Row], width: int) -> int:
    """The place among a table's last rows of a block of notes: an empty line, or a legend, begins it."""
    filled = [[cell.strip() for cell in cells if cell.strip()] for _, cells in rows]
    start = len(rows)
    while width > 1 and start and _could_be_note(filled[start - 1], len(rows[start - 1][1]), width):
        start -= 1
    is_like_data = not start  # as in a table of two columns of words
    if is_like_data:
        start = len(rows)
        while start > 1 and (len(filled[start - 1]) < 2 or read_legend([filled[start - 1]])):
            start -= 1
    for place in range(start, len(rows)):
        if not (cells := filled[place]):
            continue
        (line, _), (line_before, before) = rows[place], rows[place - 1]
        is_apart = line > line_before + 1 + "".join(before).count("\n") and not is_like_data
        is_heading = len(cells) == 1 and _NOTES_HEADING.fullmatch(cells[0])
        is_entry = not cells[0][0].isalpha() and read_legend([cells])
        if is_heading or is_entry or (is_apart and not is_value(cells[0])):
            return place
    return len(rows)


def _could_be_note(filled: list[str], length: int, width: int) -> bool:
    if len(filled) <= 2 and (width > 3 or read_legend([filled])):
        return True
    is_data = (
        is_value(cell) or is_missing(cell) or is_office_mark(cell) or is_letter_mark(cell)
        for cell in filled[1:]
    )
    return (len(filled) <= 2 or length < width) and not any(is_data)
