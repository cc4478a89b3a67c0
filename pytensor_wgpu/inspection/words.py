"""Which words of a text speak for a class or an amount, found by leaving each out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..data.tables.preprocessing import WORD

MAX_WORDS = 100  # different ones, which each take a pass


class Word(NamedTuple):
    """The characters from `start` to `end`. `effect` is None if the word was not tried, or is never read."""

    text: str
    start: int
    end: int
    effect: float | None


@dataclass(frozen=True)
class WordEffects:
    """A word's effect is how much lower the score is without it: the class's log-odds, or the amount.

    A word that occurs several times is left out everywhere at once, and has that effect in each place.

    Attributes:
        column: the name of the text's column.
        target: the number of the class, or of the amount.
        untried: how many of the words came after the first `MAX_WORDS` different ones.
        outputs: the model's, for the whole text.
    """

    text: str
    column: str
    words: list[Word]
    target: int
    untried: int
    outputs: np.ndarray
    step: int  # of the weights

    def strongest(self) -> list[Word]:
        """Each word that has an effect, once, the largest first."""
        once = {word.text.casefold(): word for word in reversed(self.words) if word.effect}
        return sorted(once.values(), key=lambda word: -abs(word.effect or 0))


def leave_out(
    text: str, encode: Callable[[Sequence[str]], np.ndarray]
) -> tuple[list[Word], list[str], np.ndarray, int]:
    """The words; those whose absence changes the inputs; the inputs; and how many words were not tried.

    The first row of the inputs is of the whole text, and each further one lacks a word.
    """
    words = [Word(each[0], *each.span(), None) for each in WORD.finditer(text)]
    keys = list(dict.fromkeys(word.text.casefold() for word in words))[:MAX_WORDS]
    inputs = encode([text, *(_without(text, words, key) for key in keys)])
    changed = np.flatnonzero((inputs != inputs[0]).any(1))
    untried = sum(word.text.casefold() not in keys for word in words)
    return words, [keys[row - 1] for row in changed], inputs[[0, *changed]], untried


def _without(text: str, words: list[Word], key: str) -> str:
    for word in reversed(words):
        if word.text.casefold() == key:
            text = f"{text[: word.start]} {text[word.end :]}"
    return text


def log_odds(logits: np.ndarray, target: int) -> np.ndarray:
    """Of one class against all the others, for each row."""
    logits = logits.astype(np.float64)
    return logits[:, target] - np.logaddexp.reduce(np.delete(logits, target, 1), 1)
