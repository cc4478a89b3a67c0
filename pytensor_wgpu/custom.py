"""`pw.custom_op`: an op from a WGSL function, a shape rule and a gradient."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from .core import Tensor
from .core.dispatch import alias, composed_form, emit, is_tensor
from .core.ops.checks import as_dtype, as_shape
from .core.ops.pointwise import cast, dtype_of, scalar
from .core.tape import constant, expect_like, needs_grad, track_many
from .errors import ArgumentError, DeviceError, DTypeError, GradientError, ShapeError
from .ir.dtypes import DType, int32

# What the frame in wgsl/custom.wgsl declares, and the builtins that it calls.
_TAKEN = re.compile(
    r"p|out|element|main|locate|thread|min|(local|item)_index|memory\d+|(load|store|read|write)_.*"
)


def custom_op(
    name: str,
    source: str,
    shape: Callable[..., Sequence[int]],
    gradient: Callable[..., Any] | None = None,
    *,
    dtype: DType | None = None,
    reference: Callable[..., Tensor] | None = None,
) -> Callable[..., Tensor]:
    """Makes an op, of tensors and numbers, that works in eager code, under `compile` and in a browser.

    Args:
        source: WGSL that defines `fn element(index: u32) -> f32`, the result's element at a row-major index.
            For a tensor argument `x` it can read `x(index)`, also row-major, and `x_shape[dim]`. A number
            argument is a variable of its name, and `out_shape[dim]` is the result's shape.
        shape: takes the op's arguments and gives the result's shape. Its parameters name the arguments.
        gradient: takes the result's gradient, the result and the op's arguments. It gives a gradient, or
            None, for each tensor among those arguments.
        dtype: of the result; that of the first tensor by default. In WGSL, a half is f32, bool is u32,
            and every integer is i32.
        reference: the same op written with other ops. NumPy and the exports need it, since they run no WGSL.
    """
    if not (isinstance(name, str) and isinstance(source, str) and callable(shape)):
        raise DTypeError("custom_op: expected a name, WGSL source text, and a function that gives the shape")
    if not re.search(r"\bfn\s+element\s*\(", source):
        raise ArgumentError(f"custom_op: the source of {name} must define `fn element(index: u32) -> f32`")
    signature = inspect.signature(shape)
    for each in signature.parameters.values():
        if each.kind is not each.POSITIONAL_OR_KEYWORD or _TAKEN.fullmatch(each.name):
            raise ArgumentError(
                f"custom_op: the shape rule of {name} cannot have the parameter {each}; rename it"
            )
    attrs: dict[str, Any] = {
        "name": name,
        "source": source,
        "parameters": tuple(signature.parameters),
        "reference": reference,
    }

    def op(*args: Any, **kwargs: Any) -> Tensor:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{name}: {error}") from None
        bound.apply_defaults()
        arguments = list(bound.arguments.values())
        inputs = [x if is_tensor(x) else scalar(name, x, dtype_of(name, x)) for x in arguments]
        tensors = [each for each in arguments if is_tensor(each)]
        if not tensors:
            raise DTypeError(f"{name}: at least one argument must be a tensor")
        size = as_shape(name, [shape(*arguments)])
        if 0 not in size and not all(each.numel() for each in tensors):
            raise ShapeError(f"{name}: a result of shape {size} cannot be computed from an empty tensor")
        wanted = as_dtype(name, dtype, tensors[0].dtype)
        out = cast(
            emit("custom", inputs, size, int32 if wanted.is_small_integer else wanted, **attrs), wanted
        )
        if any(map(needs_grad, tensors)):
            track_many(name, [out], tensors, rule, out, *arguments)
        return out

    def rule(g: Tensor, out: Tensor, *arguments: Any) -> Sequence[Tensor | None]:
        if gradient is None:
            raise GradientError(
                f"backward: the custom op {name} has no gradient; give custom_op one, or detach()"
            )
        found = gradient(g, out, *arguments)
        found = list(found) if isinstance(found, tuple | list) else [found]
        tensors = [each for each in arguments if is_tensor(each)]
        if len(found) != len(tensors):
            raise GradientError(f"{name}: its gradient gave {len(found)} results for {len(tensors)} tensors")
        for each, like in zip(found, tensors, strict=True):
            if each is not None:
                expect_like(
                    f"each gradient of {name}", each.to(like.dtype) if is_tensor(each) else each, like
                )
        return [g if g is None or needs_grad(g) else constant(alias(g)) for g in found]  # such as zeros

    op.__name__ = op.__qualname__ = name
    return op


@composed_form("custom")
def _by_reference(*inputs: Any, name: str, reference: Callable[..., Tensor] | None, **_: Any) -> Tensor:
    if reference is None:
        raise DeviceError(
            f"the custom op {name} is written in WGSL, so it runs only on the device 'webgpu'. To run it on "
            "NumPy or to export it, give custom_op a `reference`."
        )
    return reference(*inputs).clone()
