"""A tensor's conversions: to another dtype or device, and to arrays, Python's numbers or text."""

# Here `self` is annotated with a subclass, which mypy would refuse.
# mypy: disable-error-code="misc"

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.select import default_backend
from ..errors import CannotWaitError, DTypeError, ShapeError
from ..ir.dtypes import (
    ALL_DTYPES,
    PYTHON_TYPES,
    DType,
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    uint8,
)
from .devices import backend_for, cuda_device
from .dispatch import expect_tensors, is_tensor, readable
from .modes import host_examples, keeps_float64
from .ops.checks import as_dtype
from .ops.creation import from_array, from_sizes_or_data
from .ops.formats import MemoryFormat, in_format
from .ops.pointwise import cast, widened
from .printing import values_as_text
from .recording import active_recording, stop_recording
from .storage import read_only_while_alive
from .tape import track

if TYPE_CHECKING:
    from .tensor import Tensor


_CLASS_NAMES = {
    "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
    "float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double",
    "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip
_BY_CLASS_NAME = {f"torch.{_CLASS_NAMES[each.name]}Tensor": each for each in ALL_DTYPES}


class Conversions:
    """A base class of `Tensor`."""

    # Reading it back

    def _read(self: Tensor) -> np.ndarray:
        if building := host_examples.get():
            return building.read(self)
        return self._storage.backend.read(readable(self))

    def numpy(self: Tensor, *, force: builtins.bool = False) -> np.ndarray:
        """A copy of the values, from any device and with or without `force`. This waits for the device.

        NumPy has no bfloat16, so that comes as float32.
        A write to it would not reach the tensor, so it is read-only until the tensor and its views are gone.
        """
        return read_only_while_alive(self._read(), self._storage)

    async def numpy_async(self: Tensor) -> np.ndarray:
        """A copy of the values, without blocking the event loop."""
        return await self._storage.backend.read_async(readable(self))

    def tolist(self: Tensor) -> Any:
        return self._read().tolist()

    def item(self: Tensor) -> Any:
        if self.numel() != 1:
            raise ShapeError(
                f"item: a tensor of shape {self.shape} is not one number; see sum(), any() and tolist()"
            )
        return self._read().item()

    def __array__(self: Tensor, dtype: Any = None, copy: builtins.bool | None = None) -> np.ndarray:
        return np.asarray(self._read() if copy else self.numpy(), dtype)

    def __dlpack__(self: Tensor, *, copy: builtins.bool | None = None, **options: Any) -> Any:
        if copy is False or self.dtype is bfloat16:
            raise BufferError("DLPack gets a copy of a tensor, in one of NumPy's dtypes")
        return self._read().__dlpack__(**options)

    def __dlpack_device__(self: Tensor) -> tuple[builtins.int, builtins.int]:
        return 1, 0  # the copy is on the CPU

    def __bool__(self: Tensor) -> builtins.bool:
        return builtins.bool(self.item())

    def __int__(self: Tensor) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self: Tensor) -> builtins.float:
        return builtins.float(self.item())

    def __index__(self: Tensor) -> builtins.int:
        if self.dtype.is_floating_point or self.numel() != 1:
            raise DTypeError(f"a tensor of {self.dtype} and shape {self.shape} is not one integer")
        return builtins.int(self.item())

    def __format__(self: Tensor, spec: str) -> str:
        if not spec:
            stop_recording("it prints a tensor")
        return (
            format(self.item(), spec)
            if not self.ndim and (spec or not active_recording())
            else format(repr(self), spec)
        )

    def __repr__(self: Tensor) -> str:
        return self._as_text()

    def _as_text(self: Tensor) -> str:
        stop_recording("it prints a tensor")
        if active_recording() or self._storage.is_symbolic:
            return f"tensor(shape={self.shape}, dtype={self.dtype!r}, being recorded)"
        if self.is_meta:
            return f"tensor(shape={self.shape}, dtype={self.dtype!r}, device='meta')"
        try:
            parts = [values_as_text(self._read())]
        except CannotWaitError:
            return f"tensor(shape={self.shape}, dtype={self.dtype!r}; await its numpy_async() for the values)"
        if not self.numel():
            parts.append(f"shape={self.shape}")
        if self.dtype in (bfloat16, float64) and self.dtype is not get_default_dtype():
            parts.append(f"dtype={self.dtype!r}")
        if self._storage.backend is not default_backend():
            parts.append(f"device={str(self.device)!r}")
        if self.requires_grad:
            parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
        return f"tensor({', '.join(parts)})"

    # Changing its dtype or device

    def to(
        self: Tensor,
        *targets: Any,
        device: str | None = None,
        dtype: DType | None = None,
        copy: builtins.bool = False,
        non_blocking: builtins.bool = False,
        memory_format: MemoryFormat | None = None,
        scale: Tensor | builtins.float | None = None,
    ) -> Tensor:
        """Takes a dtype, a device, both, or another tensor to match.

        `scale` multiplies the values on the way, in float32, to bring them into or out of float16's range.
        """
        for target in targets:
            if is_tensor(target):
                device, dtype = target.device, target.dtype
            elif isinstance(target, str):
                device = target
            elif type(target) is builtins.int:
                device = cuda_device(target)
            elif target is not None and not isinstance(target, bool):  # a flag is `non_blocking`
                dtype = target
        if dtype is not None and (dtype is complex64 or dtype is complex128 or dtype is complex):
            from .complex.tensor import PART_DTYPES, as_complex

            return as_complex(self, PART_DTYPES[dtype], device)
        if (
            scale is not None
            and not isinstance(scale, int | float)
            and not (is_tensor(scale) and not scale.ndim)
        ):
            raise DTypeError(
                f"to: scale must be a number or a tensor of shape (), got {type(scale).__name__}"
            )
        result, dtype = self if scale is None else widened(self) * scale, as_dtype("to", dtype, self.dtype)
        if device is not None and (backend := backend_for(device)) is not self._storage.backend:
            home = self.device
            result = result if dtype is float64 else cast(result, dtype)  # which only "cpu" has
            moved = from_array(result._read(), result.dtype, backend)
            result = track("to", moved, (result, lambda g: g.to(home)))
        result = cast(result, dtype)
        return in_format("to", self.clone() if result is self and copy is True else result, memory_format)

    def cpu(self: Tensor) -> Tensor:
        return self.to("cpu")

    def cuda(
        self: Tensor, device: str | builtins.int | None = None, non_blocking: builtins.bool = False
    ) -> Tensor:
        return self.to(cuda_device(device))

    def pin_memory(self: Tensor) -> Tensor:
        """The tensor itself. PyTorch programs call this before they move one to a GPU."""
        return self

    def float(self: Tensor) -> Tensor:
        return widened(self) if keeps_float64.get() else cast(self, float32)

    def double(self: Tensor) -> Tensor:
        """As float64, which only the device "cpu" has."""
        return cast(self, float64)

    def bfloat16(self: Tensor) -> Tensor:
        return cast(self, bfloat16)

    def half(self: Tensor) -> Tensor:
        return cast(self, float16)

    def long(self: Tensor) -> Tensor:
        return cast(self, int64)

    def int(self: Tensor) -> Tensor:
        return cast(self, int32)

    def short(self: Tensor) -> Tensor:
        return cast(self, int16)

    def char(self: Tensor) -> Tensor:
        return cast(self, int8)

    def byte(self: Tensor) -> Tensor:
        return cast(self, uint8)

    def bool(self: Tensor) -> Tensor:
        return cast(self, bool_)

    def type(
        self: Tensor, dtype: DType | TypedTensorClass | str | None = None, non_blocking: builtins.bool = False
    ) -> Any:
        """Casts to a dtype, a class such as `FloatTensor`, or its name in PyTorch. Alone, gives that name."""
        if dtype is None:
            return f"torch.{'cuda.' * self.is_cuda}{_CLASS_NAMES[self.dtype.name]}Tensor"
        is_cuda = getattr(dtype, "is_cuda", 0) is True or str(dtype).startswith("torch.cuda.")
        return self.to(dtype=dtype_named("type", dtype), device=cuda_device(None) if is_cuda else None)

    @property
    def itemsize(self: Tensor) -> builtins.int:
        return self.dtype.itemsize

    @property
    def nbytes(self: Tensor) -> builtins.int:
        """Of its elements. On WebGPU, booleans and int64 really take 4 bytes each."""
        return self.numel() * self.dtype.itemsize

    def is_signed(self: Tensor) -> builtins.bool:
        return self.dtype.is_signed

    def type_as(self: Tensor, other: Tensor) -> Tensor:
        expect_tensors("type_as", other)
        return cast(self, other.dtype) if other._pairs is None else self.to(other.dtype)


