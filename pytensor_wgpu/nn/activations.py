"""Activations. Only PReLU has parameters, and all but GLU keep their input's shape."""

from __future__ import annotations

from typing import Literal

from .. import functional as F
from ..core import Tensor
from ..core.ops.checks import as_int, expect_choice
from ..core.ops.creation import full
from ..functional.activations import dim_by_rank
from ..ir.dtypes import DType
from .init import constant_
from .module import Module
from .parameter import Parameter

__all__ = [
    "ReLU", "LeakyReLU", "PReLU", "ELU", "GELU", "SiLU", "Mish", "ReLU6", "Hardtanh", "Sigmoid", "LogSigmoid",
    "Tanh", "Softplus", "Softmax", "LogSoftmax", "GLU", "SELU", "Hardsigmoid", "Hardswish", "CELU", "RReLU",
    "Threshold", "Softsign", "Tanhshrink", "Hardshrink", "Softshrink", "Softmin", "Softmax2d",
]  # fmt: skip


class _InPlace(Module):
    _repr_fields = "inplace=?False"

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class ReLU(_InPlace):
    """Keeps what is positive: `max(x, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class LeakyReLU(_InPlace):
    """A ReLU with a small slope: `x` where it is positive, and `negative_slope * x` elsewhere."""

    _repr_fields = "negative_slope= inplace=?False"

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Module):
    """A leaky ReLU that learns its slope: one in all, or one for each channel of `(N, C, ...)`."""

    _repr_fields = "num_parameters="

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = as_int("PReLU", "num_parameters", num_parameters, 1), init
        self.weight = Parameter(full((num_parameters,), float(init), device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class ELU(_InPlace):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    _repr_fields = "alpha= inplace=?False"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class GELU(Module):
    """A smooth ReLU: `x * Φ(x)`, with Φ the normal distribution function or its "tanh" approximation."""

    _repr_fields = "approximate=!"

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        super().__init__()
        expect_choice("GELU", "approximate", approximate, ("none", "tanh"))
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class SiLU(_InPlace):
    """A smooth ReLU, also called swish: `x * sigmoid(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class Mish(_InPlace):
    """A smooth ReLU: `x * tanh(softplus(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class Hardtanh(_InPlace):
    """Clamps to between `min_val` and `max_val`."""

    _repr_fields = "min_val= max_val= inplace=?False"

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """A ReLU with a ceiling: `min(max(x, 0), 6)`."""

    _repr_fields = "inplace=?False"

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class Sigmoid(Module):
    """Squashes to between 0 and 1: `1 / (1 + exp(-x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class LogSigmoid(Module):
    """`log(sigmoid(x))`, without underflow."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Tanh(Module):
    """Squashes to between -1 and 1: `tanh(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class Softplus(Module):
    """A smooth ReLU that stays positive: `log(1 + exp(beta * x)) / beta`."""

    _repr_fields = "beta= threshold="

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class _AlongDim(Module):
    _repr_fields = "dim="

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_AlongDim):
    """Turns scores into probabilities along `dim`: `exp(x) / sum(exp(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, dim_by_rank(input, self.dim))


class LogSoftmax(_AlongDim):
    """Turns scores into log-probabilities along `dim`: `x - log(sum(exp(x)))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, dim_by_rank(input, self.dim))


class GLU(Module):
    """A gated linear unit: the first half along `dim`, times the sigmoid of the second."""

    _repr_fields = "dim="

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class SELU(_InPlace):
    """An ELU scaled so that activations keep a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class Hardsigmoid(_InPlace):
    """A piecewise linear sigmoid: `relu6(x + 3) / 6`."""

    _repr_fields = ""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_InPlace):
    """A SiLU that needs no exponential: `x * hardsigmoid(x)`."""

    _repr_fields = ""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class CELU(_InPlace):
    """An ELU whose slope is continuous: `alpha * (exp(x / alpha) - 1)` where `x` is negative."""

    _repr_fields = "alpha= inplace=?False"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class RReLU(_InPlace):
    """A leaky ReLU whose slopes are drawn between `lower` and `upper` while training."""

    _repr_fields = "lower= upper= inplace=?False"

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Threshold(_InPlace):
    """`x` where it exceeds `threshold`, and `value` elsewhere."""

    _repr_fields = "threshold= value= inplace=?False"

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class _Shrink(Module):
    _repr_fields = "lambd"

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd


class Hardshrink(_Shrink):
    """`x` where `|x|` exceeds `lambd`, and 0 elsewhere."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(_Shrink):
    """`x` moved toward 0 by `lambd`, and 0 where `|x|` is less."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class Tanhshrink(Module):
    """`x - tanh(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class Softsign(Module):
    """Squashes to between -1 and 1: `x / (1 + |x|)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class Softmin(_AlongDim):
    """`softmax(-x)` along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, dim_by_rank(input, self.dim))


class Softmax2d(Module):
    """A softmax over the channels of each pixel of `(N, C, H, W)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, -3)
