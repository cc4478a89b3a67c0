"""Functions under `torch` that are, in this library, methods, layers' functions, or a line of other ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import functional as F
from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.ops.checks import as_dtype
from ...core.ops.creation import arange, as_tensor, full, full_like, tensor
from ...core.ops.formats import MemoryFormat, StorageLayout
from ...errors import ArgumentError
from ...ir.dtypes import DType, from_stored, get_default_dtype, int64

__all__ = [
    "memory_format", "layout", "asarray", "frombuffer", "scalar_tensor", "fill", "range", "is_nonzero",
    "is_same_size", "msort", "layer_norm", "group_norm", "batch_norm", "embedding", "dropout", "selu_",
    "_shape_as_tensor",
]  # fmt: skip

memory_format, layout = MemoryFormat, StorageLayout

_METHODS = """
    numel detach detach_ relu_ sigmoid_ tanh_ exp_ log_ sqrt_ rsqrt_ abs_ neg_ square_ reciprocal_ floor_
    ceil_ round_ sin_ cos_ clamp_ clip_ clamp_min_ clamp_max_ nan_to_num_ zero_ fill_ index_put_ get_device
    split_with_sizes acos_ asin_ atan_ tan_ sinh_ cosh_ erf_ erfc_ exp2_ expm1_ frac_ log10_ log1p_
    log2_ trunc_
"""
_ARITHMETIC = "add sub mul div floor_divide true_divide multiply divide subtract"
# These have the same arguments in both places.
_OF_LAYERS = """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d max_pool1d max_pool2d max_pool3d
    avg_pool1d adaptive_avg_pool1d cosine_similarity pairwise_distance pdist pixel_shuffle pixel_unshuffle
    selu celu prelu hardshrink threshold bilinear rms_norm
"""


def _as_function(name: str) -> Callable[..., Any]:
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        expect_tensors(name, input)
        return getattr(input, name)(*args, **kwargs)

    function.__name__ = function.__qualname__ = name
    return function


def _of_numbers_too(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Programs divide sizes with `torch.div(length, stride, rounding_mode="floor")`."""

    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Tensor:
        if len(args) == 2 and not isinstance(args[0], Tensor) and not isinstance(args[1], Tensor):
            args = (tensor(args[0]), args[1])
        return op(*args, **kwargs)

    return function


_FORWARDED = {name: _as_function(name) for name in _METHODS.split()}
_FORWARDED |= {name: getattr(F, name) for name in _OF_LAYERS.split() if hasattr(F, name)}
_FORWARDED |= {name: _of_numbers_too(getattr(Tensor, name)) for name in _ARITHMETIC.split()}
globals().update(_FORWARDED)
__all__ += list(_FORWARDED)


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    if isinstance(obj, bytes | bytearray | memoryview):
        obj, copy = frombuffer(obj, dtype=dtype or get_default_dtype()), None
    made = as_tensor(obj, dtype, device)
    if copy is False and made is not obj:
        raise ArgumentError("asarray: copy=False, but only a tensor of this dtype and device needs no copy")
    made = made.clone() if copy and made is obj else made
    return made.requires_grad_() if requires_grad else made


def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """Unlike PyTorch's, a copy."""
    dtype = as_dtype("frombuffer", dtype, get_default_dtype())
    try:
        values = np.frombuffer(buffer, dtype.stored, count, offset)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"frombuffer: {error}") from None
    return tensor(from_stored(values, dtype), dtype=dtype, requires_grad=requires_grad)


def scalar_tensor(s: float, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return full((), s, dtype=dtype or get_default_dtype(), device=device)


def fill(input: Tensor, value: float) -> Tensor:
    return full_like(input, value)


def range(start: float, end: float, step: float = 1, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """The old `arange`, which includes its end."""
    count = math.floor((end - start) / step) + 1 if step else 0
    return arange(start, start + (count - 0.5) * step, step, dtype=dtype or get_default_dtype(), **options)


def is_nonzero(input: Tensor) -> bool:
    return bool(input)


def is_same_size(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape


def msort(input: Tensor) -> Tensor:
    return input.sort(0).values


def _shape_as_tensor(input: Tensor) -> Tensor:
    return tensor(input.shape, dtype=int64)


# PyTorch's own forms of some layers, whose arguments differ from those in `functional`.


def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return F.group_norm(input, num_groups, weight, bias, eps)


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1) -> Tensor:
    return F.embedding(indices, weight, None if padding_idx < 0 else padding_idx)


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return F.dropout(input, p, train)


def selu_(input: Tensor) -> Tensor:
    return input.copy_(F.selu(input.clone()))
