"""Cells that stand for a gap, or only look as if they did; flags on numbers; legends that explain them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from .cells import MISSING, SOMETIMES_MISSING
from .numbers import Number, parse_number

# Statistics offices write these for a number that is unknown or withheld.
_OFFICE_MARK = re.compile(
    r": ?[a-z]{0,3}|…|\.{3,4}|\.\.[A-Za-z]|/|\[(?:[xczuw]|low)\]|\((?:[DSXZ]|NA)\)"
    r"|(?i:n\.[adp]\.?|k\. ?a\.|not (?:available|applicable))"
)
# These too, but they are also grades, sexes and chromosomes.
_LETTER_MARKS = frozenset({"x", "X", "F", "c", "C", "np", "NP", "ND", "*", "**", "***"})
LETTER_FLAG = re.compile(r"[bcdefnprsuz]{1,3}|[A-F]")  # as in "7.1 p", for provisional
_FLAG = re.compile(r"(?<=[\d%]) ?(?:[*†‡#]+|\[[^\[\]]{1,12}\]|\([a-z]{1,3}\))$")
_BOUND = re.compile(r"^(?:[<>]=?|[≤≥]) ?|(?<=\d)\+$")
_NO_MONEY = re.compile(r"[$€£] *[-–]|[-–] *[$€£]")  # a spreadsheet's accounting format for zero

_MARK = r"[-–—:….·/*†]{1,4}|\[\w{1,3}\]|\(\w{1,2}\)|[A-Za-z]{1,2}"
_ENTRY = re.compile(
    rf"(?:^|(?<=[\s,;(]))[\"'‘“(]?({_MARK})[\"'’”)]? ?(?:=|means|denotes|indicates|represents) ?"
    r"((?:(?! and |\. )[^,;=])+)"
)
_BARE_ENTRY = re.compile(rf"^({_MARK}):?\s+([^\W\d].{{0,60}})")
_MEANS_ZERO = re.compile(r"\b(?:zero|nil|nichts vorhanden|genau null|néant|cero)\b", re.IGNORECASE)
_MEANS_GAP = re.compile(
    r"not (?:yet )?(?:availa|applica|publi|reported)|no data|unavailable|missing|unknown|confidential|"
    r"suppressed|withheld|unreliable|unbekannt|geheim|gesperrt|keine angabe|später|nicht sicher|disponible",
    re.IGNORECASE,
)
_REGIONS = {"EU", "EMEA", "APAC", "LATAM"}
_NAMED_AS_PLACE = re.compile(r"country|iso|region|continent|geo|nation|market", re.IGNORECASE)


def is_office_mark(cell: str) -> bool:
    return bool(_OFFICE_MARK.fullmatch(cell))


def is_letter_mark(cell: str) -> bool:
    return cell in _LETTER_MARKS


def is_no_money(cell: str) -> bool:
    return bool(_NO_MONEY.fullmatch(cell))


def annotated_number(cell: str) -> tuple[Number | None, str]:
    """The number in a cell, and "flag" for the likes of 7.1* and 7.1 [p], or "bound" for <5 and 3+."""
    if number := parse_number(cell):
        return number, ""
    for kind, pattern in (("flag", _FLAG), ("bound", _BOUND)):
        if (bare := pattern.sub("", cell)) != cell and (number := parse_number(bare)):
            return number, kind
    return None, ""


def read_legend(notes: Iterable[list[str]]) -> dict[str, str]:
    """From the rows above and below a table: each mark that they explain, with "zero" or "gap"."""
    legend = {}
    for cells in notes:
        text = " ".join(" ".join(cells).split())[:1000]
        for mark, meaning in _ENTRY.findall(text) or _BARE_ENTRY.findall(text):
            if _MEANS_GAP.search(meaning):
                legend[mark] = "gap"
            elif _MEANS_ZERO.search(meaning) and not mark.isalpha():
                legend[mark] = "zero"
    if zeros := [mark for mark in "-–—" if legend.get(mark) == "zero"]:  # print and cells differ in dashes
        legend = dict.fromkeys("-–—", legend[zeros[0]]) | legend
    return legend


def has_meaning(cell: str, name: str, labels: Collection[str], among_numbers: bool, exact: bool) -> bool:
    """Whether a usual mark for a gap is a label in the column `name`, beside the other `labels`.

    `among_numbers` says that the table's columns of numbers have this mark, where it must be a gap.
    `exact` says that labels count as they are written.
    """

    def mostly(pattern: str) -> bool:
        return len(labels) > 1 and sum(bool(re.fullmatch(pattern, each)) for each in labels) >= 0.8 * len(
            labels
        )

    if cell == "NA":  # Namibia, or North America
        is_code = bool(_REGIONS & set(labels)) or mostly("[A-Z]{2}")
        return is_code and (not among_numbers or bool(_NAMED_AS_PLACE.search(name)))
    if cell == "Na":  # sodium
        return not among_numbers and mostly(r"[A-Z][a-z]?\d?[+-]?")
    if cell in ("-", "--", "---", "–") and any(set(each) == {"+"} for each in labels):
        return True
    if cell in ("?", ".", "..", "-", "--", "–", "—"):
        is_grade = cell == "-" and len(labels) > 2 and mostly("[A-F][+-]?")
        among_symbols = any(not any(map(str.isalnum, each)) for each in labels)
        return not among_numbers and (exact or is_grade or among_symbols)
    return not among_numbers and (cell == "Nat" or cell.lower() in SOMETIMES_MISSING)


def usual_gaps(is_target: bool) -> Collection[str]:
    """In lower case, for a column of labels."""
    return MISSING - SOMETIMES_MISSING if is_target else MISSING
