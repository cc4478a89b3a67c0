"""Byte-level byte-pair encoding, in GPT-2's format: trained here, or read from its files."""

from __future__ import annotations

import heapq
import os
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.scheduler import yield_point
from ...errors import ArgumentError
from ...files import hub
from ...files.fetching import MissingFile
from .base import Memo, Tokenizer

END_OF_TEXT = "<|endoftext|>"
_MAX_TRAINED_WORD_BYTES = 48  # longer ones are cut up, which keeps training linear
# Unicode's White_Space. Python's \s also takes the four separators from \x1c on.
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"

# No word goes on from a visible character into a space, so these runs can be encoded, and remembered, alone.
find_runs = re.compile(f"[{_SPACE}]*+[^{_SPACE}]+|[{_SPACE}]+").findall
Pair = tuple[int, int]
_MAX_TOKENS = 2**20


class BPETokenizer(Tokenizer):
    """Reads any text. `vocab` lists the tokens by id, and each of `merges` is two tokens and a space."""

    kind = "bpe"

    def __init__(self, vocab: Sequence[str], merges: Sequence[str]) -> None:
        self._vocab, self._merges = list(vocab), list(merges)
        ids = {token: index for index, token in enumerate(self._vocab)}
        self.end = ids.get(END_OF_TEXT)
        try:
            self.pieces = [token.translate(UNSPELL).encode("latin-1") for token in self._vocab]
            byte_ids = [ids[letter] for letter in SPELLING]
            ranks = {
                (ids[left], ids[right]): (rank, ids[left + right])
                for rank, (left, right) in enumerate(merge.split(" ") for merge in self._merges)
            }
        except (KeyError, ValueError) as error:
            raise ArgumentError(
                f"this is not a byte-level BPE vocabulary with its merges ({error!r})"
            ) from None
        if self.end is not None:
            self.pieces[self.end] = b""

        def encode_word(word: str) -> bytes:
            return array("i", apply_merges([byte_ids[byte] for byte in _utf8(word)], ranks)).tobytes()

        words = Memo(encode_word)
        self._runs = Memo(lambda run: b"".join([words[word] for word in find_words(run)]))

    @classmethod
    def train(cls, text: str, vocab_size: int = 4096) -> BPETokenizer:
        """256 bytes, merges, and the end token. It is smaller than asked if no pair is left that repeats."""
        if vocab_size < 257:
            raise ArgumentError(f"vocab_size must be at least 257 (the bytes and an end), not {vocab_size}")
        counts: Counter[bytes] = Counter()
        for run, count in Counter(find_runs(text)).items():
            for word in map(_utf8, find_words(run)):
                for start in range(0, len(word), _MAX_TRAINED_WORD_BYTES):
                    counts[word[start : start + _MAX_TRAINED_WORD_BYTES]] += count
        vocab, merges = list(SPELLING), []
        for left, right in islice(learn_merges(counts), vocab_size - 257):
            merges.append(f"{vocab[left]} {vocab[right]}")
            vocab.append(vocab[left] + vocab[right])
        return cls([*vocab, END_OF_TEXT], merges)

    @classmethod
    def from_pretrained(cls, source: hub.Source) -> BPETokenizer:
        """That of a model of the GPT-2 family, from any source that `models.load_pretrained` takes."""
        return cls(*read_vocabulary(hub.ModelFiles(source)))

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str]) -> BPETokenizer:
        """From `tokenizer.json`, or from `vocab.json` and `merges.txt`. It never asks the hub."""
        return cls.from_pretrained(Path(folder))

    def _encode(self, text: str) -> np.ndarray:
        return np.frombuffer(bytearray().join(map(self._runs.__getitem__, find_runs(text))), np.int32)

    def _arguments(self) -> dict[str, Any]:
        return {"vocab": self._vocab, "merges": self._merges}


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # half a surrogate pair is not text


def find_words(text: str) -> list[str]:
    """GPT-2's rule for cutting text into words, within which alone tokens merge."""
    return _pattern(text.isascii()).findall(text)


@cache
def _pattern(ascii_only: bool) -> re.Pattern[str]:
    # `re` has no \p{L} or \p{N}. Its \w is both and "_"; its \d lacks numerals such as ² and Ⅷ.
    characters = "" if ascii_only else map(chr, range(0x20000))
    numerals = {ord(each) for each in characters if unicodedata.category(each) in ("Nl", "No")}
    starts = sorted(point for point in numerals if point - 1 not in numerals)
    ends = sorted(point for point in numerals if point + 1 not in numerals)
    ranges = "".join(f"{chr(start)}-{chr(end)}" for start, end in zip(starts, ends, strict=True))
    return re.compile(
        rf"'(?:[stmd]|re|ve|ll)| ?[^\W\d_{ranges}]+| ?[\d{ranges}]+| ?(?:[^\w{_SPACE}]|_)+"
        rf"|[{_SPACE}]+(?![^{_SPACE}])|[{_SPACE}]+"
    )