def dtype_named(op: str, name: Any) -> DType:
    """For a dtype, a class such as `FloatTensor`, or that class's name in PyTorch."""
    if isinstance(name, str):
        name = _BY_CLASS_NAME.get(name.replace("torch.cuda.", "torch."), name)
    if isinstance(name, type) and issubclass(name, Conversions):  # `Tensor` itself
        return get_default_dtype()
    if isinstance(name, type):
        name = name.dtype if isinstance(name, TypedTensorClass) else PYTHON_TYPES.get(name, name)
    if not isinstance(name, DType):
        raise DTypeError(f"{op}: expected a dtype such as pw.float32, got {name!r}")
    return name


class TypedTensorClass(type):
    """Calling such a class makes a plain tensor of its dtype, and every such tensor is an instance of it."""

    dtype: DType
    is_cuda = False

    def __call__(cls, *data: Any, device: str | None = None) -> Any:
        return from_sizes_or_data(data, cls.dtype, cuda_device(device) if cls.is_cuda else device)

    def __instancecheck__(cls, thing: object) -> bool:
        return is_tensor(thing) and thing.dtype is cls.dtype and (thing.is_cuda or not cls.is_cuda)


class FloatTensor(metaclass=TypedTensorClass):
    """A float32 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = float32


class LongTensor(metaclass=TypedTensorClass):
    """An int64 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = int64


class IntTensor(metaclass=TypedTensorClass):
    """An int32 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = int32


class ByteTensor(metaclass=TypedTensorClass):
    """A uint8 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = uint8


class CharTensor(metaclass=TypedTensorClass):
    """An int8 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = int8


class ShortTensor(metaclass=TypedTensorClass):
    """An int16 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = int16


class BoolTensor(metaclass=TypedTensorClass):
    """A bool tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = bool_


class HalfTensor(metaclass=TypedTensorClass):
    """A float16 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = float16


class BFloat16Tensor(metaclass=TypedTensorClass):
    """A bfloat16 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = bfloat16


class DoubleTensor(metaclass=TypedTensorClass):
    """A float64 tensor of the given `data`, or of zeros in the given sizes, on `device`."""

    dtype = float64
