"""The library's messages in the page's words: they name its controls, not options, arguments or commands."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable

from pytensor_wgpu.data import Options
from pytensor_wgpu.training import Settings
from pytensor_wgpu.training.async_utils import IN_BROWSER

from . import words

# It goes before a message's full stop. On a server, the budget is not a visitor's to change.
MORE_MEMORY = ". To raise the budget, add ?memory=4 (in GiB) to the page's address" if IN_BROWSER else ""

_LABELS = {
    "val_share": "Held out", "vocab_size": "Vocabulary", "header": "Header line", "decimal": "Decimal mark",
    "val_file": "Validation file", "missing": "Marks for a gap", "text": "Text column", "types": "Type",
    "features": "Inputs", "repeats": "Seeds",
    "lr": "Learning rate", "steps": "Stop at step", "minutes": "Stop after minutes", "l1": "L1 penalty",
    "weight_decay": "L2 penalty", "clip": "Gradient clip", "warmup": "Warm-up steps", "beta2": "Beta 2",
    "final_lr_share": "Final share", "val_batches": "Validation batches", "lora_rank": "LoRA rank",
    "lora_alpha": "LoRA alpha", "lora_targets": "LoRA targets", "order": "Batch order",
    "tune_decay": "Tune L2 penalty", "embedding_lr_factor": "Embedding rate ×",
}  # fmt: skip
CHOICE_LABELS = {
    "date_order": {"dmy": "day first", "mdy": "month first", "ymd": "year first"},
    "decimal": {".": "point", ",": "comma"},
}

_NAMES = {field.name for kind in (Options, Settings) for field in dataclasses.fields(kind)} | set(_LABELS)
_NAME = "|".join(sorted(_NAMES))
_CODE_NAME = "|".join(sorted(name for name in _NAMES if "_" in name))
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""  # how the library writes a user's own text
_ORDER = "dmy|mdy|ymd"
_DROP_IT = "drop it on the page to predict it"


def label_of(name: str) -> str:
    """Of the control for a data option or a setting."""
    return _LABELS.get(name, name.replace("_", " ").capitalize())


def _controls(match: re.Match[str]) -> str:
    return " or ".join(f"“{label_of(name)}”" for name in match.groups() if name)


def _order(name: str) -> str:
    return CHOICE_LABELS["date_order"][name]


# Where several match at one place, the first counts.
_PHRASES: dict[str, str | Callable[[re.Match[str]], str]] = {
    rf"the option types to ({_QUOTED})": lambda match: f"its “Type” to {match[1][:-1].rpartition(':')[2]}",
    _QUOTED: lambda match: match[0],
    r"a type in the option types": "a “Type”",
    r"another type in the option types": "another “Type”",
    r"set some columns to 'ignore' in the option types": "set the “Type” of some columns to ignore",
    r"the option types says so": "its type is ignore",
    r"the option types cannot ignore it": "its “Type” cannot be ignore",
    r"the option decimal to '\.' for the first, or ','": "“Decimal mark” to point for the first, or comma",
    r"give the option target: which": "choose a “Target”: which",
    r"and name it in the option val_file \(--val\)": "bring both, and choose it as the “Validation file”",
    r"Leave out the option val_file \(--val\), and use predict on them": (
        "Choose no “Validation file”, and drop them on the trained model to predict them"
    ),
    r"leave the option out": "leave it at automatic",
    r"Lower those options": "Lower “Window” or “Horizon”",
    r"Lower size or length": "Lower “Size” or “Length”",
    rf"[Tt]he option ({_NAME})\b(?: or (header)\b)?": _controls,
    rf"\b({_CODE_NAME})\b(?![=.])": _controls,
    rf"`({_NAME})`": _controls,
    rf"to ({_ORDER}) or ({_ORDER})\b": lambda match: f"to {_order(match[1])} or {_order(match[2])}",
    rf"in ({_ORDER}) order": lambda match: f"with the {_order(match[1])}",
    r"clip the gradients \(clip=1\)": "set “Gradient clip” to 1",
    r"use the precision float32": "set “Precision” to float32",
    r"as with causal=true or is_causal=true": "by ticking “Causal” or “Is causal” in their forms",
    r", without --init": "",
    r"`evaluate RUN FOLDER` scores it, and `predict RUN FOLDER` predicts it": _DROP_IT,
    r"(?<=After training, )`predict RUN FOLDER` predicts it": _DROP_IT,
    r"are kept for `evaluate`": "are left out",
    rf"then give `predict` ({_QUOTED})": lambda match: f"then drop {match[1]} on the page",
    r"give its own path": "bring it without the images",
    r"[,.] [Oo]r raise the budget with PYTENSOR_WGPU_MEMORY_GIB(?: or pw\.set_device\([^)]*\))?": MORE_MEMORY,
    r"(?<![\w.-])-?\d+(?:\.\d+)?e[-+]\d\d+\b": lambda match: words.figure(float(match[0]), 6),
}
_RULES = [(re.compile(pattern), replacement) for pattern, replacement in _PHRASES.items()]
_ANY = re.compile("|".join(f"(?:{pattern})" for pattern in _PHRASES))


def in_page_words(message: object) -> str:
    """As a sentence. What is in quotes, such as the name of a column or a file, stays as it is."""

    def reworded(found: re.Match[str]) -> str:
        for pattern, replacement in _RULES:
            if match := pattern.match(found.string, found.start()):
                return replacement if isinstance(replacement, str) else replacement(match)
        return found[0]

    return words.sentence(_ANY.sub(reworded, str(message)))
