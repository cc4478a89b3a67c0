"""Changing a tensor's own shape, strides or storage in place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...errors import DTypeError, GradientError
from ...ir.layout import dense
from ..dispatch import alias, write
from ..modes import enable_grad, is_grad_enabled
from ..recording import stop_recording, watch_tensor
from ..tape import needs_grad
from . import views
from .checks import Dims, as_shape

if TYPE_CHECKING:
    from ..tensor import Tensor


def _become(op: str, input: Tensor, view_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Gives `input` the layout of one of its views, and that view's place in autograd."""
    if needs_grad(input) and input.is_leaf:
        raise GradientError(
            f"{op}: a leaf that requires a gradient (such as a parameter) can be changed in place only "
            "inside `with pw.no_grad():`"
        )
    watch_tensor(input)
    if input.is_leaf:
        input._layout, input._static_grad = view_of(alias(input))._layout, None
        return input
    with enable_grad():  # even under no_grad, since a later gradient must get its old shape back
        view = view_of(input)
    input._layout, input._source = view._layout, view._source
    if input._retained_at:
        input.retain_grad()
    return input


def squeeze_(input: Tensor, dim: Dims = None) -> Tensor:
    """`squeeze`, in place."""
    return _become("squeeze_", input, lambda x: views.squeeze(x, dim))


def unsqueeze_(input: Tensor, dim: int) -> Tensor:
    """`unsqueeze`, in place."""
    return _become("unsqueeze_", input, lambda x: views.unsqueeze(x, dim))


def transpose_(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """`transpose`, in place."""
    return _become("transpose_", input, lambda x: views.transpose(x, dim0, dim1))


def t_(input: Tensor) -> Tensor:
    """`t`, in place."""
    return _become("t_", input, views.t)


def resize_(input: Tensor, *sizes: Any) -> Tensor:
    """Reads its storage in order, from its first element, as shape `sizes`. New elements are zeros."""
    shape = as_shape("resize_", sizes)
    if shape == input._layout.shape:
        return input
    if input.requires_grad:
        raise GradientError("resize_: a tensor that requires a gradient cannot be resized; use reshape")
    watch_tensor(input)
    if math.prod(shape) > input.numel() or not input.is_contiguous():
        stop_recording("it resizes a tensor")  # a recording holds only the elements that an argument shows
    start = input._layout.offset
    room = max(input._storage.data.size - start, 0)
    if math.prod(shape) > room:
        larger = input.new_zeros(shape)
        if room:
            write(alias(larger, dense((room,))), alias(input, dense((room,))._replace(offset=start)))
        input._storage, input._base, start = larger._storage, None, 0
    input._layout = dense(shape)._replace(offset=start)
    return input


def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """`resize_` to the shape of `the_template`."""
    return resize_(input, the_template.shape)


def set_(input: Tensor, source: Tensor | None = None) -> Tensor:
    """Makes this tensor show the memory of `source`, in its shape. Without one, it becomes empty."""
    source = input.new_zeros(0) if source is None else source
    if source.dtype is not input.dtype:
        raise DTypeError(f"set_: a tensor of {input.dtype} cannot show the memory of one of {source.dtype}")
    if is_grad_enabled() and (input.requires_grad or source.requires_grad):
        raise GradientError("set_: it has no gradient; call it inside `with pw.no_grad():`")
    input.data = source
    return input


class Methods:
    squeeze_ = squeeze_
    unsqueeze_ = unsqueeze_
    transpose_ = transpose_
    t_ = t_
    resize_ = resize_
    resize_as_ = resize_as_
    set_ = set_
