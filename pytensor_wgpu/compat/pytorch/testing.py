"""`torch.testing`. Values are compared on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...core import Tensor
from ...core.ops.creation import as_tensor
from ...core.ops.random import rand, randint
from ...core.pairs import from_pairs
from ...errors import ArgumentError, DTypeError
from ...ir.dtypes import DType, finfo, float32, float64, iinfo, summed_as

__all__ = ["assert_close", "assert_allclose", "make_tensor"]

# (rtol, atol). Integers and booleans must be equal.
_TOLERANCES = {
    "float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5), "complex128": (1e-7, 1e-7),
}  # fmt: skip
_OLD_TOLERANCES = {"float16": (1e-3, 1e-3), "float32": (1e-4, 1e-5), "float64": (1e-5, 1e-8)}
_KINDS = (Tensor, np.ndarray, bool | np.bool_, int | float | complex | np.number, type(None))


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Asserts |actual - expected| <= atol + rtol |expected|, for tensors, arrays, numbers or nests of them.

    Devices are never compared: `x.cpu()` and a new tensor share one in PyTorch, but need not here.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ArgumentError("assert_close: give both rtol and atol, or neither")

    def difference(a: Any, b: Any) -> str | None:
        kinds = [next((kind for kind in _KINDS if isinstance(x, kind)), None) for x in (a, b)]
        if kinds[0] is None or kinds[0] != kinds[1] or not (allow_subclasses or type(a) is type(b)):
            raise DTypeError(f"assert_close: cannot compare a {type(a).__name__} with a {type(b).__name__}")
        if a is None:
            return None
        (x, x_type), (y, y_type) = _values(a), _values(b)
        if x.shape != y.shape:
            return f"The shapes do not match: {x.shape} != {y.shape}."
        if check_dtype and x_type != y_type:
            return f"The dtypes do not match: {x_type} != {y_type}."
        if check_stride and isinstance(a, Tensor) and a.stride() != b.stride():
            return f"The strides do not match: {a.stride()} != {b.stride()}."
        limits = _loosest(_TOLERANCES, x_type, y_type) if rtol is None or atol is None else (rtol, atol)
        return _mismatch(x, y, *limits, equal_nan)

    for path, problem in _problems(actual, expected, difference, ""):
        message = f"{problem}\n\nThe failure is at the item {path}" if path else problem
        raise AssertionError(msg(message) if callable(msg) else msg or message)


def _problems(a: Any, b: Any, difference: Callable[..., str | None], path: str) -> Iterator[tuple[str, str]]:
    keys: Any
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        keys, unmatched = list(a), a.keys() ^ b.keys()
        problem = f"The keys do not match: only one side has {unmatched}." if unmatched else None
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in (a, b)):
        keys, problem = range(len(a)), f"The lengths do not match: {len(a)} != {len(b)}." * (len(a) != len(b))
    else:
        keys, problem = [], difference(a, b)
    if problem:
        yield path, problem
        return
    for key in keys:
        yield from _problems(a[key], b[key], difference, f"{path}[{key!r}]")


def _values(thing: Any) -> tuple[np.ndarray, str]:
    array = np.asarray(thing.item() if isinstance(thing, np.generic) else thing)
    return array, (thing if isinstance(thing, Tensor) else array).dtype.name


def _loosest(table: Mapping[str, tuple[float, float]], *dtypes: str) -> tuple[float, float]:
    rtols, atols = zip(*(table.get(each, (0.0, 0.0)) for each in dtypes), strict=True)
    return max(rtols), max(atols)


def _mismatch(x: np.ndarray, y: np.ndarray, rtol: float, atol: float, equal_nan: bool) -> str | None:
    is_exact = rtol == atol == 0
    wide_x, wide_y = (each.astype(np.result_type(each, np.float64)) for each in (x, y))
    with np.errstate(all="ignore"):
        wrong = ~np.isclose(wide_x, wide_y, rtol, atol, equal_nan)
        if is_exact and x.dtype.kind in "iu":  # float64 cannot tell large integers apart
            wrong = x != y
        if not wrong.any():
            return None
        absolute = np.where(wrong, abs(wide_x - wide_y), 0)
        relative = np.where(wrong, absolute / abs(wide_y), 0)
    lines = [
        f"{'Tensor-likes' if x.ndim else 'Scalars'} are not {'equal' if is_exact else 'close'}!\n",
        f"Mismatched elements: {wrong.sum()} / {wrong.size} ({wrong.mean():.1%})",
    ]
    for name, errors, limit in (("absolute", absolute, atol), ("relative", relative, rtol)):
        index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        lines.append(f"Greatest {name} difference: {errors[index]} at index {index} (up to {limit} allowed)")
    return "\n".join(lines)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """The older check: it makes tensors of its arguments, and has looser tolerances."""
    __tracebackhide__ = True
    actual = as_tensor(actual)
    expected = expected if isinstance(expected, Tensor) else as_tensor(expected, actual.dtype, actual.device)
    if rtol is None and atol is None:
        rtol, atol = _loosest(_OLD_TOLERANCES, actual.dtype.name, expected.dtype.name)
    assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg)


def make_tensor(
    *shape: Any,
    dtype: DType,
    device: str,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
) -> Tensor:
    """Uniform random values from `low` to below `high`: by default -9 to 9, within what `dtype` holds."""
    sizes = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
    if dtype.is_floating_point or dtype.is_complex:
        lowest, highest, usual = finfo(dtype).min, finfo(dtype).max, 9
    else:
        lowest, highest, usual = (iinfo(dtype).min, iinfo(dtype).max, 10) if dtype.is_integer else (0, 2, 2)
    low, high = max(-9 if low is None else low, lowest), min(usual if high is None else high, highest)
    if not low < high:
        raise ArgumentError(f"make_tensor: no {dtype} lies from low={low} to below high={high}")
    if dtype.is_complex:
        real = float64 if dtype.itemsize == 16 else float32
        made = from_pairs(make_tensor(*sizes, 2, dtype=real, device=device, low=low, high=high))
    elif dtype.is_floating_point:
        share = rand(sizes, dtype=summed_as(dtype), device=device)
        made = (low * (1 - share) + high * share).to(dtype)
    else:
        made = randint(math.ceil(low), math.ceil(high), sizes, device=device).to(dtype)
    if exclude_zero:
        made = made.masked_fill(made == 0, finfo(dtype).tiny if dtype.is_floating_point else 1)
    if noncontiguous and made.numel() > 1:
        made = made.repeat_interleave(2, -1)[..., ::2]
    return made.requires_grad_(requires_grad)
