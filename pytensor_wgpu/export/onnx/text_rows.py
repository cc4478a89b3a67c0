"""The inputs of a run on a text encoder. The file takes the ids apart, so that their length is free."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...core import Tensor
from ...core.ops.joining import cat
from ...data.tables.preprocessing import TablePreprocessor
from ...ir.dtypes import int32
from ..graphs.capture import Capture, FixedSize, read_now, run_sync
from ..graphs.program import ExportedModel
from .network import supports


def capture_text_rows(
    fitted: TablePreprocessor, outputs: Callable[[Tensor], Any], example: Tensor
) -> tuple[Capture, ExportedModel, str]:
    """A graph of the ids and then any other inputs, and a note on how to make the ids."""
    assert fitted.tokenizer is not None
    texts, tokenizer = len(fitted.text_columns), fitted.tokenizer
    length = (example.shape[1] - fitted.width) // texts
    ids = example.new_zeros(len(example), *[texts] * (texts > 1), length, dtype=int32)
    parts = (ids, example.new_zeros(len(example), fitted.width)) if fitted.width else (ids,)

    def of_parts(ids: Tensor, *others: Tensor) -> Any:
        in_turns = ids.transpose(1, 2).flatten(1) if texts > 1 else ids
        return outputs(cat([*others, in_turns.float()], 1) if others else in_turns)

    capture = Capture(of_parts, parts, for_training=False, read=read_now, supports=supports)
    batch, graph, count = [(n, 0) for n in range(len(parts))], None, f"up to {tokenizer.max_length}"
    with suppress(FixedSize):  # as of a model that does not use the encoder
        graph = run_sync(capture.graph_with([batch, [(0, ids.ndim - 1)]]))
    if graph is None:
        graph, count = run_sync(capture.graph_with([batch])), f"exactly {length}"
    note = f"It takes {count} token ids for a text, from [CLS] to [SEP], and then {tokenizer.pad} as padding."
    return capture, graph, note
