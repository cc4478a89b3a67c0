"""Problems on strings of digits, such as "312=" with the answer "123"."""

from __future__ import annotations

import string
from collections.abc import Callable

from ...errors import ArgumentError
from .. import limits
from ..draws import Draws

USUAL_LENGTHS = {"add": 3, "recall": 6}
_KEYS = string.ascii_lowercase
_SOLVERS: dict[str, Callable[[str], str]] = {
    "copy": lambda digits: digits,
    "reverse": lambda digits: digits[::-1],
    "sort": lambda digits: "".join(sorted(digits)),
    "add": lambda terms: str(sum(map(int, terms.split("+")))),
    "recall": lambda pairs: pairs[pairs.index(pairs[-1]) + 1],
}


def alphabet(name: str) -> str:
    return "0123456789+=" + _KEYS * (name == "recall")


def problems(name: str, draws: Draws, size: int, length: int) -> list[tuple[str, str]]:
    """Up to `size` different questions, each with its answer, of every length up to `length`."""
    limits.check(f"the {name} task", 16 * size * length, limits.VALUES, "values", "Lower size or length.")
    questions: dict[str, None] = {}
    for _ in range(4):  # short questions repeat, so one round is seldom enough
        strings = (_pairs if name == "recall" else _strings)(draws, size, length)
        if name == "add":
            strings = [
                f"{int(a)}+{int(b)}" for a, b in zip(strings, _strings(draws, size, length), strict=True)
            ]
        questions |= dict.fromkeys(strings)
        if len(questions) >= size:
            break
    return [(question + "=", _SOLVERS[name](question)) for question in list(questions)[:size]]


def _pairs(draws: Draws, count: int, length: int) -> list[str]:
    """`length` of the first `length + 2` letters, each with a digit, and then one of them again."""
    if length > len(_KEYS):
        raise ArgumentError(
            f"the recall task has {len(_KEYS)} letters, so its length is at most that, not {length}"
        )
    keys, digits = (
        draws.uniform(count, min(length + 2, len(_KEYS))).argsort(1)[:, :length],
        draws.below(10, count, length),
    )
    return [
        "".join(f"{_KEYS[key]}{digit}" for key, digit in zip(row, values, strict=True)) + _KEYS[row[asked]]
        for row, values, asked in zip(keys.tolist(), digits.tolist(), draws.below(length, count), strict=True)
    ]


def _strings(draws: Draws, count: int, length: int) -> list[str]:
    digits = (draws.below(10, count, length) + ord("0")).astype("uint8").tobytes().decode()
    sizes = draws.below(length, count) + 1
    return [digits[place * length : place * length + size] for place, size in enumerate(sizes.tolist())]
