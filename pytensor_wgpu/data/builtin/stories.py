"""Short English stories from a grammar.

A story fixes its cast, place and objects at the start and refers back to them, with pronouns that agree, and
its ending follows from its trouble. So a model gains from every further token of context.
"""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from ...backends.scheduler import yielding
from ..draws import Draws

_SLOT = re.compile(r"<(\w+)>|\{(\w+)(?:\.(\w+))?\}|\[([^\[\]]*)\]")


@cache
def _grammar() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "stories.toml").read_text("utf-8"))


def stories(draws: Draws, count: int) -> str:
    numbers = _endless(draws)
    return "\n\n".join(_Story(numbers).tell() for _ in yielding(range(count))) + "\n"


def _endless(draws: Draws) -> Iterator[float]:
    while True:
        yield from draws.uniform(2**14).tolist()


class _Story:
    def __init__(self, numbers: Iterator[float]) -> None:
        self._numbers = numbers
        self._cast: dict[str, Any] = {}

    def tell(self) -> str:
        text = re.sub(r"\b([Aa]) (?=[aeiou])", r"\1n ", self._expand("<story>"))
        text = re.sub(r" +([,.!?])", r"\1", re.sub(" +", " ", text)).strip()
        return re.sub(r'(^"?|[.!?] "?|, "|\." "?)([a-z])', lambda found: found[1] + found[2].upper(), text)

    def _choose(self, choices: list[Any]) -> Any:
        return choices[int(next(self._numbers) * len(choices))]

    def _expand(self, text: str) -> str:
        return _SLOT.sub(self._fill, text)

    def _fill(self, slot: re.Match[str]) -> str:
        rule, role, trait, alternatives = slot.groups()
        if role is None:
            return self._expand(self._choose(_grammar()["rules"][rule] if rule else alternatives.split("|")))
        pool = _grammar()["pools"][_grammar()["roles"][role]]
        if role not in self._cast:
            self._cast[role] = self._choose(
                [each for each in pool["rows"] if each not in self._cast.values()]
            )
        return self._cast[role].split("/")[pool["traits"].index(trait) if trait else 0]
