"""BERT's tokenizer. It cuts text into words, and each word into the longest pieces of a vocabulary."""

from __future__ import annotations

import re
import unicodedata
from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...errors import ArgumentError, DTypeError
from ...files import hub
from ...models.pretrained.wordpiece_files import SPECIAL_TOKENS, read_wordpiece
from .base import Memo, Tokenizer
from .characters import ACCENTS, CHINESE, INVISIBLE, PUNCTUATION, SPACE

PREFIX = "##"  # of a piece that goes on with a word
_MAX_WORD = 100  # characters; a longer word is unknown


class _Patterns(NamedTuple):
    run: re.Pattern[str]  # no word reaches across its ends, so it can be encoded, and remembered, alone
    word: re.Pattern[str]
    invisible: re.Pattern[str]
    accent: re.Pattern[str]


@cache
def _patterns(split_chinese: bool) -> _Patterns:
    run = f"[{CHINESE}]|[^{SPACE}{CHINESE}]+" if split_chinese else f"[^{SPACE}]+"
    word = f"[{PUNCTUATION}]|[^{PUNCTUATION}]+"
    return _Patterns(*map(re.compile, (run, word, f"[{INVISIBLE}]", f"[{ACCENTS}]")))


class WordPieceTokenizer(Tokenizer):
    """Gives the ids that the transformers library gives, from [CLS] to [SEP].

    Unlike there, "[SEP]" in a text is only text.

    Attributes:
        vocab: the tokens by id.
        max_length: the most tokens that the model was made for, with [CLS] and [SEP].
        pad, unk, cls, sep: the ids of the special tokens.
    """

    kind = "wordpiece"
    end = None

    def __init__(
        self,
        vocab: Sequence[str],
        lowercase: bool = True,
        strip_accents: bool = True,
        split_chinese: bool = True,
        max_length: int = 512,
        special_tokens: Mapping[str, str] | None = None,
    ) -> None:
        self.vocab, self.max_length = list(vocab), max_length
        self.lowercase, self.strip_accents, self.split_chinese = lowercase, strip_accents, split_chinese
        self._special_tokens = special = dict(special_tokens or SPECIAL_TOKENS)
        if type(max_length) is not int or max_length < 2:
            raise ArgumentError(f"max_length must be a whole number of at least 2, not {max_length!r}")
        self._ids = {token: index for index, token in enumerate(self.vocab)}
        try:
            self.pad, self.unk, self.cls, self.sep = (
                self._ids[special[x]] for x in ("pad", "unk", "cls", "sep")
            )
        except KeyError as error:
            raise ArgumentError(f"a WordPiece vocabulary needs the token {error}") from None
        for token in special.values():
            self._ids.pop(token, None)
        spelt = (x.removeprefix(PREFIX) if x.startswith(PREFIX) else f" {x}" for x in self.vocab)
        self.pieces = [each.encode(errors="replace") for each in spelt]
        self.pieces[self.pad] = self.pieces[self.cls] = self.pieces[self.sep] = b""
        self._longest = max(map(len, self.vocab))
        self._patterns, self._runs = _patterns(bool(split_chinese)), Memo(self._encode_run)

    @classmethod
    def from_pretrained(cls, source: hub.Source) -> WordPieceTokenizer:
        """That of a BERT, from any source that `models.load_pretrained` takes."""
        return cls(**read_wordpiece(hub.ModelFiles(source)))

    def _normalised(self, run: str) -> str:
        run = self._patterns.invisible.sub("", run)
        if self.strip_accents and not run.isascii():
            run = self._patterns.accent.sub("", unicodedata.normalize("NFD", run))
        # Python alone would give a sigma its other form at the end of a word.
        return run.replace("Σ", "σ").lower() if self.lowercase else run

    def _encode_word(self, word: str) -> list[int]:
        if len(word) > _MAX_WORD:
            return [self.unk]
        ids, start = [], 0
        while start < len(word):
            for end in range(min(len(word), start + self._longest), start, -1):
                if (found := self._ids.get(PREFIX * bool(start) + word[start:end])) is not None:
                    break
            else:
                return [self.unk]
            ids.append(found)
            start = end
        return ids

    def _encode_run(self, run: str) -> bytes:
        words = self._patterns.word.findall(self._normalised(run))
        return array("i", [each for word in words for each in self._encode_word(word)]).tobytes()

    def _encode(self, text: str) -> np.ndarray:
        return self.encode_start(text, None)[0]

    def encode_start(self, text: str, limit: int | None) -> tuple[np.ndarray, bool]:
        """At most `limit` ids, of which the last is still [SEP], and whether the text had to be cut."""
        ids = array("i", [self.cls])
        for run in self._patterns.run.finditer(text):
            ids.frombytes(self._runs[run[0]])
            if limit is not None and len(ids) >= limit:
                return np.array([*ids[: limit - 1], self.sep], np.int32), True
        ids.append(self.sep)
        return np.array(ids, np.int32), False

    def encode_batch(self, texts: Iterable[str]) -> np.ndarray:
        """int32 ids `(N, T)` for a model: each text is cut at `max_length`, and padded to the longest."""
        listed = [] if isinstance(texts, str) else list(texts)
        if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
            raise DTypeError("encode_batch: expected a list of texts")
        rows = [self.encode_start(text, self.max_length)[0] for text in listed]
        batch = np.full((len(rows), max(map(len, rows), default=2)), self.pad, np.int32)
        for padded, row in zip(batch, rows, strict=True):
            padded[: len(row)] = row
        return batch

    def word_offsets(self, text: str) -> list[tuple[int, int]]:
        """For each id of `encode(text)`, the start and end of its whole word in `text`.

        The pieces of one word have the same. [CLS] and [SEP] have (0, 0).
        """
        offsets = [(0, 0)]
        for run in self._patterns.run.finditer(text):
            places = [place for place, each in enumerate(run[0], run.start()) for _ in self._normalised(each)]
            places.append(run.end())  # a word keeps the accents that were stripped from its end
            for word in self._patterns.word.finditer(self._normalised(run[0])):
                span = places[word.start()], max(places[word.end()], places[word.end() - 1] + 1)
                offsets += [span] * len(self._encode_word(word[0]))
        return [*offsets, (0, 0)]

    def decode(self, ids: Iterable[int]) -> str:
        """The words as the model sees them, with a space between."""
        return super().decode(ids).removeprefix(" ")

    def _arguments(self) -> dict[str, Any]:
        names = ("vocab", "lowercase", "strip_accents", "split_chinese", "max_length")
        return {name: getattr(self, name) for name in names} | {"special_tokens": self._special_tokens}
