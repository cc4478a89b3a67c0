"""Conversations in JSON Lines, as examples whose loss counts the replies alone."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...errors import ArgumentError
from .. import limits
from ..decoding import Text
from ..options import Options, listing, quoted
from ..sources import JSON_SUFFIXES, File
from ..splits import IGNORE, Examples
from ..tokenizers import Tokenizer
from .corpus import end_of_document
from .documents import tidy

Exchange = tuple[str, str]  # all that the model is given since its last reply, and its next one
Conversation = list[Exchange]

_LISTS = ("messages", "conversations", "conversation")
_PAIRS = (
    ("prompt", "completion"),
    ("prompt", "response"),
    ("instruction", "output"),
    ("instruction", "response"),
    ("question", "answer"),
    ("input", "output"),
)
_SPEAKERS = (
    dict.fromkeys(("user", "human"), "User")
    | dict.fromkeys(("assistant", "gpt", "bot", "model"), "Assistant")
    | dict.fromkeys(("system", "developer"), "System")
    | dict.fromkeys(("tool", "function"), "Tool")
)


def as_prompt(question: str) -> str:
    return f"User: {question.strip()}\nAssistant:"


def holds_conversations(files: list[File], options: Options) -> bool:
    if options.text or files[0].suffix not in JSON_SUFFIXES:
        return False
    _, first = next(Text(files[0], options.encoding).records(), (0, None))
    return _messages(first) is not None


def read_conversations(files: list[File], options: Options) -> tuple[list[Conversation], list[str]]:
    conversations, warnings = [], []
    for file in files:
        limits.check(quoted(file.name), file.size, limits.TABLE_BYTES, "bytes")
        text, silent = Text(file, options.encoding), []
        for line, record in text.records():
            if conversation := _exchanges(_messages(record), f"line {line} of {quoted(file.name)}"):
                conversations.append(conversation)
            else:
                silent.append(line)
        warnings += text.warnings
        if silent:
            warnings.append(f"Left out lines of {quoted(file.name)} that have no reply: {listing(silent)}.")
    if not conversations:
        raise ArgumentError(f"no conversation in {quoted(files[0].name)} has a reply from the assistant")
    return conversations, warnings


def _folded(record: dict[str, Any]) -> dict[str, Any]:
    return {name.strip().casefold(): value for name, value in record.items()}


def _messages(record: Any) -> list[Any] | None:
    if isinstance(record, list) and record and isinstance(record[0], dict):
        return record
    if not isinstance(record, dict):
        return None
    record = _folded(record)
    for name in _LISTS:
        if isinstance(record.get(name), list):
            return record[name]
    for ask, answer in _PAIRS:
        if ask in record and answer in record:
            extra = (record.get("input") or record.get("context")) if ask != "input" else None
            question = f"{record[ask]}\n{extra}" if extra else record[ask]
            system = [{"role": "system", "content": record["system"]}] if record.get("system") else []
            return [
                *system,
                {"role": "user", "content": question},
                {"role": "bot", "content": record[answer]},
            ]
    return None


def _exchanges(messages: list[Any] | None, where: str) -> Conversation:
    if messages is None:
        raise ArgumentError(
            f'{where} is not a conversation: it needs "messages", or "prompt" and "completion"'
        )
    exchanges, given = [], ""
    for message in messages:
        fields = _folded(message) if isinstance(message, dict) else {}
        role = fields.get("role", fields.get("from"))
        speaker = _SPEAKERS.get(unicodedata.normalize("NFKC", str(role)).strip(" .").casefold())
        if speaker is None or not {"content", "value", "tool_calls"} & set(fields):
            raise ArgumentError(
                f'{where} has the message {quoted(message)}; each needs a "content", and a "role" that is '
                "system, user, assistant or tool"
            )
        content = fields.get("content", fields.get("value"))
        if isinstance(content, list):
            content = "".join(
                str(part.get("text", "") if isinstance(part, dict) else part) for part in content
            )
        content = "" if content is None else tidy(str(content)).strip()
        if speaker != "Assistant":
            given += f"{speaker}: {content}\n"
        elif content:
            exchanges.append((f"{given}Assistant:", f" {content}"))
            given = ""
    return exchanges


def encode_exchanges(conversations: Iterable[Conversation], tokenizer: Tokenizer, context: int) -> Examples:
    """Rows as wide as the longest conversation, or as `context`. A longer one makes overlapping rows."""
    end, rows = end_of_document(tokenizer), []
    for conversation in conversations:
        ids, labels = [], []
        for given, reply in conversation:
            ids += [prompt := tokenizer.encode(given), answer := tokenizer.encode(reply), end]
            labels += [np.full(len(prompt), IGNORE, np.int32), answer, end]
        row_inputs, unscored = np.concatenate(ids)[:-1], np.concatenate(labels)[1:]
        for start in range(0, len(row_inputs), max(1, context // 2)):
            if (unscored[start : start + context] != IGNORE).any():
                rows.append((row_inputs[start : start + context], unscored[start : start + context].copy()))
                unscored[start : start + context] = IGNORE
    width = max(len(row) for row, _ in rows)
    limits.check("the encoded text", 2 * len(rows) * width, limits.VALUES, "values", "Use a shorter context.")
    inputs, targets = np.zeros((len(rows), width), np.int32), np.full((len(rows), width), IGNORE, np.int32)
    for place, (row_inputs, row_targets) in enumerate(rows):
        inputs[place, : len(row_inputs)], targets[place, : len(row_targets)] = row_inputs, row_targets
    return Examples(inputs, targets)


def equally_wide(*splits: Examples) -> list[Examples]:
    width = max(split.inputs.shape[1] for split in splits)
    paddings = [((0, 0), (0, width - split.inputs.shape[1])) for split in splits]
    return [
        Examples(np.pad(split.inputs, padding), np.pad(split.targets, padding, constant_values=IGNORE))
        for split, padding in zip(splits, paddings, strict=True)
    ]
