"""What `Tensor` gains, or does otherwise, once this library stands in for PyTorch."""

# Here `self` is annotated with another class, which mypy would refuse.
# mypy: disable-error-code="misc"

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ...core import Tensor
from ...core.dispatch import expect_tensors, wrap
from ...core.objects import as_instance
from ...core.ops.checks import as_shape, expect_broadcastable
from ...core.ops.creation import from_sizes_or_data, tensor
from ...core.ops.views import sum_to
from ...core.recording import stop_recording
from ...core.storage import after_write
from ...errors import ArgumentError, GradientError, ShapeError
from ...ir.layout import dense
from .. import numpy_sharing
from . import printing, shorthands
from .iteration import iterate

_strict_view = Tensor.view


class StorageView:
    """Enough of a storage to tell its size, and whether two tensors share it."""

    def __init__(self, of: Tensor, unit: int) -> None:
        stop_recording("it asks for a tensor's storage")
        self._whole, self._unit = wrap(of._storage, dense((of._storage.data.size,))), unit
        self.device = of.device

    def data_ptr(self) -> int:
        return self._whole.data_ptr()

    def nbytes(self) -> int:
        return self._whole.numel() * self._whole.element_size()

    def element_size(self) -> int:
        return self._unit

    def size(self) -> int:
        return self.nbytes() // self._unit

    __len__ = size


def _refuse_write(_: Tensor) -> NoReturn:
    raise ArgumentError("view: these strides needed a copy, which a write would not pass on; use reshape")


class _TensorExtras:
    is_sparse = is_sparse_csr = is_mkldnn = is_nested = is_quantized = False
    is_mps = is_xpu = is_xla = False

    def view(self: Tensor, *sizes: Any, **named: Any) -> Tensor:
        """PyTorch's results keep the order of their inputs' strides, and ours are contiguous.

        So a view that is possible there may need a copy here.
        """
        try:
            return _strict_view(self, *sizes, **named)
        except ShapeError as error:
            if "needs a copy" not in str(error):
                raise
        copy = _strict_view(self.clone(), *sizes, **named)
        after_write[copy._storage] = _refuse_write
        return copy

    def view_as(self: Tensor, other: Tensor) -> Tensor:
        expect_tensors("view_as", other)
        return self.view(other.shape)

    def new(self: Tensor, *data: Any, device: str | None = None) -> Tensor:
        return from_sizes_or_data(data, self.dtype, device or self.device)

    def resize(self: Tensor, *sizes: Any) -> Tensor:
        return self.reshape(*sizes)

    def resize_as(self: Tensor, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def apply_(self: Tensor, function: Callable[[Any], Any]) -> Tensor:
        if self.requires_grad:
            raise GradientError("apply_: this tensor requires a gradient; detach() it first")
        values = [function(each) for each in self.flatten().tolist()]
        return self.copy_(self.new_tensor(values).view(self.shape))

    def is_nonzero(self: Tensor) -> bool:
        return bool(self)

    def is_same_size(self: Tensor, other: Tensor) -> bool:
        return self.shape == other.shape

    def split_with_sizes(self: Tensor, split_sizes: Any, dim: int = 0) -> tuple[Tensor, ...]:
        return self.split(split_sizes, dim)

    def sum_to_size(self: Tensor, *size: Any) -> Tensor:
        shape = as_shape("sum_to_size", size)
        expect_broadcastable("sum_to_size", "the result", shape, self.shape)
        return sum_to(self, shape)

    def to_dense(self: Tensor) -> Tensor:
        return self

    def untyped_storage(self: Tensor) -> StorageView:
        return StorageView(self, 1)

    def storage(self: Tensor) -> StorageView:
        return StorageView(self, self.element_size())

    @staticmethod
    def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Tensor:
        expect_tensors("_make_subclass", data)
        return as_instance(cls, data.detach()).requires_grad_(require_grad)

    # There is one process and one queue, so nothing needs to be shared, pinned or kept for a stream.

    def share_memory_(self: Tensor) -> Tensor:
        return self

    def is_shared(self: Tensor) -> bool:
        return False

    def is_inference(self: Tensor) -> bool:
        """Never: `inference_mode` is `no_grad`."""
        return False

    def is_pinned(self: Tensor) -> bool:
        return False

    def record_stream(self: Tensor, stream: object) -> None:
        pass

    def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
        """So that `np.sqrt(x)` is a tensor."""
        return tensor(np.asarray(array), device=self.device)

    numpy, __array__ = numpy_sharing.numpy, numpy_sharing.as_array
    __div__, __rdiv__, __idiv__ = Tensor.__truediv__, Tensor.__rtruediv__, Tensor.__itruediv__


def additions() -> list[tuple[type, str, Any]]:
    """Each class, the name to set on it, and the value."""
    own = vars(type("Empty", (), {})).keys() | {"__firstlineno__", "__static_attributes__"}
    found = [(Tensor, name, each) for name, each in vars(_TensorExtras).items() if name not in own]
    found += [(Tensor, name, each) for name, each in shorthands.METHODS.items()]
    return [*found, (Tensor, "__iter__", iterate), *printing.ADDITIONS]


def extend_tensor() -> None:
    for owner, name, each in additions():
        setattr(owner, name, each)
