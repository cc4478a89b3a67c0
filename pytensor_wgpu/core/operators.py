"""Python's operators on tensors."""

# Here `self` is annotated with a subclass, which mypy would refuse.
# mypy: disable-error-code="misc"

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DTypeError
from .dispatch import is_tensor
from .ops import arithmetic, creation, matmul, subscripts, unary
from .ops.mutation import in_place
from .pairs import call_complex, has_complex

if TYPE_CHECKING:
    from .tensor import Tensor


def _operator(
    function: Callable[[Any, Any], Tensor], reflected: bool = False
) -> Callable[[Any, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if isinstance(other, np.ndarray):
            other = creation.tensor(other, device=self.device)
        try:
            return function(other, self) if reflected else function(self, other)
        except DTypeError:
            if has_complex((self, other)) and not isinstance(other, list | tuple):
                return call_complex(function, (other, self) if reflected else (self, other), {})
            if _may_answer(other, function):
                return NotImplemented
            raise

    return method


def _may_answer(other: object, function: object) -> bool:
    """Whether Python should ask the other operand, as for `[0] * count` or a class with `__rmul__`."""
    if isinstance(other, list | tuple | str):
        return function is arithmetic.mul
    return not (other is None or is_tensor(other) or isinstance(other, int | float | complex | np.generic))


def _equality(function: Callable[[Any, Any], Tensor]) -> Any:
    compare = _operator(function)
    comparable = (int, float, complex, np.generic, np.ndarray)
    return lambda self, other: (
        compare(self, other) if is_tensor(other) or isinstance(other, comparable) else NotImplemented
    )


class Operators:
    """A base class of `Tensor`."""

    __hash__ = object.__hash__

    def __pos__(self: Tensor) -> Tensor:
        return self

    __add__ = _operator(arithmetic.add)
    __radd__ = _operator(arithmetic.add, reflected=True)
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _operator(arithmetic.sub, reflected=True)
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _operator(arithmetic.mul, reflected=True)
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _operator(arithmetic.div, reflected=True)
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _operator(arithmetic.floor_divide, reflected=True)
    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _operator(arithmetic.remainder, reflected=True)
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _operator(arithmetic.pow, reflected=True)
    __and__ = _operator(arithmetic.bitwise_and)
    __rand__ = _operator(arithmetic.bitwise_and, reflected=True)
    __or__ = _operator(arithmetic.bitwise_or)
    __ror__ = _operator(arithmetic.bitwise_or, reflected=True)
    __xor__ = _operator(arithmetic.bitwise_xor)
    __rxor__ = _operator(arithmetic.bitwise_xor, reflected=True)
    __matmul__ = _operator(matmul.matmul)
    __rmatmul__ = _operator(matmul.matmul, reflected=True)
    __lt__ = _operator(arithmetic.lt)
    __le__ = _operator(arithmetic.le)
    __gt__ = _operator(arithmetic.gt)
    __ge__ = _operator(arithmetic.ge)
    __eq__ = _equality(arithmetic.eq)
    __ne__ = _equality(arithmetic.ne)
    __neg__ = unary.neg
    __abs__ = unary.abs
    __invert__ = arithmetic.bitwise_not
    __getitem__ = subscripts.getitem
    __setitem__ = subscripts.setitem

    __iadd__ = _operator(in_place(arithmetic.add, saves_input=False))
    __isub__ = _operator(in_place(arithmetic.sub, saves_input=False))
    __imul__ = _operator(in_place(arithmetic.mul))
    __itruediv__ = _operator(in_place(arithmetic.div))
    __ifloordiv__ = _operator(in_place(arithmetic.floor_divide))
    __imod__ = _operator(in_place(arithmetic.remainder))
    __ipow__ = _operator(in_place(arithmetic.pow))
    __iand__ = _operator(in_place(arithmetic.bitwise_and))
    __ior__ = _operator(in_place(arithmetic.bitwise_or))
    __ixor__ = _operator(in_place(arithmetic.bitwise_xor))
