"""`ComplexTensor`: a tensor of complex64 or complex128, held as a real one of shape `(..., 2)`.

The tape sees only those pairs. Their gradient, read as complex numbers, is PyTorch's for a complex tensor.
"""

# Properties here stand for plain attributes of `Tensor`.
# mypy: disable-error-code="override,assignment"

from __future__ import annotations

import builtins
import copy
import warnings
from typing import Any, NoReturn, Self

import numpy as np

from ...errors import CannotWaitError, DTypeError, GradientError, OutOfRangeError
from ...ir.dtypes import DType, bool_, complex64, complex128, float32, float64
from ...ir.layout import Size
from ..dispatch import expect_tensors, is_tensor
from ..objects import own_attributes, rebuild_tensor
from ..ops import joining
from ..ops.checks import as_dim, as_dtype
from ..ops.complex import joined, magnitude
from ..ops.creation import tensor
from ..ops.subscripts import is_one_for_each_dim
from ..pairs import as_real, call_complex, complex_class, from_pairs, is_complex
from ..recording import active_recording, stop_recording
from ..storage import read_only_while_alive
from ..tensor import Tensor

PART_DTYPES: dict[Any, DType] = {complex64: float32, complex128: float64, complex: float32}


def as_complex(thing: Any, part: DType, device: Any = None) -> Tensor:
    """A tensor, an array or a number as a complex tensor whose parts have the dtype `part`."""
    if not is_tensor(thing):
        array = np.asarray(thing)
        return from_pairs(tensor(np.stack([array.real, array.imag], -1), dtype=part, device=device))
    real = as_real(thing).to(device=device, dtype=part)
    if not is_complex(thing):
        return joined(real, real.new_zeros(()))
    return thing if real is thing._pairs else from_pairs(real)


def _of_pairs(name: str) -> property:
    return property(
        lambda self: getattr(self._pairs, name), lambda self, value: setattr(self._pairs, name, value)
    )


def _cast_to(name: str) -> Any:
    return lambda self: getattr(self._without_imaginary(), name)()


def _numbers(pairs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pairs).view(np.result_type(pairs, np.complex64))[..., 0]


def _with_last(key: Any) -> tuple[Any, ...]:
    """The same index, for the pairs."""
    items = tuple(key) if is_one_for_each_dim(key) else (key,)
    return (*items, slice(None)) if any(each is ... for each in items) else (*items, ..., slice(None))


