"""A table's text columns as the ids of a pretrained encoder. `models.BERT` describes the layout of a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from ...backends.scheduler import yielding
from ...errors import ArgumentError
from ...models.pretrained import Description
from ...models.pretrained.bert import MAX_TEXTS
from .. import limits
from ..encoders import AUTO, NONE, encoder_files, named_encoder
from ..options import OptionError, quoted
from ..request import Request
from ..tokenizers import WordPieceTokenizer
from .columns import Column
from .marks import usual_gaps

_LENGTH_STEP = 8  # each new length is another graph to record
_MOSTLY_UNKNOWN = 0.2  # of a column's tokens
_SAMPLE = 200


def text_encoder(
    request: Request, columns: Sequence[Column]
) -> tuple[Description, WordPieceTokenizer] | None:
    """The encoder that the options name for these input columns, and its tokenizer."""
    if request.options.encoder in (None, AUTO, NONE):
        return None
    texts = [column.name for column in columns if column.type == "text"]
    if not texts:
        raise OptionError(_no_text(request, columns), "encoder", "types")
    advice = "Set some to 'ignore' in the option types."
    limits.check(quoted(request.name), len(texts), MAX_TEXTS, "text columns for an encoder", advice, "types")
    return named_encoder(request, "text"), WordPieceTokenizer.from_pretrained(encoder_files(request))


def _no_text(request: Request, columns: Sequence[Column]) -> str:
    problem = (
        f"the encoder {request.options.encoder} needs a column of text, and {quoted(request.name)} has none"
    )
    wordy = [each.name for each in columns if any(" " in label for label in each.labels)]
    if not wordy:
        return f"{problem}. Leave the encoder out."
    return (
        f"{problem}. {quoted(wordy[0])} is read as categories; if it is text, set the option types to "
        f"{quoted(wordy[0], ':text')}."
    )


def for_row(encoder: Description, texts: int, other_inputs: int) -> Description:
    """The encoder of rows with so many texts and other inputs."""
    arguments = {"texts": texts} if texts > 1 else {}
    arguments |= {"other_inputs": other_inputs} if other_inputs else {}
    return replace(encoder, arguments=encoder.arguments | arguments)


def check_fit(
    encoder: Description | None, tokenizer: WordPieceTokenizer | None, texts: int, others: int
) -> None:
    """A stored encoder must be the one for its tokenizer and its columns."""
    if encoder and tokenizer and encoder.family.takes == "text":
        given = {"texts": 1, "other_inputs": 0, "pad_id": 0} | encoder.arguments
        if (given["texts"], given["other_inputs"], given["pad_id"]) == (texts, others, tokenizer.pad):
            return
    raise ArgumentError("the encoder does not fit the tokenizer and the columns")


def suits_default_encoder(columns: Sequence[Column]) -> bool:
    """Whether a column holds several words in Latin letters. The default encoder knows only English."""
    for column in (each for each in columns if each.type == "text"):
        cells = [cell[:1000] for cell in islice(filter(None, column.cells), _SAMPLE)]
        text = "".join(cells)
        if text.count(" ") >= len(cells) and sum(x.isascii() and x.isalpha() for x in text) > len(text) / 2:
            return True
    return False


def with_ids(
    others: np.ndarray, texts: Sequence[Column], tokenizer: WordPieceTokenizer, warnings: list[str]
) -> np.ndarray:
    """Rows of the `others` and then the ids: int32 if there are no others, and else float32."""
    encoded = [_encoded(column, tokenizer, warnings) for column in texts]
    longest = max((len(ids) for rows in encoded for ids in rows), default=2)
    length = min(-(-longest // _LENGTH_STEP) * _LENGTH_STEP, tokenizer.max_length)
    out = widened(
        others if others.shape[1] else others.astype(np.int32),
        others.shape[1] + length * len(texts),
        tokenizer.pad,
    )
    for place, rows in enumerate(encoded):
        for padded, ids in zip(out[:, others.shape[1] + place :: len(texts)], rows, strict=True):
            padded[: len(ids)] = ids
    return out


def widened(inputs: np.ndarray, width: int, pad: int) -> np.ndarray:
    """With padding up to `width` columns."""
    if inputs.shape[1] >= width:
        return inputs
    advice = "Use fewer rows, or set some columns to 'ignore' in the option types."
    limits.check("the encoded table", len(inputs) * width, limits.VALUES, "values", advice, "types")
    return np.pad(inputs, ((0, 0), (0, width - inputs.shape[1])), constant_values=pad)


def text_of(cell: str) -> str:
    """A mark such as NA is no text. A word such as "none" may be an answer."""
    return "" if len(cell) < 10 and cell.lower() in usual_gaps(is_target=True) else cell


def _encoded(column: Column, tokenizer: WordPieceTokenizer, warnings: list[str]) -> list[np.ndarray]:
    rows, cut, limit, name = [], 0, tokenizer.max_length, quoted(column.name)
    for cell in yielding(column.cells):
        ids, is_cut = tokenizer.encode_start(text_of(cell), limit)
        rows.append(ids)
        cut += is_cut
    if cut:
        warnings.append(
            f"{cut:,} text{'s' * (cut > 1)} in {name} {'are' if cut > 1 else 'is'} longer than the encoder's "
            f"{limit} tokens (words or parts of words), so only the start is read."
        )
    sample = np.concatenate([ids[1:-1] for ids in rows[:: len(rows) // _SAMPLE or 1]] or [np.zeros(0)])
    if sample.size and (share := (sample == tokenizer.unk).mean()) > _MOSTLY_UNKNOWN:
        warnings.append(
            f"The encoder does not know {share:.0%} of the words in {name}. It may be for another language."
        )
    return rows
