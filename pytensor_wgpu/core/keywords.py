"""What PyTorch's ops take beyond the parameters of ours: `out=`, memory options, other names and orders.

`boundary.py` comes here only for a call that does not fit the op's own signature.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import ArgumentError, DTypeError
from ..ir.dtypes import category
from .dispatch import is_tensor
from .ops.formats import in_format, strided

Call = tuple[tuple[Any, ...], dict[str, Any]]

# A keyword stands for the first of these parameters that the op has.
_SPELLINGS = {
    "axis": ("dim",),
    "keepdims": ("keepdim",),
    "axis0": ("dim0",),
    "axis1": ("dim1",),
    "x": ("input",),
    "a": ("input",),
    "x1": ("input",),
    "x2": ("other",),
    "self": ("input",),
    "input": ("A", "x"),
    "from": ("low",),
    "from_": ("low",),
    "to": ("high",),
    "sections": ("indices_or_sections",),
    "indices": ("indices_or_sections",),
}
_SPELLINGS_BY_OP = {
    ("dot", "other"): "tensor",
    ("copy_", "other"): "src",
    ("from_numpy", "ndarray"): "array",
}
_SIZES = ("size", "shape", "repeats", "dims")  # names for the `*sizes` of `view`, `repeat` and the like
_MEMORY_OPTIONS = ("memory_format", "layout", "pin_memory")
_OPTIONS = ("dtype", "device", "requires_grad", "generator", "size")  # what `**options` may hold
# Old programs put factors first, as in `p.add_(-lr, step)`. By the count of arguments, these are keywords.
_PRODUCT_FACTORS = {4: ("beta",), 5: ("beta", "alpha")}
_LEADING_FACTORS: dict[str, dict[int, tuple[str, ...]]] = {
    "add": {3: ("alpha",)},
    "sub": {3: ("alpha",)},
    "addcmul": {4: ("value",)},
    "addcdiv": {4: ("value",)},
    **dict.fromkeys(("addmm", "addmv", "addr", "addbmm", "baddbmm"), _PRODUCT_FACTORS),
}


def reordered(op: str, most: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """A call with more than the `most` positional arguments that the op has, in the op's own form."""
    if op in ("squeeze", "squeeze_", "count_nonzero"):  # their dims may come one by one
        return (args[0], args[1:]), kwargs
    names = _LEADING_FACTORS.get(op.removesuffix("_"), {}).get(len(args))
    if names is None:
        raise DTypeError(f"{op}: expected at most {most} positional arguments, got {len(args)}")
    first, second, *rest = args
    if names[0] == "beta" and not is_tensor(first):  # the function's beta comes before its input
        first, second = second, first
    others = [second, *rest]
    return (first, *others[len(names) :]), kwargs | dict(zip(names, others, strict=False))


def call_with_extras(
    op: str,
    function: Callable[..., Any],
    parameters: Mapping[str, inspect.Parameter],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Calls `function`, the guarded op, with keywords that it knows, and applies the others itself."""
    kinds = {each.kind for each in parameters.values()}
    has_options = inspect.Parameter.VAR_KEYWORD in kinds
    is_factory = has_options or "device" in parameters
    known, extras = {}, {}
    for name, value in kwargs.items():
        if name in keywords_of(parameters):
            known[name] = value
        elif name == "out" or (name in _MEMORY_OPTIONS and (is_factory or op in ("clone", "resize_"))):
            extras[name] = value
        elif name in _SIZES and inspect.Parameter.VAR_POSITIONAL in kinds:
            args = (*args, value)
        else:
            meant = (*_SPELLINGS.get(name, ()), _SPELLINGS_BY_OP.get((op, name)))
            if (found := next((each for each in meant if each in parameters), None)) is None:
                raise DTypeError(f"{op}: there is no argument {name!r}")
            known[found] = value
    if extras.get("layout") not in (None, strided):
        raise ArgumentError(f"{op}: the only layout is pw.strided, got {extras['layout']!r}")
    out = extras.get("out")
    if is_factory and is_tensor(out):
        known |= {name: getattr(out, name) for name in ("dtype", "device") if known.get(name) is None}
    result = function(*args, **known)
    if (arranged := in_format(op, result, extras.get("memory_format"))) is not result:
        result = arranged.detach().requires_grad_(result.requires_grad) if is_factory else arranged
    return result if out is None else _written(op, result, out)


def keywords_of(parameters: Mapping[str, inspect.Parameter]) -> set[str]:
    """The keywords that an op takes as they are."""
    names: set[str] = set()
    for name, each in parameters.items():
        if each.kind is each.VAR_KEYWORD:
            names.update(_OPTIONS)
        elif each.kind is not each.VAR_POSITIONAL:
            names.add(name)
    return names


def _written(op: str, result: Any, out: Any) -> Any:
    if isinstance(result, tuple):
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise DTypeError(f"{op}: out must be a tuple of {len(result)} tensors")
        parts = [_written(op, *pair) for pair in zip(result, out, strict=True)]
        return type(result)(*parts) if hasattr(result, "_fields") else tuple(parts)
    if not is_tensor(result) or not is_tensor(out):
        raise DTypeError(f"{op}: a {type(result).__name__} cannot be written to out, a {type(out).__name__}")
    if category(result.dtype) > category(out.dtype):
        raise DTypeError(f"{op}: the {result.dtype} result cannot be stored in out, of {out.dtype}")
    return out.resize_(result.shape).copy_(result)
