"""Cuts off the padding that all texts of a batch have, so that one long text does not slow the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data import Examples, Split
from ..data.dataset import LazyExamples
from ..models import BERT
from ..nn import Module
from .frozen import Wiring, encoders_of

SHORTEST = 16  # tokens. Longer batches double it, since each length is another graph to record


def padded_encoder(model: Module, inputs: Any) -> BERT | None:
    """The text encoder that alone reads these inputs. Padding then changes no output."""
    if isinstance(inputs, np.ndarray) and inputs.ndim == 2:
        for each in encoders_of(model).values():
            if isinstance(each, BERT) and Wiring.of(model, each).is_sole_reader:
                return each if inputs.shape[1] > each.other_inputs else None
    return None


def trimmed(encoder: BERT, rows: np.ndarray) -> np.ndarray:
    length = (int(encoder.used_widths(rows).max()) - encoder.other_inputs) // encoder.texts
    length = max(1 << (length - 1).bit_length(), SHORTEST)
    return rows[:, : encoder.other_inputs + encoder.texts * length]


def by_length(encoder: BERT, inputs: np.ndarray) -> np.ndarray:
    """The rows' numbers, from the shortest."""
    return np.argsort(encoder.used_widths(inputs), kind="stable")


def with_trimmed_batches(model: Module, split: Split, sort: bool = False) -> Split:
    """The same examples. With `sort`, texts of like length follow one another."""
    if not (type(split) is Examples and (encoder := padded_encoder(model, split.inputs))):
        return split

    def read(rows: np.ndarray, position: int) -> tuple[np.ndarray, np.ndarray]:
        return trimmed(encoder, split.inputs[rows]), split.targets[rows]

    order = by_length(encoder, split.inputs) if sort else np.arange(len(split))
    return LazyExamples(order, split.targets[order], read=read)
