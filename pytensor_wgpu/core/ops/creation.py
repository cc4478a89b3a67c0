"""Making tensors from data, from a constant or from a range."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...backends.base import Backend
from ...errors import ArgumentError, DTypeError, Error, ShapeError
from ...ir.dtypes import (
    INT_MAX,
    INT_MIN,
    DType,
    bool_,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promoted,
    summed_as,
    uint8,
)
from ...ir.layout import Shape, Size
from ..devices import backend_for
from ..dispatch import emit, expect_tensors, is_tensor, uploaded, wrap
from ..pairs import call_complex, has_complex
from ..recording import active_recording
from ..storage import source_arrays
from .checks import as_dtype, as_int, as_shape
from .pointwise import cast, dtype_of, scalar

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "tensor", "as_tensor", "from_numpy", "full", "zeros", "ones", "empty", "full_like", "zeros_like",
    "ones_like", "arange", "linspace", "logspace", "eye", "empty_like",
]  # fmt: skip

# By their codes, whatever the byte order.
_KEPT = {each.numpy.str[1:]: each for each in (bool_, uint8, int8, int16, int32, float16, float32)}


def from_array(array: np.ndarray, dtype: DType, backend: Backend) -> Tensor:
    made = wrap(uploaded(array, dtype, backend))
    # Each replay must start from these values, even if the function goes on to change them in place.
    return emit("copy", [made], array.shape, dtype) if active_recording() else made


def _with_numbers(data: Any) -> Any:
    """As in PyTorch, a tensor of one element counts as a number in a list, whatever its shape."""
    if isinstance(data, list | tuple) and data and not {type(data[0]), type(data[-1])} <= {int, float}:
        return [_with_numbers(each) for each in data]
    return data._read().reshape(()) if is_tensor(data) and data.numel() == 1 else data


def _as_array(data: Any) -> np.ndarray:
    try:
        array = np.asarray(_with_numbers(data))
    except Error:
        raise
    except (ValueError, TypeError) as error:
        raise ShapeError(f"tensor: the data is not a rectangular array of numbers ({error})") from None
    if array.dtype.kind not in "biufc":
        raise DTypeError(
            f"tensor: expected numbers or booleans of at most 64 bits, got data of type {array.dtype}"
        )
    return array


def _usual_dtype(data: Any, array: np.ndarray, backend: Backend) -> DType:
    while isinstance(data, list | tuple | range) and len(data):
        data = data[0]
    if array.dtype == np.int_ and isinstance(data, int):  # NumPy's choice is int32 in a browser
        return int64
    if is_tensor(data) and data.dtype.numpy == array.dtype:
        return float32 if data.dtype is float64 and not backend.has_float64 else data.dtype
    floats = summed_as(get_default_dtype()) if isinstance(data, np.ndarray) else get_default_dtype()
    return _KEPT.get(array.dtype.str[1:], floats if array.dtype.kind == "f" else int64)


def tensor(
    data: Any, *, dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Copies `data`: a number, nested lists, an array or a tensor.

    Unlike in PyTorch, a float64 array becomes float32 unless float64 is asked for or is the default dtype,
    and the unsigned integers wider than uint8 become int64.
    """
    if is_tensor(data):
        return data.detach().to(device=device, dtype=dtype, copy=True).requires_grad_(requires_grad)
    array = _as_array(data)
    if array.dtype.kind == "c" or has_complex(dtype):
        options = {"dtype": dtype, "device": device, "requires_grad": requires_grad}
        return call_complex(tensor, [data], options)
    keeps_float64 = dtype is None and isinstance(data, np.ndarray)  # in PyTorch
    backend = backend_for(device)
    dtype = as_dtype("tensor", dtype, _usual_dtype(data, array, backend))
    if dtype.is_integer and array.size and not np.can_cast(array.dtype, dtype.numpy):
        for extreme in (array.min().item(), array.max().item()):
            scalar("tensor", extreme, dtype, backend)
        array = array.astype(np.int64)  # from which a negative number wraps as uint8
    try:
        with np.errstate(over="raise" if keeps_float64 else "ignore"):
            array = array.astype(dtype.numpy, copy=False)
    except FloatingPointError:
        raise ArgumentError("tensor: this float64 array holds a number too large for float32") from None
    return from_array(array, dtype, backend).requires_grad_(requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: str | None = None) -> Tensor:
    """Like `tensor`, but `data` that is already such a tensor is returned as it is. An array is copied."""
    if is_tensor(data):
        return data.to(device=device, dtype=dtype)
    made = tensor(data, dtype=dtype, device=device)
    if isinstance(data, np.ndarray) and data.dtype == made.dtype.stored:  # which PyTorch would share
        source_arrays[made._storage] = weakref.ref(data)
    return made


