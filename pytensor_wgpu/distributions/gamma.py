"""The distributions that are drawn from gamma numbers. Gradients flow through their draws too."""

# ruff: noqa: RUF012  (`arg_constraints` is a plain class attribute, as subclasses expect)

from __future__ import annotations

import math

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange
from ..core.ops.joining import stack
from ..core.ops.sampling import gamma_cdf, log_standard_gamma, standard_gamma
from ..errors import ShapeError
from ..ir.dtypes import finfo
from . import constraints
from .distribution import BuiltIn, Parameter, Shape
from .exponential_family import ExponentialFamily
from .utils import as_floats


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the multivariate beta function, over the last dimension."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Gamma(BuiltIn, ExponentialFamily):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`, from 0 on."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = as_floats(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        drawn = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return drawn.clamp(min=finfo(drawn.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        alpha, value = as_floats(self.concentration, self._checked(value))
        return (
            alpha.xlogy(self.rate)
            + (alpha - 1).xlogy(value)
            - self.rate * value
            - self.concentration.lgamma()
        )

    def cdf(self, value: Tensor) -> Tensor:
        return gamma_cdf(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return alpha - self.rate.log() + alpha.lgamma() + (1 - alpha) * alpha.digamma()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    arg_constraints = {"df": constraints.positive}
    _BATCHED = ("concentration", "rate")

    def __init__(self, df: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


class Dirichlet(BuiltIn, ExponentialFamily):
    """Shares that sum to 1 along the last dimension, of density `prod(x ** (concentration - 1))`, scaled."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        (self.concentration,) = as_floats(concentration)
        if not (shape := self.concentration.shape):
            raise ShapeError("Dirichlet: concentration needs a dimension of shares")
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = arange(excess.shape[-1], device=excess.device) == 0  # then every corner is a peak
        excess = where((self.concentration < 1).all(-1, keepdim=True), corner.to(excess.dtype), excess)
        return excess / excess.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        alpha, total = self.concentration, self.concentration.sum(-1, keepdim=True)
        return alpha * (total - alpha) / (total.square() * (total + 1))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        # In logarithms, since for small concentrations all the gamma numbers may underflow.
        logs = log_standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        limits = finfo(dtype := self.concentration.dtype)
        return (
            (logs - logs.logsumexp(-1, keepdim=True)).exp().clamp(limits.tiny, 1 - limits.eps / 2).to(dtype)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        alpha = self.concentration
        mean_logs = alpha.digamma() - alpha.sum(-1, keepdim=True).digamma()
        return log_beta(alpha) - ((alpha - 1) * mean_logs).sum(-1)


class Beta(BuiltIn, ExponentialFamily):
    """A density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)` on [0, 1]."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = as_floats(concentration1, concentration0)
        self._dirichlet = Dirichlet(stack([self.concentration1, self.concentration0], -1), False)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0].contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(BuiltIn):
    """`loc + scale * t`, where `t` has Student's distribution with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self, df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, self.loc, self.scale = as_floats(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / where(self.df > 2, self.df - 2, 1.0)
        return where(self.df > 1, where(self.df > 2, finite, math.inf), math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        half = (self.df / 2).expand(self._extended_shape(sample_shape))
        return (
            self.loc + self.scale * self._normal(sample_shape, half) * (standard_gamma(half) / half).rsqrt()
        )

    def _log_normaliser(self) -> Tensor:
        gammas = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (math.pi * self.df).log() / 2 + gammas

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_normaliser()

    def entropy(self) -> Tensor:
        above = (self.df + 1) / 2
        return self._log_normaliser() + above * (above.digamma() - (self.df / 2).digamma())
