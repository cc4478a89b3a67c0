"""Finds the complex form of a real op by its name. Most forms run the real op itself, on parts or on pairs.

An op that is in no table here raises, so none can give a wrong number.
"""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ...errors import DTypeError, ShapeError
from ...ir.dtypes import DType, get_default_dtype, summed_as
from ...ir.layout import Layout, dense
from ..dispatch import alias, is_tensor
from ..modes import autocast, is_autocast_enabled
from ..ops import creation
from ..ops.checks import as_dim, as_dtype, as_shape
from ..ops.complex import joined
from ..pairs import as_real, from_pairs, has_complex, is_complex
from ..tape import needs_grad
from ..tensor import Tensor
from . import arithmetic
from .arithmetic import bilinear, join, part_dtype, split
from .tensor import PART_DTYPES, as_complex

Op = Callable[..., Any]

_signature = cache(inspect.signature)


def call(function: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if getattr(function, "takes_complex", False) and not function.__name__.endswith("_"):
        return function(*args, **kwargs)
    if is_autocast_enabled():  # there are no pairs of halves
        with autocast(enabled=False):
            return call(function, args, kwargs)
    name = ("F." if ".functional." in function.__module__ else "") + function.__name__
    if args and isinstance(args[0], complex | np.ndarray) and not _may_lead_with_number(name, args):
        raise DTypeError(f"{name}: expected a tensor, got {type(args[0]).__name__}; see pw.tensor(...)")
    if name in FORMS:
        return FORMS[name](function, *args, **kwargs)
    if name.endswith("_") and (plain := getattr(function, "__wrapped__", None)):
        return _in_place(plain, *args, **kwargs)
    raise DTypeError(
        f"{function.__name__}: complex numbers are not supported; use .real, .imag, abs() or view_as_real"
    )


def _may_lead_with_number(name: str, args: Sequence[Any]) -> bool:
    return name in ("tensor", "linspace") or any(map(is_tensor, args[1:2]))


def _in_place(plain: Op, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    op, before = f"{plain.__name__}_", input
    if any(map(needs_grad, (input, *args, *kwargs.values()))):
        before = input.clone()
    result = call(plain, [before, *(before if each is input else each for each in args)], kwargs)
    if result.is_complex() != input.is_complex():
        raise DTypeError(f"{op}: the {result.dtype} result cannot be stored in a tensor of {input.dtype}")
    if result.shape != input.shape:
        raise ShapeError(f"{op}: the result of shape {result.shape} does not fit shape {input.shape}")
    return input.copy_(result)


def _bound(function: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
    return _signature(function).bind(*args, **kwargs)


def _refuse_complex(op: str, *things: Any) -> None:
    if has_complex(things):
        raise DTypeError(f"{op}: only the values may be complex, not an index or a setting")


# Views


def _stand_in(input: Tensor, layout: Layout | None = None) -> Tensor:
    """A real tensor of the same shape, on which a view op shows what it would do. It is never read."""
    return alias(as_real(input), layout or dense(tuple(input.shape)))


def _reshaping(method: str, function: Op, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    others = [_stand_in(x) if is_complex(x) else x for x in args]
    if not is_complex(input):  # as in `x.view_as(z)`
        return function(input, *others, **kwargs)
    return from_pairs(getattr(input._pairs, method)(*function(_stand_in(input), *others, **kwargs).shape, 2))


def _view(function: Op, input: Tensor, *args: Any, dtype: Any = None) -> Tensor:
    if dtype is None and not (args and isinstance(args[0], DType)):
        _refuse_complex("view", args)
        return _reshaping("view", function, input, *args)
    dtype = dtype or args[0]
    if dtype is input.dtype:
        return input[...]
    real = input if input._pairs is None else input._pairs.view(*input.shape[:-1], -1)
    real = real.view(PART_DTYPES.get(dtype, dtype))
    return from_pairs(real.unflatten(-1, (-1, 2))) if dtype.is_complex else real


def _permuting(function: Op, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    numbered = _stand_in(input, Layout(tuple(input.shape), tuple(range(input.ndim)), 0))
    return from_pairs(as_real(input).permute(*function(numbered, *args, **kwargs).stride(), input.ndim))


def _on_pairs(function: Op, *args: Any, **kwargs: Any) -> Any:
    """For ops that leave alone every dimension that they do not name."""
    bound = _bound(function, args, kwargs)
    bound.apply_defaults()
    (first, input), *rest = bound.arguments.items()
    _refuse_complex(function.__name__, [value for _, value in rest])
    bound.arguments[first] = input._pairs
    for name, value in rest:
        if name in ("dim", "dim1", "dim2", "dimension"):
            if not input.ndim:
                raise ShapeError(f"{function.__name__}: a tensor of shape () has no dimensions")
            bound.arguments[name] = as_dim(function.__name__, _stand_in(input), value)
    made = function(*bound.args, **bound.kwargs)
    if made is input._pairs:
        return input
    if function.__name__ in ("diagonal", "unfold"):  # which add a last dimension
        made = made.transpose(-2, -1)
    return from_pairs(made) if is_tensor(made) else tuple(map(from_pairs, made))


def _broadcast_tensors(function: Op, *tensors: Tensor) -> tuple[Tensor, ...]:
    shaped = function(*map(_stand_in, tensors))
    return tuple(each.expand(other.shape) for each, other in zip(tensors, shaped, strict=True))


# Ops that are linear in their first argument, together with any of these

_VALUES = ("src", "source", "value", "values", "prepend", "append")


def _linear(function: Op, *args: Any, **kwargs: Any) -> Any:
    bound = _bound(function, args, kwargs)
    given = bound.arguments
    names = [name for n, name in enumerate(given) if (n == 0 or name in _VALUES) and given[name] is not None]
    if given.get("dtype") is not None:
        if given["dtype"] not in PART_DTYPES:
            raise DTypeError(f"{function.__name__}: complex numbers cannot give {given['dtype']}")
        given["dtype"] = PART_DTYPES[given["dtype"]]
    _refuse_complex(function.__name__, [value for name, value in given.items() if name not in names])
    if given.get("reduce") not in (None, "add"):
        raise DTypeError(f"{function.__name__}: complex numbers can only be added")
    groups = {name: isinstance(given[name], list | tuple) for name in names}
    operands = {name: list(given[name]) if groups[name] else [given[name]] for name in names}
    halves = iter(split(*[each for group in operands.values() for each in group]))
    pairs = {name: [_both(*next(halves)) for _ in group] for name, group in operands.items()}
    results = []
    for side in (0, 1):
        for name, group in pairs.items():
            given[name] = [each[side] for each in group] if groups[name] else group[0][side]
        results.append(function(*bound.args, **bound.kwargs))
    return joined(*results) if is_tensor(results[0]) else tuple(map(joined, *results))


def _both(real: Any, imag: Any) -> tuple[Any, Any]:
    if imag is None:
        imag = real.new_zeros(()).expand(real.shape) if is_tensor(real) else 0.0
    return real, imag


def _of_truth(function: Op, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    _refuse_complex(function.__name__, args)
    return function(input.bool(), *args, **kwargs)


def _l1_loss(function: Op, input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    _refuse_complex("l1_loss", args, list(kwargs.values()))
    gaps = (input - target).abs()
    return function(gaps, gaps.new_zeros(()).expand(gaps.shape), *args, **kwargs)


def _as_it_is(function: Op, *args: Any, **kwargs: Any) -> Any:
    """For ops that are made of public methods, and whose formulas hold for complex numbers."""
    return function(*args, **kwargs)


# Products


def _product(function: Op, *args: Any, **kwargs: Any) -> Tensor:
    """For ops that are linear in each of their first two arguments, but for a `bias`."""
    bound = _bound(function, args, kwargs)
    given = bound.arguments
    (first, x), (second, y), *_ = given.items()
    bias = given.get("bias")
    if bias is not None:
        given["bias"] = None

    def product(a: Tensor, b: Tensor) -> Tensor:
        given[first], given[second] = a, b
        return function(*bound.args, **bound.kwargs)

    out = bilinear(product, *split(x, y))
    spatial = y.ndim - 2 if function.__name__.startswith("conv") else 0
    return out if bias is None else out + bias.reshape(-1, *[1] * spatial)


def _addmm(
    function: Op, input: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    product = (left.mm(right) if function.__name__ == "addmm" else left.bmm(right)) * alpha
    return product if beta == 0 else product + input.expand(product.shape) * beta


def _einsum(function: Op, equation: str, *operands: Any) -> Tensor:
    """Two operands at a time, since each complex one doubles the real products."""
    tensors = list(operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands)
    if len(tensors) == 1:
        return joined(*(function(equation, part) for part in split(*tensors)[0]))
    inputs, arrow, output = str(equation).replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(tensors) == 2 or len(terms) != len(tensors):
        return bilinear(lambda a, b: function(equation, a, b, *tensors[2:]), *split(*tensors[:2]))
    if not arrow:
        output = "..." + "".join(sorted(x for x, n in Counter(inputs).items() if n == 1 and x.isalpha()))
    both, needed = terms[0] + terms[1], output + "".join(terms[2:])
    kept = "..." * ("..." in both) + "".join(x for x in dict.fromkeys(both) if x.isalpha() and x in needed)
    step = f"{terms[0]},{terms[1]}->{kept}"
    first = (
        _einsum(function, step, *tensors[:2]) if has_complex(tensors[:2]) else function(step, *tensors[:2])
    )
    return _einsum(function, f"{','.join([kept, *terms[2:]])}->{output}", first, *tensors[2:])


# Making and filling


def _tensor(function: Op, data: Any, *, requires_grad: bool = False, **options: Any) -> Tensor:
    dtype, device = options.get("dtype"), options.get("device")
    if is_tensor(data):
        return data.detach().to(device=device, dtype=dtype, copy=True).requires_grad_(requires_grad)
    if dtype is not None and dtype not in PART_DTYPES:
        raise DTypeError(f"tensor: {as_dtype('tensor', dtype, dtype)} cannot hold complex numbers")
    array = np.asarray(data)
    part = PART_DTYPES.get(dtype, None if isinstance(data, np.ndarray) else summed_as(get_default_dtype()))
    pairs = creation.tensor(np.stack([array.real, array.imag], -1), dtype=part, device=device)
    return from_pairs(pairs.requires_grad_(requires_grad))


def _factory(
    function: Op, *args: Any, dtype: Any = None, requires_grad: bool = False, **kwargs: Any
) -> Tensor:
    name = function.__name__
    if name.startswith("new_") or name.endswith("_like"):
        model = args[0] if args else kwargs.pop("input")
        dtype, args = dtype or model.dtype, (_stand_in(model), *args[1:])
    if dtype is not None and dtype not in PART_DTYPES:
        as_dtype(name, dtype, dtype)
        if has_complex([*args, *kwargs.values()]):
            raise DTypeError(f"{name}: {dtype} cannot hold a complex number")
        return function(*args, dtype=dtype, requires_grad=requires_grad, **kwargs)
    bound = _bound(function, args, kwargs | {"dtype": PART_DTYPES.get(dtype, part_dtype([]))})
    numbers = {x: bound.arguments[x] for x in ("fill_value", "start", "end") if x in bound.arguments}
    made = []
    for side in (0, 1):
        bound.arguments.update({x: _both(*split(value)[0])[side] for x, value in numbers.items()})
        _refuse_complex(name, bound.args)
        is_zero = side and not numbers and "rand" not in name
        made.append(None if is_zero else function(*bound.args, **bound.kwargs))
    out = join(*made)  # type: ignore[arg-type]
    return (out * math.sqrt(0.5) if "randn" in name else out).requires_grad_(requires_grad)


def _copy(function: Op, input: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    if not is_complex(input):
        if not is_tensor(src):
            raise DTypeError(f"{function.__name__}: a tensor of {input.dtype} cannot hold complex numbers")
        return input.copy_(src.to(input.dtype))
    pairs = as_real(input)
    pairs.copy_(as_real(as_complex(src, pairs.dtype, input.device).expand(input.shape)))
    return input


def _fill(function: Op, input: Tensor, value: Any) -> Tensor:
    return _copy(function, input, value)


def _each_part(function: Op, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    _refuse_complex(function.__name__, args)
    function(as_real(input), *args, **kwargs)
    return input


def _normal(function: Op, input: Tensor, mean: float = 0.0, std: float = 1.0, **options: Any) -> Tensor:
    return _each_part(function, input, mean, std * math.sqrt(0.5), **options)


def _resize(function: Op, input: Tensor, *sizes: Any) -> Tensor:
    function(as_real(input), *as_shape("resize_", sizes), 2)
    return input


def _elementwise(function: Op, *args: Any, **kwargs: Any) -> Any:
    if function.__name__ in ("nan_to_num", "norm"):
        _refuse_complex(
            function.__name__, args[1:], [x for name, x in kwargs.items() if name not in ("input", "dtype")]
        )
    return getattr(arithmetic, function.__name__)(*args, **kwargs)


_TABLE: list[tuple[Op, str]] = [
    (_elementwise, " ".join(arithmetic.__all__)),
    (partial(_reshaping, "reshape"), "reshape reshape_as flatten unflatten squeeze unsqueeze ravel"),
    (partial(_reshaping, "view"), "view_as"),
    (partial(_reshaping, "expand"), "expand expand_as"),
    (_view, "view"),
    (_permuting, "permute transpose t movedim"),
    (_on_pairs, "clone contiguous narrow select split chunk tensor_split unbind diagonal unfold"),
    (_broadcast_tensors, "broadcast_tensors"),
    (_linear, "sum mean cumsum diff trace cat stack hstack vstack dstack column_stack block_diag meshgrid"),
    (_linear, "pad roll flip fliplr flipud rot90 repeat tile repeat_interleave tril triu diag diag_embed"),
    (_linear, "gather take take_along_dim index_select masked_select scatter scatter_add index_add"),
    (_linear, "index_copy index_fill index_put masked_scatter diagflat trapezoid"),
    (_of_truth, "any all nonzero count_nonzero logical_not"),
    (_product, "matmul mm bmm mv dot outer inner kron tensordot F.linear F.conv1d F.conv2d F.conv3d"),
    (_product, "F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d"),
    (_linear, "F.unfold F.fold F.pixel_shuffle F.pixel_unshuffle"),
    (_l1_loss, "F.l1_loss"),
    (_addmm, "addmm baddbmm"),
    (_einsum, "einsum"),
    (_as_it_is, "as_tensor new_tensor"),
    (_tensor, "tensor"),
    (_factory, "zeros ones empty full eye linspace rand randn new_zeros new_ones new_full"),
    (_factory, "zeros_like ones_like full_like rand_like randn_like"),
    (_copy, "copy_"),
    (_fill, "fill_"),
    (_resize, "resize_"),
    (_each_part, "zero_ uniform_"),
    (_normal, "normal_"),
]
FORMS = {name: form for form, names in _TABLE for name in names.split()}