def from_sizes_or_data(given: Sequence[Any], dtype: DType, device: str | None = None) -> Tensor:
    """As PyTorch's classes read their arguments: integers or a `Size` are a shape, and all else is data."""
    if all(isinstance(each, int | np.integer) for each in given) or isinstance(given[0], Size):
        return zeros(*given or [0], dtype=dtype, device=device)
    if len(given) == 1 and is_tensor(given[0]) and given[0].dtype is dtype:
        return given[0].view_as(given[0]).to(device)
    return tensor(given[0] if len(given) == 1 else given, dtype=dtype, device=device)


def from_numpy(array: np.ndarray) -> Tensor:
    """A copy of `array` on the default device. Unlike PyTorch's, it shares no memory with the array."""
    return as_tensor(array)


def filled(shape: Shape, number: float, dtype: DType, backend: Backend) -> Tensor:
    return emit("copy", [scalar("full", number, dtype, backend)], tuple(shape), dtype, backend)


def iota(length: int, backend: Backend, dtype: DType = int32) -> Tensor:
    """Positions always fit int32, whose arithmetic needs no check for overflow."""
    return emit("iota", [], (length,), dtype, backend)


def full(
    size: Sequence[int],
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of shape `size` that holds `fill_value`, whose type decides the dtype unless one is given."""
    if dtype is not None and has_complex(dtype):  # for layers, which do not come through the boundary
        options = {"dtype": dtype, "device": device, "requires_grad": requires_grad}
        return call_complex(full, [size, fill_value], options)
    shape, dtype = as_shape("full", [size]), as_dtype("full", dtype, dtype_of("full", fill_value))
    if is_tensor(fill_value):
        made = fill_value.detach().to(device=device, dtype=dtype).expand(shape).clone()
    else:
        made = filled(shape, fill_value, dtype, backend_for(device))
    return made.requires_grad_(requires_grad)


def sized(op: str, sizes: Sequence[Any], size: Sequence[int] | None) -> Shape:
    """Accepts `f(2, 3)`, `f((2, 3))` and `f(size=(2, 3))`."""
    return as_shape(op, sizes if size is None else [size])


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Zeros of shape `sizes` or `size`. The `options` are `dtype`, `device` and `requires_grad`."""
    return full(sized("zeros", sizes, size), 0.0, **options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Ones of shape `sizes` or `size`. The `options` are `dtype`, `device` and `requires_grad`."""
    return full(sized("ones", sizes, size), 1.0, **options)


def empty(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """`zeros(*sizes, size=size, **options)`. Unlike PyTorch, it never shows what the memory held before."""
    return full(sized("empty", sizes, size), 0.0, **options)


def like(op: str, input: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    expect_tensors(op, input)
    return {"dtype": input.dtype, "device": input.device} | {
        k: v for k, v in options.items() if v is not None
    }


def new_full(input: Tensor, size: Sequence[int], fill_value: float, **options: Any) -> Tensor:
    return full(size, fill_value, **like("new_full", input, options))


def new_zeros(input: Tensor, *sizes: Any, **options: Any) -> Tensor:
    return zeros(*sizes, **like("new_zeros", input, options))


def new_ones(input: Tensor, *sizes: Any, **options: Any) -> Tensor:
    return ones(*sizes, **like("new_ones", input, options))


def new_tensor(input: Tensor, data: Any, **options: Any) -> Tensor:
    return tensor(data, **like("new_tensor", input, options))


def full_like(input: Tensor, fill_value: float, **options: Any) -> Tensor:
    """`fill_value` in the shape of `input`, and in its dtype and device unless the `options` give others."""
    options = like("full_like", input, options)
    return full(input.shape, fill_value, **options)


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    """Zeros in the shape of `input`, and in its dtype and device unless the `options` give others."""
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Any) -> Tensor:
    """Ones in the shape of `input`, and in its dtype and device unless the `options` give others."""
    return full_like(input, 1, **options)


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """From `start` in steps of `step`, stopping before `end`. `arange(n)` starts at 0. Ints give int64."""
    bounds = [0, start, step] if end is None else [start, end, step]
    start, end, step = (each.item() if is_tensor(each) else each for each in bounds)
    whole = not any(dtype_of("arange", each).is_floating_point for each in (start, end, step))
    if step == 0 or not math.isfinite((end - start) / step) or (end - start) * step < 0:
        raise ArgumentError(f"arange: steps of {step} do not lead from {start} to {end}")
    dtype = as_dtype("arange", dtype, int64 if whole else get_default_dtype())
    if dtype.is_integer and step % 1:
        raise ArgumentError(f"arange: {dtype} cannot take steps of {step}")
    backend, is_plain = backend_for(device), (start, step) == (0, 1)
    count = int(-((start - end) // step)) if whole else math.ceil((end - start) / step)
    is_long = False
    if dtype.is_integer and count:
        ends = [start, start + (count - 1) * step]
        for each in ends:
            scalar("arange", each, int64 if dtype.is_small_integer else dtype, backend)
        is_long = not all(INT_MIN <= each <= INT_MAX for each in (*ends, step))
    made = iota(count, backend, int64 if is_long or (is_plain and dtype is int64) else int32)
    if dtype.is_floating_point:
        made = cast(made, summed_as(dtype))
    return cast(made if is_plain or not count else made * step + start, dtype).requires_grad_(requires_grad)


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    steps = as_int("linspace", "steps", steps, minimum=0)
    dtype = as_dtype("linspace", dtype, get_default_dtype())
    if dtype.is_integer:  # float32 would truncate some to a neighbour
        places, gap = np.arange(steps), (int(end) - int(start)) / max(steps - 1, 1)
        first, last = int(start) + places * gap, int(end) - (steps - 1 - places) * gap
        values = np.where(places < max(steps // 2, 1), first, last)
        return tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)
    index = iota(steps, backend_for(device))
    gap = (end - start) / max(steps - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    after, before = (cast(each, promoted(dtype, float32)) * gap for each in (index, steps - 1 - index))
    made = (start + after).where(index < (steps + 1) // 2, end - before)
    return cast(made, dtype).requires_grad_(requires_grad)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`."""
    dtype = as_dtype("logspace", dtype, get_default_dtype())
    count = as_int("logspace", "steps", steps, minimum=0)
    if count > INT_MAX or not math.isfinite(float(end) - float(start)):
        raise ArgumentError(f"logspace: cannot take {count} steps from {start} to {end}")
    with np.errstate(all="ignore"):  # in float64, since the power magnifies the exponent's error
        values = np.logspace(float(start), float(end), count, base=float(base))
    return tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix of `n` rows and `m` columns (by default `n`), with ones on its diagonal, else zeros."""
    rows, columns = (iota(size, backend_for(device)) for size in as_shape("eye", [n, n if m is None else m]))
    dtype = as_dtype("eye", dtype, get_default_dtype())
    return cast(rows.unsqueeze(1) == columns, dtype).requires_grad_(requires_grad)


empty_like = zeros_like


class Methods:
    new_zeros = new_zeros
    new_ones = new_ones
    new_empty = new_zeros
    new_full = new_full
    new_tensor = new_tensor
