"""Chooses the tokenizer that the options name, and fits it to a stream of text."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from ...errors import ArgumentError
from ..downloads import fetch
from ..options import OptionError, quoted
from ..request import Request
from ..tokenizers import BPETokenizer, CharTokenizer, Tokenizer
from ..tokenizers.characters import CODE_POINTS, code_points

_SNIPPET = 2**13
_SAMPLE = 2**23  # characters at most, and half as many at least, that BPE is trained on


def given_tokenizer(request: Request) -> Tokenizer | None:
    """The tokenizer, unless it has yet to be fitted."""
    if isinstance(request.fitted, Tokenizer):
        return request.fitted
    if request.fitted is not None:
        if request.fitted.tokenizer is None:
            raise ArgumentError(
                f"{quoted(request.name)} is text, but the model was made for {request.fitted.kind}"
            )
        return request.fitted.tokenizer
    name = request.options.tokenizer or "char"
    if name in ("char", "bpe"):
        return None
    if name == "gpt2":
        return BPETokenizer.from_folder(fetch("gpt2", request.allow_downloads, request.progress))
    if not (request.allow_paths and os.path.isdir(os.path.expanduser(name))):
        folder = ", or a folder with vocab.json and merges.txt" if request.allow_paths else ""
        raise OptionError(
            f"there is no tokenizer {quoted(name)}; choose char, bpe or gpt2{folder}", "tokenizer"
        )
    return BPETokenizer.from_folder(os.path.expanduser(name))


def fit_tokenizer(request: Request, pieces: Iterable[str | None], training_share: float) -> Tokenizer:
    """None among `pieces` ends a document. BPE learns from the first `training_share` of them.

    An alphabet takes them all: a character that it lacked could not be scored at all.
    """
    options = request.options
    if options.tokenizer == "bpe" or (options.vocab_size and not options.tokenizer):
        return BPETokenizer.train(_sample(pieces, training_share), options.vocab_size or 4096)
    seen, has_ends = np.zeros(CODE_POINTS, bool), False
    for piece in pieces:
        if piece is None:
            has_ends = True
        else:
            seen[code_points(piece)] = True
    if not seen.any():
        raise ArgumentError(f"{quoted(request.name)} holds no text")
    return CharTokenizer("".join(map(chr, np.flatnonzero(seen))), has_ends)


def _sample(pieces: Iterable[str | None], share: float) -> str:
    """Evenly spaced snippets of a stream whose length is not known beforehand."""
    kept: list[tuple[int, str]] = []
    position = count = size = 0
    stride = 1
    for piece in filter(None, pieces):
        for start in range(0, len(piece), _SNIPPET):
            if count % stride == 0:
                kept.append((position + start, piece[start : start + _SNIPPET]))
                size += len(kept[-1][1])
            count += 1
            if size > _SAMPLE:
                kept, stride = kept[::2], stride * 2
                size = sum(len(snippet) for _, snippet in kept)
        position += len(piece)
    end = int(position * share)
    return "".join(snippet[: end - start] for start, snippet in kept if start < end)