def learn_merges(counts: Mapping[bytes, int]) -> Iterator[Pair]:
    """The commonest pair, again and again, while one occurs twice. The n-th pair becomes token 256 + n."""
    words, weights = [list(word) for word in counts], list(counts.values())
    totals: dict[Pair, int] = defaultdict(int)
    homes: dict[Pair, set[int]] = defaultdict(set)
    for index, word in enumerate(words):
        for pair in pairwise(word):
            totals[pair] += weights[index]
            homes[pair].add(index)
    queue = [(-total, pair) for pair, total in totals.items()]
    heapq.heapify(queue)
    token = 256
    while queue and queue[0][0] <= -2:
        yield_point()
        queued, best = heapq.heappop(queue)
        if -queued != totals[best]:  # an old pair's total only falls, so it can be put right when it surfaces
            heapq.heappush(queue, (-totals[best], best))
            continue
        yield best
        born: set[Pair] = set()
        for index in homes.pop(best):
            for lost, gained in _merge_in_place(words[index], best, token):
                totals[lost] -= weights[index]
                totals[gained] += weights[index]
                homes[gained].add(index)
                born.add(gained)
        totals[best] = 0
        for pair in born:
            heapq.heappush(queue, (-totals[pair], pair))
        token += 1


def _merge_in_place(word: list[int], pair: Pair, token: int) -> Iterator[tuple[Pair, Pair]]:
    """Yields each neighbouring pair that goes, with the one that takes its place."""
    left, right = pair
    place = 0
    while place < len(word) - 1:
        if word[place] == left and word[place + 1] == right:
            word[place : place + 2] = [token]
            if place:
                yield (word[place - 1], left), (word[place - 1], token)
            if place + 1 < len(word):
                yield (right, word[place + 1]), (token, word[place + 1])
        place += 1


def apply_merges(ids: list[int], merges: Mapping[Pair, tuple[int, int]]) -> list[int]:
    """`merges` gives a pair's rank and result. The lowest rank goes first, then the leftmost; n log n."""
    size = len(ids)
    queue = [(found, place) for place, pair in enumerate(pairwise(ids)) if (found := merges.get(pair))]
    heapq.heapify(queue)
    before, after = list(range(-1, size)), list(range(1, size + 1))
    ids = [*ids, -1]  # -1 stands for a merged-away token, and for both ends
    while queue:
        merge, place = heapq.heappop(queue)
        partner = after[place]
        if merges.get((ids[place], ids[partner])) != merge:
            continue
        ids[place], ids[partner] = merge[1], -1
        left, right = before[place], after[partner]
        after[place], before[right] = right, place
        if found := merges.get((ids[left], merge[1])):
            heapq.heappush(queue, (found, left))
        if found := merges.get((merge[1], ids[right])):
            heapq.heappush(queue, (found, place))
    return [each for each in ids if each >= 0]


def _visible_bytes() -> str:
    """GPT-2's files spell each byte as a visible character: itself, or the next one from U+0100 on."""
    spare = map(chr, range(0x100, 0x200))
    return "".join(
        chr(byte) if chr(byte).isprintable() and byte != 32 else next(spare) for byte in range(256)
    )


SPELLING = _visible_bytes()
UNSPELL = str.maketrans(SPELLING, "".join(map(chr, range(256))))


def read_vocabulary(files: hub.ModelFiles) -> tuple[list[str], list[str]]:
    """The tokens by id, and the merges. Ids that the model has but no token takes get an empty one."""
    try:
        try:
            ids, merges = _from_one_file(files.json(hub.TOKENIZER))
        except MissingFile:
            ids = files.json(hub.VOCABULARY)
            lines = str(files.read(hub.MERGES), "utf-8-sig").replace("\r\n", "\n").split("\n")
            merges = [line for line in lines[lines[0].startswith("#version") :] if line]
        size = max(ids.values()) + 1
        with suppress(MissingFile):
            size = max(size, files.json(hub.CONFIG).get("vocab_size", 0))
        if min(ids.values()) < 0 or size > _MAX_TOKENS or len(set(ids.values())) < len(ids):
            raise ValueError("its ids are negative, far too large, or used twice")
        vocabulary = [""] * size
        for token, index in ids.items():
            vocabulary[index] = token
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ArgumentError(f"cannot read the tokenizer of {files.name}: {error}") from None
    return vocabulary, merges


def _from_one_file(saved: dict[str, Any]) -> tuple[dict[str, int], list[str]]:
    model, cutting = saved["model"], saved.get("pre_tokenizer") or {}
    is_gpt2s = cutting.get("type") == "ByteLevel" and cutting.get("use_regex", True)
    if not is_gpt2s or cutting.get("add_prefix_space") or saved.get("normalizer") or "merges" not in model:
        raise ValueError("it is not byte-level BPE with GPT-2's rule for words")
    added = {
        "".join(SPELLING[byte] for byte in token["content"].encode()): token["id"]
        for token in saved.get("added_tokens") or []
        if token["content"] not in model["vocab"]
    }
    return added | model["vocab"], [x if isinstance(x, str) else " ".join(x) for x in model["merges"]]
