"""Old spellings of linear algebra, and the complex dtype that programs only test for."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...core import Tensor
from ...core.ops.complex import conj
from ...ir.dtypes import DType, complex64

__all__ = ["complex32", "chalf", "conj_physical", "triangular_solve", "lu", "lu_solve"]

# No tensor has this dtype, and asking for it is an error.
complex32 = chalf = DType("complex64", complex64.rank)
complex32.name = "complex32"

conj_physical = conj


class _Solved(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


def _linalg() -> Any:
    from ... import linalg  # on first use

    return linalg


def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> _Solved:
    options = {"upper": upper != transpose, "unitriangular": unitriangular}
    return _Solved(_linalg().solve_triangular(A.mT if transpose else A, input, **options), A.clone())


def lu(A: Tensor, *, get_infos: bool = False) -> tuple[Tensor, ...]:
    return tuple(_linalg().lu_factor_ex(A))[: 3 if get_infos else 2]


def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return _linalg().lu_solve(LU_data, LU_pivots, input)
