"""One token for each character."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import ArgumentError
from .base import Tokenizer

CODE_POINTS = 0x110000


def code_points(text: str) -> np.ndarray:
    if text.isascii():
        return np.frombuffer(text.encode("ascii"), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


class CharTokenizer(Tokenizer):
    """The characters of `alphabet`, in the order of their code points, then the end token if asked for."""

    kind = "char"

    def __init__(self, alphabet: str, end: bool = False) -> None:
        self.alphabet = "".join(sorted(set(alphabet)))
        if not self.alphabet:
            raise ArgumentError("a character tokenizer needs at least one character")
        self.pieces = [each.encode(errors="replace") for each in self.alphabet] + [b""] * bool(end)
        self.end = len(self.alphabet) if end else None
        self._ids = np.full(ord(self.alphabet[-1]) + 2, -1, np.int32)
        self._ids[code_points(self.alphabet)] = np.arange(len(self.alphabet))

    def _encode(self, text: str) -> np.ndarray:
        ids = self._ids.take(code_points(text), mode="clip")
        if ids.size and ids.min() < 0:
            stranger = text[ids.argmin()]
            raise ArgumentError(
                f"the character {stranger!r} (U+{ord(stranger):04X}) is not among the {len(self.alphabet)} "
                "that this model was trained on. Leave it out, or train with the tokenizer 'bpe', "
                "which reads any text."
            )
        return ids

    def _arguments(self) -> dict[str, Any]:
        return {"alphabet": self.alphabet, "end": self.end is not None}
