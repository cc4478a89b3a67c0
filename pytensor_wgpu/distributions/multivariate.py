"""Distributions of vectors, and those made from a batch of others."""

# ruff: noqa: RUF012  (`arg_constraints` is a plain class attribute, as subclasses expect)

from __future__ import annotations

from typing import Any

from .. import linalg
from ..core import Tensor
from ..core.modes import no_grad
from ..core.ops.checks import broadcast_shapes
from ..core.ops.creation import eye
from ..errors import ArgumentError, DTypeError, ShapeError
from ..ir.layout import Size
from . import constraints
from .categorical import Categorical
from .continuous import LOG_SQRT_2PI
from .distribution import BuiltIn, Distribution, Shape
from .utils import NoFormulaError, as_floats, lazy_property, sum_rightmost


def _inverse_of_lower(matrix: Tensor) -> Tensor:
    identity = eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return linalg.solve_triangular(matrix, identity.expand(matrix.shape), upper=False)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix @ vectors.unsqueeze(-1)).squeeze(-1)


class MultivariateNormal(BuiltIn):
    """A normal vector of mean `loc`.

    Give one of its `covariance_matrix`, the inverse of that as `precision_matrix`, or its lower Cholesky
    factor as `scale_tril`, which is the quickest.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        names = "covariance_matrix", "precision_matrix", "scale_tril"
        pairs = zip(names, (covariance_matrix, precision_matrix, scale_tril), strict=True)
        given = [(name, *as_floats(each)) for name, each in pairs if each is not None]
        if len(given) != 1:
            raise ArgumentError(f"MultivariateNormal: give exactly one of {', '.join(names)}")
        (loc,), (name, matrix) = as_floats(loc), given[0]
        if not loc.ndim or matrix.shape[-2:] != (loc.shape[-1],) * 2:
            raise ShapeError(
                f"MultivariateNormal: {name} must be square, with a row for each element of a vector loc; "
                f"got shapes {matrix.shape} and {loc.shape}"
            )
        batch = broadcast_shapes("MultivariateNormal", [loc.shape[:-1], matrix.shape[:-2]])
        self.loc = loc.expand((*batch, -1))
        setattr(self, name, matrix.expand((*batch, -1, -1)))
        super().__init__(batch, loc.shape[-1:], validate_args)
        if name == "covariance_matrix":
            matrix = linalg.cholesky(matrix)
        elif name == "precision_matrix":  # in reverse order, Cholesky's factor is the upper one, U U' = P
            matrix = _inverse_of_lower(linalg.cholesky(matrix.flip((-2, -1))).flip((-2, -1)).mT)
        self._unbroadcasted_scale_tril = matrix

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self._batch_shape, -1, -1))

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        whitening = self._whitening()
        return self._for_batch(whitening.mT @ whitening)

    def _whitening(self) -> Tensor:
        return _inverse_of_lower(self._unbroadcasted_scale_tril)

    def _half_log_det(self) -> Tensor:
        return self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + _times(self._unbroadcasted_scale_tril, self._normal(sample_shape, self.loc))

    def log_prob(self, value: Tensor) -> Tensor:
        distance = _times(self._whitening(), self._checked(value) - self.loc).square().sum(-1)
        return -distance / 2 - self._half_log_det() - self._event_shape[0] * LOG_SQRT_2PI

    def entropy(self) -> Tensor:
        return (self._half_log_det() + self._event_shape[0] * (0.5 + LOG_SQRT_2PI)).expand(self._batch_shape)


class Independent(BuiltIn):
    """Makes the last `reinterpreted_batch_ndims` dimensions of the batch of `base_distribution` one event.

    `Independent(Normal(loc, scale), 1)` is a normal vector with a diagonal covariance.
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ArgumentError(
                f"Independent: cannot take {reinterpreted_batch_ndims} dimensions from a batch of {batch}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], (*batch[kept:], *base_distribution.event_shape), validate_args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_enumerate_support and not self.reinterpreted_batch_ndims

    @constraints.dependent_property
    def support(self) -> Any:
        support, count = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(support, count) if count and support is not None else support

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(Size(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(Size(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NoFormulaError("Independent: the combinations of several values cannot be listed")
        return self.base_dist.enumerate_support(expand)


class MixtureSameFamily(BuiltIn):
    """`mixture_distribution` picks a member of the last batch dimension of `component_distribution`."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not (isinstance(mixture, Categorical) and isinstance(components, Distribution)):
            raise DTypeError(
                "MixtureSameFamily: expected a Categorical, and a distribution of the components"
            )
        batch = components.batch_shape
        if batch[-1:] != mixture.param_shape[-1:]:
            raise ShapeError(
                f"MixtureSameFamily: there are {mixture.param_shape[-1]} weights, but the components' batch "
                f"has shape {batch}"
            )
        batch = broadcast_shapes("MixtureSameFamily", [batch[:-1], mixture.batch_shape])
        self._num_component, self._event_ndims = mixture.param_shape[-1], len(components.event_shape)
        if components.batch_shape[:-1] != batch:
            components = components.expand(Size((*batch, self._num_component)))
        self.mixture_distribution, self.component_distribution = mixture, components
        super().__init__(batch, components.event_shape, validate_args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution}, {self.component_distribution})"

    @constraints.dependent_property
    def support(self) -> Any:
        return self.component_distribution.support

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (values * weights.reshape((*weights.shape, *[1] * self._event_ndims))).sum(
            -1 - self._event_ndims
        )

    def _for_components(self, value: Tensor) -> Tensor:
        return value.unsqueeze(-1 - self._event_ndims)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._averaged(
            components.variance + (components.mean - self._for_components(self.mean)).square()
        )

    def cdf(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return (
            self.component_distribution.cdf(self._for_components(x)) * self.mixture_distribution.probs
        ).sum(-1)

    def log_prob(self, x: Tensor) -> Tensor:  # type: ignore[override]
        logs = self.component_distribution.log_prob(self._for_components(x))
        return (logs + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        mixture, dim = self.mixture_distribution, -1 - self._event_ndims
        if mixture.batch_shape != self._batch_shape:  # each member of the batch picks for itself
            mixture = Categorical(mixture.probs.expand((*self._batch_shape, -1)), validate_args=False)
        picks = mixture.sample(sample_shape)
        picks = picks.reshape((*picks.shape, *[1] * -dim)).expand((*picks.shape, 1, *self._event_shape))
        return self.component_distribution.sample(Size(sample_shape)).gather(dim, picks).squeeze(dim)
