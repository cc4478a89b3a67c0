"""Data sets for language models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import ArgumentError
from ..builtin import sequences
from ..dataset import Dataset, hash_of
from ..draws import Draws, split_indices
from ..options import OptionError, quoted
from ..request import Request
from ..sources import File, hash_files
from ..splits import Examples, TokenStream
from ..tokenizers import CharTokenizer, Tokenizer
from .conversations import (
    Conversation,
    encode_exchanges,
    equally_wide,
    holds_conversations,
    read_conversations,
)
from .corpus import Corpus
from .fitting import fit_tokenizer, given_tokenizer
from .preprocessing import TextPreprocessor, scored_stream
from .records import Layout

_VAL_SHARE = 0.1
_PREVIEW = 300


def text_dataset(
    request: Request, files: list[File], val_files: list[File], layout: Layout | None
) -> Dataset:
    """With no layout, the files are read as a run of format 1 read them."""
    request.expect_task("language")
    if layout.chat if layout else holds_conversations(files[0], request.options):
        return _conversations(request, files, val_files, layout)
    column = layout.text if layout else None
    corpus = Corpus(files, request, layout)
    held = Corpus(val_files, request, layout) if val_files else None
    share = 1.0 if held else 1 - (request.options.val_share or _VAL_SHARE)
    tokenizer = given_tokenizer(request) or corpus.fit(share, held)
    tokens, context = corpus.tokens(tokenizer), _context(request, 64)
    cut = int(len(tokens) * share)
    if cut <= context:
        problem = (
            f"{quoted(request.name)} has {cut:,} tokens to train on, too few for a context of {context}. "
            "Give more text, or a smaller context."
        )
        raise OptionError(problem, "context") if cut > 1 else ArgumentError(problem)
    held_tokens = held.tokens(tokenizer) if held else tokens[cut:]
    validation = scored_stream(held_tokens, context, val_files[0].name if held else request.name)
    facts = dict(corpus.facts)
    warnings = facts.pop("warnings") + (held.facts["warnings"] if held else [])
    details = {
        "files": len(files),
        **({"text": column} if column else {}),
        **facts,
        **_describe(tokenizer, context),
        "train_tokens": cut,
        "val_tokens": len(held_tokens),
        "split": "a separate file" if held else f"the last {1 - share:.0%} is held out",
        "preview": tokenizer.decode(tokens[:_PREVIEW]),
    }
    fitted, train = TextPreprocessor(tokenizer, context, "plain", layout), TokenStream(tokens[:cut], context)
    digest = hash_of(np.array([corpus.hash, held.hash], "S")) if held else corpus.hash
    return Dataset(request.name, "language", train, validation, fitted, digest, warnings, details)


def _context(request: Request, default: int) -> int:
    earlier = request.fitted.context if isinstance(request.fitted, TextPreprocessor) else None
    return request.options.context or earlier or default


def _describe(tokenizer: Tokenizer, context: int) -> dict[str, Any]:
    return {"tokenizer": tokenizer.kind, "vocab_size": tokenizer.vocab_size, "context": context}


def _split(request: Request, everything: list[Conversation]) -> list[list[Conversation]]:
    parts = split_indices(len(everything), request.options.val_share or _VAL_SHARE, request.seed)
    return [[everything[index] for index in part] for part in parts]


def _encoded(parts: list[list[Conversation]], tokenizer: Tokenizer, context: int) -> list[Examples]:
    return equally_wide(*(encode_exchanges(part, tokenizer, context) for part in parts))


def _conversations(
    request: Request, files: list[File], val_files: list[File], layout: Layout | None
) -> Dataset:
    conversations, warnings = read_conversations(files, request.options, layout)
    held, held_warnings = read_conversations(val_files, request.options, layout) if val_files else ([], [])
    parts = [conversations, held] if held else _split(request, conversations)

    def pieces() -> Iterator[str | None]:
        for given, reply in (exchange for part in parts for each in part for exchange in each):
            yield from (given, reply, None)

    sizes = [sum(len(given) + len(reply) for each in part for given, reply in each) for part in parts]
    tokenizer = given_tokenizer(request) or fit_tokenizer(request, pieces(), sizes[0] / sum(sizes))
    context = _context(request, 256)
    train, validation = _encoded(parts, tokenizer, context)
    details = {
        "files": len(files),
        **({"text": layout.text, "target": layout.reply} if layout and layout.reply else {}),
        "conversations": len(conversations),
        "replies": sum(map(len, conversations)),
        **_describe(tokenizer, context),
        "split": "a separate file" if held else "whole conversations, at random",
        "preview": "\n".join(given + reply for given, reply in conversations[0])[:_PREVIEW],
    }
    fitted, digest = TextPreprocessor(tokenizer, context, "chat", layout), hash_files(files + val_files)
    return Dataset(
        request.name, "language", train, validation, fitted, digest, warnings + held_warnings, details
    )


def sequence_dataset(request: Request) -> Dataset:
    request.expect_task("sequence")
    options = request.options
    length = options.length or sequences.USUAL_LENGTHS.get(request.name, 8)
    problems = sequences.problems(request.name, Draws(request.seed), options.size or 10_000, length)
    tokenizer = (
        CharTokenizer(sequences.alphabet(request.name), end=True)
        if request.fitted is None
        else given_tokenizer(request)
    )
    assert tokenizer is not None
    parts = _split(request, [[problem] for problem in problems])
    train, validation = _encoded(parts, tokenizer, 2 * max(len(a) + len(b) for a, b in problems))
    context = train.inputs.shape[1]
    details = {
        "size": len(problems),
        "length": length,
        **_describe(tokenizer, context),
        "split": "at random; no problem is in both",
        "preview": "\n".join(question + answer for question, answer in problems[:8]),
    }
    fitted = TextPreprocessor(tokenizer, context, "task")
    digest = hash_of(np.array([question + answer for question, answer in problems], "S"))
    return Dataset(request.name, "sequence", train, validation, fitted, digest, [], details)
