"""Distributions of covariance and correlation matrices, and a normal vector with a covariance of low rank."""

# ruff: noqa: RUF012  (`arg_constraints` is a plain class attribute, as subclasses expect)

from __future__ import annotations

import math

from .. import linalg
from ..core import Tensor
from ..core.modes import no_grad
from ..core.ops.checks import broadcast_shapes
from ..core.ops.creation import arange
from ..core.ops.random import randn
from ..errors import ArgumentError, ShapeError
from . import constraints
from .continuous import LOG_SQRT_2PI
from .distribution import BuiltIn, Parameter, Shape
from .exponential_family import ExponentialFamily
from .gamma import Chi2
from .multivariate import MultivariateNormal, _inverse_of_lower, _times
from .utils import as_floats, lazy_property


def _steps(count: int, like: Tensor) -> Tensor:
    return arange(count, dtype=like.dtype, device=like.device)


def _half_log_det(lower: Tensor) -> Tensor:
    return lower.diagonal(0, -2, -1).log().sum(-1)


def _bartlett_factor(noise: Tensor, degrees: Tensor) -> Tensor:
    """Normal numbers below the diagonal, and on it the roots of chi-squared ones."""
    return noise.tril(-1) + Chi2(degrees.expand(noise.shape[:-1]), False).rsample().sqrt().diag_embed()


