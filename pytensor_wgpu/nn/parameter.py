"""`Parameter`: a tensor that a module learns."""

from __future__ import annotations

from ..core import Tensor
from ..core.dispatch import expect_tensors
from ..core.ops.creation import zeros
from ..core.storage import lock_source_array
from ..ir.dtypes import DType

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A trainable tensor on the memory of `data`. As a module's attribute, it is in its `parameters()`."""

    _is_parameter = True

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        data = zeros(0) if data is None else data
        expect_tensors("Parameter", data)
        self._storage, self._layout = data._storage, data._layout
        self.requires_grad = requires_grad
        lock_source_array(data._storage)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def new_parameter(*shape: int, device: str | None = None, dtype: DType | None = None) -> Parameter:
    """A parameter of zeros, for its layer to initialise."""
    return Parameter(zeros(shape, device=device, dtype=dtype))
