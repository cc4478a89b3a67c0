"""Elementwise ops in ONNX's own. One that has no rule here is exported as its composed form."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...ir.dtypes import DType, bool_, float32, int32
from .builder import Builder

# fmt: off
_DIRECT = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "maximum": "Max", "minimum": "Min",
    "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "neg": "Neg", "abs": "Abs",
    "floor": "Floor", "ceil": "Ceil", "round": "Round", "exp": "Exp", "log": "Log", "sqrt": "Sqrt",
    "sin": "Sin", "cos": "Cos", "tanh": "Tanh", "sigmoid": "Sigmoid", "erf": "Erf",
    "isnan": "IsNaN", "isinf": "IsInf",
}
# fmt: on
_LOGICAL = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_COMPARISONS = ("eq", "ne", "lt", "le")
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def lacks_arithmetic(dtype: DType) -> bool:
    """ONNX does none on booleans, and runtimes little on small integers."""
    return dtype is bool_ or dtype.is_small_integer


class Elementwise:
    """For inputs of one dtype. Those ops that ONNX lacks are the methods."""

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self._b, self._dtype = builder, dtype

    @classmethod
    def has_rule(cls, name: str) -> bool:
        return name in _DIRECT or name in _LOGICAL or hasattr(cls, name)

    def apply(self, name: str, *inputs: str) -> str:
        b = self._b
        if name in _LOGICAL:
            return b("Bitwise" * (self._dtype is not bool_) + _LOGICAL[name], *inputs)
        if lacks_arithmetic(self._dtype):
            result = Elementwise(b, int32).apply(name, *(b.cast(each, int32) for each in inputs))
            return result if name in _COMPARISONS else b.cast(result, self._dtype)
        if self._dtype is not float32 and name in ("floor", "ceil", "round", "trunc"):
            return inputs[0]
        if name in _DIRECT:
            return b(_DIRECT[name], *inputs)
        composed: Callable[..., str] = getattr(self, name)
        return composed(*inputs)

    def _with(self, op: str, x: str, number: float) -> str:
        return self._b(op, x, self._b.constant(number, self._dtype))

    def _where(self, condition: str, a: str | float, c: str | float) -> str:
        choices = (x if isinstance(x, str) else self._b.constant(x, self._dtype) for x in (a, c))
        return self._b("Where", condition, *choices)

    def ne(self, x: str, y: str) -> str:
        return self._b("Not", self._b("Equal", x, y))

    def sign(self, x: str) -> str:
        return self._where(self._with("Greater", x, 0), 1, self._where(self._with("Less", x, 0), -1, 0))

    def trunc(self, x: str) -> str:
        return self._where(self._with("Less", x, 0), self._b("Ceil", x), self._b("Floor", x))

    def rsqrt(self, x: str) -> str:
        return self._b("Reciprocal", self._b("Sqrt", x))

    def pow(self, x: str, y: str) -> str:
        return self._b("Pow", x, y)

    def fmod(self, x: str, y: str) -> str:
        return self._b("Mod", x, y, fmod=1)

    def remainder(self, x: str, y: str) -> str:
        b = self._b
        if self._dtype is not float32:
            return b("Mod", x, y)
        rest = self.fmod(x, y)
        is_opposite = self._with("Less", b("Mul", self.sign(rest), self.sign(y)), 0)
        return self._where(is_opposite, b("Add", rest, y), rest)

    def trunc_divide(self, x: str, y: str) -> str:
        quotient = self._b("Div", x, y)
        return self.trunc(quotient) if self._dtype == float32 else quotient

    def floor_divide(self, x: str, y: str) -> str:
        b = self._b
        quotient = b("Div", b("Sub", x, self.remainder(x, y)), y)
        if self._dtype is not float32:
            return quotient
        return self._where(b("IsNaN", quotient), b("Floor", b("Div", x, y)), b("Round", quotient))

    def atan2(self, y: str, x: str) -> str:
        b = self._b
        angle = self._where(self._with("Equal", y, 0), 0, b("Atan", b("Div", y, x)))
        turn = self._where(self._with("Less", y, 0), -math.pi, math.pi)
        return self._where(self._with("Less", x, 0), b("Add", angle, turn), angle)

    def expm1(self, x: str) -> str:
        series = self._b("Mul", x, self._with("Add", self._b("Mul", x, self._slope(x, 1 / 6, 1 / 2)), 1))
        return self._near_zero(x, series, self._with("Sub", self._b("Exp", x), 1))

    def log1p(self, x: str) -> str:
        series = self._b("Mul", x, self._with("Add", self._b("Mul", x, self._slope(x, 1 / 3, -1 / 2)), 1))
        return self._near_zero(x, series, self._b("Log", self._with("Add", x, 1)))

    def _slope(self, x: str, factor: float, intercept: float) -> str:
        return self._with("Add", self._with("Mul", x, factor), intercept)

    def _near_zero(self, x: str, series: str, otherwise: str) -> str:
        """Where adding 1 would lose the digits of x."""
        return self._where(self._with("Less", self._b("Abs", x), 0.02), series, otherwise)

    def _normal_cdf(self, x: str) -> str:
        erf = self._b("Erf", self._with("Div", x, math.sqrt(2)))
        return self._with("Mul", self._with("Add", erf, 1), 0.5)

    def hardswish(self, x: str) -> str:
        return self._b("HardSwish", x)

    def gelu(self, x: str) -> str:
        return self._b("Mul", x, self._normal_cdf(x))

    def gelu_slope(self, x: str) -> str:
        b = self._b
        density = self._with("Div", b("Exp", self._with("Mul", b("Mul", x, x), -0.5)), math.sqrt(2 * math.pi))
        return b("Add", self._normal_cdf(x), b("Mul", x, density))

    def _gelu_gate(self, x: str) -> str:
        b = self._b
        inner = b("Mul", x, self._slope(b("Mul", x, x), _GELU_SCALE * _GELU_CUBIC, _GELU_SCALE))
        return self._slope(b("Tanh", inner), 0.5, 0.5)

    def gelu_tanh(self, x: str) -> str:
        return self._b("Mul", x, self._gelu_gate(x))

    def gelu_tanh_slope(self, x: str) -> str:
        b = self._b
        x = self._with("Min", self._with("Max", x, -20), 20)
        gate = self._gelu_gate(x)
        growth = self._slope(b("Mul", x, x), 6 * _GELU_SCALE * _GELU_CUBIC, 2 * _GELU_SCALE)
        return b("Add", gate, b.folded("Mul", [x, gate, self._slope(gate, -1, 1), growth]))
