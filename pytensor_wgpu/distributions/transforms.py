"""Invertible functions, for `TransformedDistribution` and for parameters that must stay in a set."""

from __future__ import annotations

import math
from typing import Any

from .. import functional as F
from .. import linalg
from ..core import Tensor
from ..core.ops.checks import broadcast_shapes
from ..core.ops.creation import arange, full_like
from ..errors import ShapeError
from ..ir.dtypes import finfo
from ..ir.layout import Size
from . import constraints
from .distribution import Distribution, Parameter, Shape
from .piecewise import CatTransform, StackTransform
from .transform import ComposeTransform, IndependentTransform, ReshapeTransform, Transform, with_event_dim
from .utils import as_floats, sum_rightmost, tril_matrix_to_vec, vec_to_tril_matrix

__all__ = [
    "Transform", "ComposeTransform", "IndependentTransform", "ReshapeTransform", "identity_transform",
    "AbsTransform", "AffineTransform", "ExpTransform", "PowerTransform", "SigmoidTransform",
    "SoftplusTransform", "TanhTransform", "SoftmaxTransform", "StickBreakingTransform",
    "LowerCholeskyTransform", "CumulativeDistributionTransform", "CorrCholeskyTransform",
    "PositiveDefiniteTransform", "CatTransform", "StackTransform",
]  # fmt: skip

identity_transform = ComposeTransform([])
identity_transform.__doc__ = "The transform that changes nothing."


class _Fixed(Transform):
    """It has no parameters, so all of a kind are equal."""

    domain: Any = constraints.real

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    __hash__ = object.__hash__


class ExpTransform(_Fixed):
    """`exp(x)`."""

    codomain, bijective, sign = constraints.positive, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _inside_unit_interval(x: Tensor) -> Tensor:
    return x.clamp(finfo(x.dtype).tiny, 1 - finfo(x.dtype).eps)


class SigmoidTransform(_Fixed):
    """`sigmoid(x)`, kept away from 0 and 1 so that its inverse is finite."""

    codomain, bijective, sign = constraints.unit_interval, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        y = _inside_unit_interval(y)
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class SoftplusTransform(_Fixed):
    """`log(1 + exp(x))`."""

    codomain, bijective, sign = constraints.positive, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Fixed):
    """`tanh(x)`. It rounds to ±1 far out, so give it a `cache_size` of 1 for the `log_prob` of samples."""

    codomain, bijective, sign = constraints.interval(-1.0, 1.0), True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + F.logsigmoid(2 * x) + F.logsigmoid(-2 * x)


class AbsTransform(_Fixed):
    """`abs(x)`. Its inverse changes nothing."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(_Fixed):
    """The softmax over the last dimension. It is not one to one; `StickBreakingTransform` is."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(_Fixed):
    """From n numbers to n + 1 shares: each breaks a part off what is left. Zeros give equal shares."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    def _offsets(self, like: Tensor) -> Tensor:
        return arange(like.shape[-1], 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        parts = _inside_unit_interval((x - self._offsets(x)).sigmoid())
        return F.pad(parts, (0, 1), value=1) * F.pad((1 - parts).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        shares = y[..., :-1]
        left = (1 - shares.cumsum(-1)).clamp(min=finfo(y.dtype).tiny)
        return shares.log() - left.log() + self._offsets(shares)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (F.logsigmoid(self._offsets(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_Fixed):
    """From any square matrix to its lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """From any square matrix to `L @ L.mT`, where L is its `LowerCholeskyTransform`."""

    codomain: Any = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        lower = super()._call(x)
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(linalg.cholesky(y))


class CorrCholeskyTransform(_Fixed):
    """From n (n - 1) / 2 numbers to the Cholesky factor of a correlation matrix of n rows.

    The `tanh` of each is the signed share that an element takes of what is left of its row's length.
    """

    domain, codomain, bijective = constraints.real_vector, constraints.corr_cholesky, True

    def _call(self, x: Tensor) -> Tensor:
        size, bound = self.forward_shape(x.shape)[-1], 1 - finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(-bound, bound), -1)
        left = F.pad((1 - shares.square()).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1)
        return (shares + x.new_ones(size).diag_embed()) * left

    def _left(self, y: Tensor) -> Tensor:
        """For each number, the square of the length that its row has left."""
        return tril_matrix_to_vec(y.square().flip(-1).cumsum(-1).flip(-1), -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._left(y).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._left(y).log() / 2 + TanhTransform().log_abs_det_jacobian(x, x.tanh())).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        size = math.isqrt(2 * shape[-1]) + 1 if shape else 0
        if not size or size * (size - 1) != 2 * shape[-1]:
            raise ShapeError(f"CorrCholeskyTransform: expected n (n - 1) / 2 numbers, got shape {shape}")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))


class _WithParameters(Transform):
    bijective = True

    def _operands(self) -> list[Any]:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _WithParameters) or type(other) is not type(self):
            return False
        for own, theirs in zip(self._operands(), other._operands(), strict=True):
            is_same = own is theirs or own == theirs
            if not (is_same.all() if isinstance(is_same, Tensor) else is_same):
                return False
        return True

    __hash__ = object.__hash__

    def forward_shape(self, shape: Shape) -> Shape:
        shapes = [each.shape for each in self._operands() if isinstance(each, Tensor)]
        return Size(broadcast_shapes(type(self).__name__, [tuple(shape), *shapes]))

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class AffineTransform(_WithParameters):
    """`loc + scale * x`, for events of `event_dim` dimensions. `cache_size` is as in `Transform`."""

    def __init__(self, loc: Parameter, scale: Parameter, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = with_event_dim(constraints.real, event_dim)

    def _operands(self) -> list[Any]:
        return [self.loc, self.scale]

    @property
    def sign(self) -> Any:
        return (
            self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)
        )

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        logs = (self.scale if isinstance(self.scale, Tensor) else full_like(x, self.scale)).abs().log()
        return sum_rightmost(logs.expand(self.forward_shape(x.shape)), self.event_dim)


class PowerTransform(_WithParameters):
    """`x ** exponent`, for positive `x`. `cache_size` is as in `Transform`."""

    domain = codomain = constraints.positive

    def __init__(self, exponent: Parameter, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = as_floats(exponent)

    def _operands(self) -> list[Any]:
        return [self.exponent]

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class CumulativeDistributionTransform(Transform):
    """The `cdf` of `distribution`. `cache_size` is as in `Transform`."""

    codomain, bijective, sign = constraints.unit_interval, True, 1

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