class ComplexTensor(Tensor):
    """Public ops pass it to their complex forms. Any other code that looks for its elements gets an error."""

    _pairs: Tensor
    __module__ = Tensor.__module__  # which the alias changes
    _real_class: type[Tensor] = Tensor

    def _refuse(self, *_: Any) -> NoReturn:
        raise DTypeError(
            f"this op does not take {self.dtype} tensors; use it on .real and .imag, or on view_as_real(...)"
        )

    _layout = _source = _requires_grad = property(_refuse, _refuse)
    _storage = _of_pairs("_storage")
    _version = _of_pairs("_version")
    requires_grad = _of_pairs("requires_grad")
    is_leaf = _of_pairs("is_leaf")
    grad_fn = _of_pairs("grad_fn")

    @property
    def shape(self) -> Size:
        return Size(self._pairs._layout.shape[:-1])

    @property
    def ndim(self) -> int:
        return self._pairs.ndim - 1

    @property
    def dtype(self) -> DType:
        return complex128 if self._pairs.dtype is float64 else complex64

    def size(self, dim: int | None = None) -> Any:
        return self._pairs[..., 0].size(dim)

    def stride(self, dim: int | None = None) -> Any:
        strides = tuple(each // 2 for each in self._pairs.stride()[:-1])
        return strides if dim is None else strides[as_dim("stride", self._pairs[..., 0], dim)]

    def numel(self) -> int:
        return self._pairs.numel() // 2

    nelement = numel

    def is_contiguous(self, *args: Any, **kwargs: Any) -> bool:
        return self._pairs.is_contiguous(*args, **kwargs)

    def __len__(self) -> int:
        return self.shape[0] if self.ndim else len(self.real)

    # Autograd

    @property
    def grad(self) -> Tensor | None:
        return None if (gradient := self._pairs.grad) is None else from_pairs(gradient)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None and not is_complex(gradient):
            raise GradientError(f"grad must be None or a tensor of {self.dtype}")
        self._pairs.grad = as_real(gradient)

    def detach(self) -> Tensor:
        return from_pairs(self._pairs.detach())

    def detach_(self) -> Self:
        self._pairs.detach_()
        return self

    @property
    def data(self) -> Tensor:
        return from_pairs(self._pairs.data)

    @data.setter
    def data(self, new: Tensor) -> None:
        expect_tensors("data", new)
        if is_complex(new):
            self._pairs.data = as_real(new)
            return
        stop_recording("it assigns to a tensor's `.data`")
        real = new.detach().requires_grad_(self.requires_grad)
        self.__dict__, self.__class__ = own_attributes(self) | vars(real), self._real_class

    def register_hook(self, hook: Any) -> Any:
        return self._pairs.register_hook(lambda gradient: as_real(hook(from_pairs(gradient))))

    def retain_grad(self) -> None:
        self._pairs.retain_grad()

    def register_post_accumulate_grad_hook(self, hook: Any) -> Any:
        return self._pairs.register_post_accumulate_grad_hook(lambda _: hook(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin._pairs = copy.deepcopy(self._pairs.detach().clone() if self._is_parameter else self._pairs, memo)
        vars(twin).update(copy.deepcopy(own_attributes(self), memo))
        return twin.requires_grad_(self.requires_grad)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin._pairs = copy.copy(self._pairs)
        return twin

    def __reduce__(self) -> Any:
        facts = self._real_class, self._read(), self.dtype, "cpu" if self.is_cpu else None, self.requires_grad
        return rebuild_tensor, facts, own_attributes(self) or None

    def data_ptr(self) -> builtins.int:
        return self._pairs.data_ptr()

    # Conversions

    def __complex__(self) -> complex:
        return self.item()

    def _read(self) -> np.ndarray:
        return _numbers(self._pairs._read())

    def numpy(self, **options: Any) -> np.ndarray:
        return read_only_while_alive(self._read().copy(), self._storage)

    async def numpy_async(self) -> np.ndarray:
        return _numbers(await self._pairs.numpy_async())

    def _as_text(self) -> str:
        stop_recording("it prints a tensor")
        try:
            is_known = not (active_recording() or self._storage.is_symbolic)
            values = is_known and np.array2string(self._read(), precision=4, separator=", ", prefix="tensor(")
        except CannotWaitError:
            values = False
        tracked = ", requires_grad=True" if self.is_leaf else f", grad_fn={self.grad_fn}"
        return (
            f"tensor({values or f'shape={self.shape}'}, dtype={self.dtype!r}{tracked * self.requires_grad})"
        )

    def _without_imaginary(self) -> Tensor:
        warnings.warn("a cast from complex to real numbers discards the imaginary part", stacklevel=3)
        return self.real.clone()

    def to(self, *targets: Any, device: Any = None, dtype: Any = None, **options: Any) -> Tensor:
        for target in targets:
            if is_tensor(target):
                device, dtype = target.device, target.dtype
            elif isinstance(target, DType | type):
                dtype = target
            elif target is not None and not isinstance(target, builtins.bool):
                device = target
        if dtype in (bool_, builtins.bool):
            return self.bool().to(device=device)
        if device is not None:
            options["device"] = device
        if dtype is not None and dtype not in PART_DTYPES:
            dtype = as_dtype("to", dtype, float32)
            return self._without_imaginary().to(dtype=dtype, **options)
        pairs = self._pairs.to(dtype=PART_DTYPES.get(dtype), **options)
        return self if pairs is self._pairs else from_pairs(pairs)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other.dtype)

    def bool(self) -> Tensor:
        return (self._pairs != 0).any(-1)

    float, double, half, bfloat16 = map(_cast_to, ("float", "double", "half", "bfloat16"))
    long, int, short, char, byte = map(_cast_to, ("long", "int", "short", "char", "byte"))

    def split(self, split_size: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        return call_complex(joining.split, (self, split_size, dim), {})

    # The binary operators are those of `Tensor`, which turn to the complex forms.

    def __neg__(self) -> Tensor:
        return from_pairs(-self._pairs)

    def __abs__(self) -> Tensor:
        return magnitude(self)

    def __getitem__(self, key: Any) -> Tensor:
        try:
            return from_pairs(self._pairs[_with_last(key)])
        except OutOfRangeError:
            self.real[key]  # the same error, with this tensor's own shape in it
            raise

    def __setitem__(self, key: Any, value: Any) -> None:
        values = as_real(as_complex(value, self._pairs.dtype, self.device))
        self._pairs[_with_last(key)] = values

    __hash__ = object.__hash__


_twins: dict[type, type] = {Tensor: ComplexTensor}


def complex_twin(kind: Any) -> Any:
    """The class of the complex instances of a subclass of `Tensor`, such as `Parameter`."""
    if issubclass(kind, ComplexTensor):
        return kind
    if kind not in _twins:
        namespace = {"__module__": kind.__module__, "_real_class": kind}
        _twins[kind] = type(kind.__name__, (kind, ComplexTensor), namespace)
    return _twins[kind]


def become_complex(target: Tensor, data: Tensor) -> None:
    """Puts a real leaf on the memory of the complex `data`, as `Module.to(complex64)` does."""
    pairs = as_real(data).detach().requires_grad_(target.requires_grad)
    attributes = own_attributes(target)
    target.__dict__, target.__class__ = attributes | {"_pairs": pairs}, complex_twin(type(target))


complex_class.append(ComplexTensor)
