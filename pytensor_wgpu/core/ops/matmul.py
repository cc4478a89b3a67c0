"""Matrix products, and `einsum` as a chain of them. Operands are read in place, whatever their strides."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import DType, bool_, float32
from ..dispatch import emit, expect_tensors
from ..modes import activation_dtype, is_grad_enabled
from ..tape import track
from .checks import broadcast_shapes
from .pointwise import mixed_floats, promote
from .views import diagonal, reshaped, transposed

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["matmul", "mm", "bmm", "dot", "outer", "einsum"]

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`input @ other`, for `(..., M, K)` and `(..., K, N)`. Batches broadcast; vectors are allowed."""
    return product(input, other)


def product(input: Tensor, other: Tensor, dtype: DType | None = None) -> Tensor:
    """`matmul`, with a choice of the result's dtype."""
    expect_tensors("matmul", input, other)
    left, right = input._layout.shape, other._layout.shape
    if not left or not right:
        raise ShapeError(
            f"matmul: shapes {left} and {right} must each have at least one dimension; use * to scale"
        )
    a, b, widest = input, other, input.dtype
    if widest is not float32 or other.dtype is not float32:
        if bool_ in (a.dtype, b.dtype) or a.dtype.is_floating_point != b.dtype.is_floating_point:
            raise DTypeError(
                f"matmul: {a.dtype} and {b.dtype} (shapes {left} and {right}) cannot be multiplied; "
                "use .float()"
            )
        (a, b), widest = mixed_floats("matmul", a, b) if a.is_floating_point() else promote("matmul", [a, b])
    dtype = dtype or activation_dtype(widest)
    a, b = a if len(left) > 1 else a.unsqueeze(0), b if len(right) > 1 else b.unsqueeze(1)
    (*a_batch, rows, terms), (*b_batch, b_terms, columns) = a._layout.shape, b._layout.shape
    if terms != b_terms:
        raise ShapeError(
            f"matmul: shapes {left} and {right} cannot be multiplied: {terms} columns against {b_terms} rows"
        )
    if a_batch and not b_batch:  # one tall product, so that the gradient of b needs no sum over the batch
        tall = reshaped(a, (math.prod(a_batch) * rows, terms))
        out = reshaped(_product(tall, b, dtype), (*a_batch, rows, columns))
    elif a_batch == b_batch:
        out = _product(a, b, dtype)
    else:
        batch = broadcast_shapes("matmul", [tuple(a_batch), tuple(b_batch)], shown=[left, right])
        out = _product(a.expand(*batch, -1, -1), b.expand(*batch, -1, -1), dtype)
    if len(left) == 1:
        out = out.squeeze(-2)
    return out.squeeze(-1) if len(right) == 1 else out


def _product(a: Tensor, b: Tensor, dtype: DType, by_columns: bool = False) -> Tensor:
    """Matrices with equal batch dimensions. `by_columns` gives the same product, stored column by column."""
    if by_columns:
        return transposed(_product(transposed(b), transposed(a), dtype))
    (left, a_strides, _), (right, b_strides, _) = a._layout, b._layout
    shape = (*left[:-1], right[-1])
    out = emit("matmul", [a, b], shape, dtype) if left[-1] else a.new_zeros(shape, dtype=dtype)
    if not is_grad_enabled():
        return out
    # A gradient is stored as its operand is, so that the one for `x @ weight.T` needs no copy.
    a_form = a.dtype, a_strides[-2] == 1 and a_strides[-1] != 1
    b_form = b.dtype, b_strides[-2] == 1 and b_strides[-1] != 1
    return track(
        "matmul",
        out,
        (a, lambda g, b: _product(g, transposed(b), *a_form), b),
        (b, lambda g, a: _product(transposed(a), g, *b_form), a),
    )


def _expect_rank(op: str, rank: int, input: Tensor, other: Tensor) -> None:
    expect_tensors(op, input, other)
    if not input.ndim == other.ndim == rank:
        raise ShapeError(f"{op}: shapes {input.shape} and {other.shape} must each have {rank} dimension(s)")


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of the matrices `input` `(M, K)` and `mat2` `(K, N)`."""
    _expect_rank("mm", 2, input, mat2)
    return matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of the batches `input` `(B, M, K)` and `mat2` `(B, K, N)`, with no broadcasting."""
    _expect_rank("bmm", 3, input, mat2)
    if len(input) != len(mat2):
        raise ShapeError(
            f"bmm: shapes {input.shape} and {mat2.shape} differ in batch size; matmul broadcasts"
        )
    return matmul(input, mat2)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of the vectors `input` and `tensor`."""
    _expect_rank("dot", 1, input, tensor)
    return matmul(input, tensor)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix `out[i, j] = input[i] * vec2[j]`."""
    _expect_rank("outer", 1, input, vec2)
    return input.unsqueeze(1) * vec2


class _Labelled(NamedTuple):
    tensor: Tensor
    labels: list[str]  # letters; the dimensions under `...` are numbered from the right

    def summed_to(self, kept: Collection[str]) -> _Labelled:
        dims = [d for d, label in enumerate(self.labels) if label not in kept]
        return _Labelled(
            self.tensor.sum(dims) if dims else self.tensor, [x for x in self.labels if x in kept]
        )

    def arranged(self, labels: Sequence[str]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])


