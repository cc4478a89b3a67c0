"""`Parameter`: a tensor that a module learns."""

from __future__ import annotations

from typing import Self

from ..core import Tensor
from ..core.dispatch import expect_tensors, wrap
from ..core.objects import as_instance
from ..core.ops.creation import zeros
from ..core.storage import lock_source_array
from ..ir.dtypes import DType

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A trainable tensor on the memory of `data`. As a module's attribute, it is in its `parameters()`."""

    _is_parameter = True

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        data = zeros(0) if data is None else data
        expect_tensors("Parameter", data)
        self = as_instance(cls, wrap(data._storage, data._layout))
        self.requires_grad = requires_grad
        lock_source_array(data._storage)
        return self

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def new_parameter(*shape: int, device: str | None = None, dtype: DType | None = None) -> Parameter:
    """A parameter of zeros, for its layer to initialise."""
    return Parameter(zeros(shape, device=device, dtype=dtype))
