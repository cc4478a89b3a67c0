"""The tasks that each primitive op becomes. Each `Kernel` here drives templates in `wgsl/`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir.dtypes import int64
from ....ir.graph import Attrs, Input, Node, Operand
from ..target import Target
from ..tasks import Task
from . import (
    attention,
    batch_norm,
    convolution,
    custom,
    decoding,
    elementwise,
    indexing,
    matmul,
    pooling,
    quantized,
    reduce,
    rows,
)

Builder = Callable[[Node, Target], list[Task]]


def _attention(node: Node, target: Target) -> list[Task]:
    return (attention.forward if attention.fits(node.inputs, target) else decoding.few_queries)(node, target)


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(elementwise.FUNCTIONS, elementwise.apply),
    **dict.fromkeys(reduce.COMBINERS, reduce.reduction),
    **dict.fromkeys(rows.OPS, rows.along_rows),
    **dict.fromkeys(pooling.OPS, pooling.pooling),
    **batch_norm.BUILDERS,
    **convolution.BUILDERS,
    "attention": _attention,
    "cached_attention": decoding.cached_attention,
    "write_rows": decoding.write_rows,
    "attention_backward": attention.backward,
    "custom": custom.custom,
    "barrier": elementwise.barrier,
    "batch_norm_eval": elementwise.batch_norm_eval,
    "bitcast": elementwise.bitcast,
    "iota": elementwise.iota,
    "random": elementwise.random,
    "relu_backward": elementwise.relu_backward,
    "require": elementwise.require,
    "assign": elementwise.assign,
    "copy_at": elementwise.copy_at,
    "assign_at": elementwise.assign_at,
    "cat": elementwise.cat,
    "matmul": matmul.matmul,
    "quantized_matmul": matmul.quantized_matmul,
    "dequantize": quantized.dequantize,
    "argsort": indexing.argsort,
    "gather": indexing.gather,
    "scatter": indexing.scatter,
    "overlap_add": indexing.overlap_add,
}
_TOTALS = ("sum", "prod", "cumsum", "matmul")  # of integers, their kernels wrap at 32 bits


def has_kernel(op: str, inputs: Sequence[Input], attrs: Attrs, target: Target) -> bool:
    operands = [each for each in inputs if isinstance(each, Operand)]
    is_total = op in _TOTALS or (op == "scatter" and attrs["accumulate"])
    if is_total and (operands[0].dtype is int64 or operands[0].dtype.is_small_integer):
        return False
    if op in ("quantized_matmul", "dequantize"):
        return quantized.has_whole_rows(operands[-1], attrs["packing"], target)
    if op in rows.OPS:
        return operands[0].layout.shape[-1] <= rows.longest_row(op, target)
    if op in pooling.OPS:
        return pooling.fits(op, operands, attrs, target)
    if op in batch_norm.BUILDERS:
        return batch_norm.fits(op, operands, target)
    if op in convolution.BUILDERS:
        return convolution.fits(op, operands[0], operands[1], attrs, target)
    if op in ("attention", "attention_backward"):
        return attention.fits(inputs, target) or (
            op == "attention" and decoding.fits_few_queries(inputs, target)
        )
    if op == "cached_attention":
        return decoding.fits_cached(inputs, target)
    if op == "write_rows":
        return decoding.fits_rows(operands[0], target)
    return op in BUILDERS
