"""The other forms of ops: NumPy's names for them, and those that work in place."""

from __future__ import annotations

from . import (
    arithmetic,
    derived,
    elementary,
    joining,
    matmul,
    products,
    reductions,
    scans,
    scattering,
    statistics,
    unary,
    views,
)
from .mutation import in_place

__all__ = [
    "absolute", "negative", "fix", "arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh",
    "subtract", "multiply", "divide", "true_divide", "greater", "greater_equal", "less", "less_equal",
    "not_equal", "swapaxes", "swapdims", "moveaxis", "concatenate", "row_stack", "ger", "trapz",
]  # fmt: skip

absolute, negative, fix = unary.abs, unary.neg, unary.trunc
arcsin, arccos, arctan, arctan2 = unary.asin, unary.acos, unary.atan, arithmetic.atan2
arcsinh, arccosh, arctanh = elementary.asinh, elementary.acosh, derived.atanh
subtract, multiply = arithmetic.sub, arithmetic.mul
divide = true_divide = arithmetic.div
greater, greater_equal, less, less_equal = arithmetic.gt, arithmetic.ge, arithmetic.lt, arithmetic.le
not_equal = arithmetic.ne
swapaxes = swapdims = views.transpose
moveaxis = views.movedim
concatenate, row_stack = joining.cat, derived.vstack
ger, trapz = matmul.outer, scans.trapezoid

# Those with no in-place form beside their definition.
_IN_PLACE = {
    unary: "trunc frac square reciprocal exp2 expm1 log2 log10 log1p sin cos tan asin acos atan erf",
    arithmetic: "fmod atan2 eq ne lt le gt ge bitwise_not logical_and logical_or logical_xor logical_not",
    elementary: "copysign",
    reductions: "cumsum",
    derived: "addmm baddbmm cumprod logit atanh",
    products: "addmv addr",
    statistics: "renorm",
    scattering: "scatter_reduce index_reduce index_put index_fill masked_scatter",
}
_IN_PLACE_NAMES = {
    "clip": "clamp",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
}


class Methods:
    """Filled in below."""


for _name in set(__all__) - {"concatenate", "row_stack", "trapz"}:
    setattr(Methods, _name, globals()[_name])
for _name, _meant in _IN_PLACE_NAMES.items():
    setattr(Methods, f"{_name}_", getattr(arithmetic.Methods, f"{_meant}_"))
for _module, _names in _IN_PLACE.items():
    for _name in _names.split():
        setattr(Methods, f"{_name}_", in_place(getattr(_module, _name)))