def _from_sublists(given: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    def term(numbers: Any) -> str:
        if not isinstance(numbers, list | tuple) or any(n is not ... and n not in range(52) for n in numbers):
            raise ArgumentError(f"einsum: expected a list of numbers from 0 to 51, or ..., got {numbers!r}")
        return "".join("..." if n is ... else (ascii_uppercase + ascii_lowercase)[n] for n in numbers)

    output = f"->{term(given[-1])}" if len(given) % 2 else ""
    return ",".join(map(term, given[1::2])) + output, tuple(given[: len(given) // 2 * 2 : 2])


def einsum(equation: str | Tensor, *operands: Any) -> Tensor:
    """Sums products of `operands` by an `equation` such as "bij,bjk->bik". It works from left to right.

    Or each tensor is followed by numbers for its dimensions, as in `einsum(a, [0, 1], b, [1, 2], [0, 2])`.
    """
    if not isinstance(equation, str):
        equation, operands = _from_sublists([equation, *operands])
    tensors = list(operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands)
    expect_tensors("einsum", *tensors)
    inputs, arrow, output = str(equation).replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(tensors):
        raise ArgumentError(
            f"einsum: {equation!r} has {len(terms)} terms, but {len(tensors)} tensors were given"
        )
    context = f"einsum: {equation!r} with shapes {', '.join(str(each.shape) for each in tensors)}"
    labelled = [
        _Labelled(x, _labels(term, x.ndim, context))
        for term, x in zip(terms, promote("einsum", tensors)[0], strict=True)
    ]
    sizes = _sizes(labelled, context)
    result = _result_labels(output if arrow else None, labelled, context)

    first, *rest = (_distinct(each, sizes, context) for each in labelled)
    for position, following in enumerate(rest, 1):
        first = _contract(
            first, following, {*result, *(x for later in rest[position:] for x in later.labels)}, sizes
        )
    return first.summed_to(result).arranged(result)


def _labels(term: str, rank: int, context: str) -> list[str]:
    match = _TERM.fullmatch(term)
    if not match:
        raise ArgumentError(f"{context}: {term!r} must be letters, with at most one '...'")
    before, dots, after = match.groups()
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots):
        raise ShapeError(f"{context}: {term!r} does not fit {rank} dimensions")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _sizes(operands: Sequence[_Labelled], context: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor, labels in operands:
        for label, n in zip(labels, tensor.shape, strict=True):
            if sizes.setdefault(label, n) == 1:
                sizes[label] = n
            elif n not in (1, sizes[label]):
                raise ShapeError(
                    f"{context}: {label if label.isalpha() else '...'!r} is both {sizes[label]} and {n}"
                )
    return sizes


def _result_labels(output: str | None, operands: Sequence[_Labelled], context: str) -> list[str]:
    counts = Counter(label for each in operands for label in each.labels)
    if output is None:
        output = "..." + "".join(sorted(label for label, n in counts.items() if n == 1 and label.isalpha()))
    hidden = sum(label.isdigit() for label in counts) if "..." in output else 0
    labels = _labels(output, len(output.replace("...", "")) + hidden, context)
    if len(set(labels)) < len(labels) or not counts.keys() >= set(labels):
        raise ArgumentError(f"{context}: each letter of the result must appear once there, and in some input")
    return labels


def _distinct(operand: _Labelled, sizes: dict[str, int], context: str) -> _Labelled:
    """With diagonals taken for repeated labels, and broadcast to the full sizes."""
    tensor, labels = operand
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            a, b = [d for d, other in enumerate(labels) if other == label][:2]
            if tensor.shape[a] != tensor.shape[b]:
                raise ShapeError(f"{context}: the repeated {label!r} has two sizes")
            tensor, labels = (
                diagonal(tensor, 0, a, b),
                [*(x for d, x in enumerate(labels) if d not in (a, b)), label],
            )
    return _Labelled(tensor.expand([sizes[label] for label in labels]), labels)


def _contract(a: _Labelled, b: _Labelled, needed: set[str], sizes: dict[str, int]) -> _Labelled:
    a, b = a.summed_to(needed | set(b.labels)), b.summed_to(needed | set(a.labels))
    batch = [x for x in a.labels if x in b.labels and x in needed]
    inner = [x for x in a.labels if x in b.labels and x not in needed]
    rows, columns = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]

    def matrices(operand: _Labelled, *groups: list[str]) -> Tensor:
        shape = [*(sizes[x] for x in batch), *(math.prod(sizes[x] for x in group) for group in groups)]
        return operand.arranged([*batch, *groups[0], *groups[1]]).reshape(shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    labels = batch + rows + columns
    return _Labelled((left @ right if inner else left * right).reshape([sizes[x] for x in labels]), labels)


class Methods:
    mm = mm
    bmm = bmm
    dot = dot
    outer = outer
    matmul = matmul