class LowRankMultivariateNormal(BuiltIn):
    """A normal vector of mean `loc`, and covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True
    _BATCHED = ("covariance_matrix", "precision_matrix", "scale_tril")

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        name, size = type(self).__name__, loc.shape[-1:]
        if not size or cov_factor.shape[-2:-1] != size or cov_diag.shape[-1:] != size:
            raise ShapeError(
                f"{name}: expected the shapes (..., n), (..., n, rank) and (..., n), "
                f"got {loc.shape}, {cov_factor.shape} and {cov_diag.shape}"
            )
        batch = broadcast_shapes(name, [loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1]])
        self.loc, self.cov_diag = loc.expand((*batch, -1)), cov_diag.expand((*batch, -1))
        self.cov_factor = cov_factor.expand((*batch, -1, -1))
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        super().__init__(batch, size, validate_args)
        # By Woodbury's identity, only this matrix of the rank's size needs to be factored.
        inner = (cov_factor.mT / cov_diag.unsqueeze(-2)) @ cov_factor
        self._capacitance_tril = linalg.cholesky(inner + inner.new_ones(inner.shape[-1]).diag_embed())

    def _correction(self) -> Tensor:
        """The precision is `diag(1 / cov_diag) - C.mT @ C`, for this C."""
        scaled = self._unbroadcasted_cov_factor.mT / self._unbroadcasted_cov_diag.unsqueeze(-2)
        return _inverse_of_lower(self._capacitance_tril) @ scaled

    def _half_log_det(self) -> Tensor:
        return _half_log_det(self._capacitance_tril) + self.cov_diag.log().sum(-1) / 2

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed()

    @lazy_property
    def precision_matrix(self) -> Tensor:
        correction = self._correction()
        return (1 / self.cov_diag).diag_embed() - correction.mT @ correction

    @lazy_property
    def scale_tril(self) -> Tensor:
        return linalg.cholesky(self.covariance_matrix)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self.cov_factor.square().sum(-1) + self.cov_diag

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        own, factor = self._normal(sample_shape, self.loc), self._unbroadcasted_cov_factor
        shared = randn((*own.shape[:-1], factor.shape[-1]), dtype=own.dtype, device=own.device)
        return self.loc + _times(factor, shared) + self.cov_diag.sqrt() * own

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self._checked(value) - self.loc
        distance = (gap.square() / self.cov_diag).sum(-1) - _times(self._correction(), gap).square().sum(-1)
        return -distance / 2 - self._half_log_det() - self._event_shape[0] * LOG_SQRT_2PI

    def entropy(self) -> Tensor:
        return self._half_log_det() + self._event_shape[0] * (0.5 + LOG_SQRT_2PI)


class Wishart(BuiltIn, ExponentialFamily):
    """The sum of `df` outer products of normal vectors of mean 0.

    Give one of their `covariance_matrix`, `precision_matrix` or `scale_tril`, as for `MultivariateNormal`.
    """

    arg_constraints = {"df": constraints.positive}
    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Parameter,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = covariance_matrix, precision_matrix, scale_tril
        given = [each for each in matrices if each is not None]
        if len(given) != 1 or given[0].ndim < 2:
            raise ArgumentError(
                "Wishart: give exactly one matrix: covariance_matrix, precision_matrix or scale_tril"
            )
        size = given[0].shape[-1]
        if not isinstance(df, Tensor) and df <= size - 1:
            raise ArgumentError(f"Wishart: df must be above {size - 1}, got {df}")
        self.df = as_floats(df, given[0][..., 0, 0])[0]
        self._vectors = MultivariateNormal(
            given[0].new_zeros((*self.df.shape, size)), *matrices, validate_args
        )
        super().__init__(self.df.shape, (size, size), validate_args)

    covariance_matrix = property(lambda self: self._vectors.covariance_matrix)
    precision_matrix = property(lambda self: self._vectors.precision_matrix)
    scale_tril = property(lambda self: self._vectors.scale_tril)

    def _degrees(self) -> Tensor:
        return self.df.unsqueeze(-1) - _steps(self._event_shape[0], self.df)

    def _log_total(self) -> Tensor:
        size = self._event_shape[0]
        gammas = (self._degrees() / 2).lgamma().sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
        return self.df * (size * math.log(2) / 2 + self._vectors._half_log_det()) + gammas

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        factor = self.df - self._event_shape[0] - 1
        return factor.masked_fill(factor <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        own = self._vectors.variance
        return self.df[..., None, None] * (
            self.covariance_matrix.square() + own[..., None] * own[..., None, :]
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        lower = self.scale_tril @ _bartlett_factor(self._normal(sample_shape, self.df), self._degrees())
        return lower @ lower.mT

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(value, linalg.slogdet(self._checked(value))[1])

    def _log_density(self, value: Tensor, log_det: Tensor) -> Tensor:
        """It is linear in both, so their means give its mean."""
        trace = (self.precision_matrix * value).sum((-2, -1))
        return ((self.df - self._event_shape[0] - 1) * log_det - trace) / 2 - self._log_total()

    def _mean_log_det(self) -> Tensor:
        return ((self._degrees() / 2).digamma() + math.log(2)).sum(-1) + 2 * self._vectors._half_log_det()

    def entropy(self) -> Tensor:
        return -self._log_density(self.mean, self._mean_log_det())


class LKJCholesky(BuiltIn):
    """The Cholesky factor of a correlation matrix of `dim` rows, of density `det ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Parameter = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ArgumentError(f"LKJCholesky: dim must be 2 or more, got {dim}")
        self.dim, (self.concentration,) = dim, as_floats(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _degrees(self) -> Tensor:
        """The matrix is distributed as the correlations of a Wishart one with `2 c + dim - 1` degrees."""
        return 2 * self.concentration.unsqueeze(-1) + self.dim - 1 - _steps(self.dim, self.concentration)

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        lower = _bartlett_factor(self._normal(sample_shape, self.concentration), self._degrees())
        return lower / lower.square().sum(-1, keepdim=True).sqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        degrees = self._degrees()
        powers = ((degrees - 2) * self._checked(value).diagonal(0, -2, -1).log())[..., 1:].sum(-1)
        gammas = ((degrees / 2).lgamma() - (degrees[..., :1] / 2).lgamma()).sum(-1)
        return powers - gammas - self.dim * (self.dim - 1) / 4 * math.log(math.pi)
