"""Inputs of the shape and type that a run's model takes."""

from __future__ import annotations

from ..core import Tensor
from ..core.ops.creation import zeros
from ..data.arrays import ArraysPreprocessor
from ..ir.dtypes import float32, int32
from ..training import Run
from ..training.assembly import context_of


def example_inputs(run: Run) -> Tensor:
    fitted = run.preprocessor
    if fitted.tokenizer is not None:
        return zeros(2, context_of(fitted), dtype=int32)
    takes_ids = isinstance(fitted, ArraysPreprocessor) and fitted.indices
    return zeros(2, *run.data["input_shape"], dtype=int32 if takes_ids else float32)
