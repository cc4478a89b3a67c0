"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from .. import functional as F
from ..core import Tensor
from ..core.ops.arithmetic import where
from ..errors import DTypeError, ShapeError
from .bounded import ContinuousBernoulli
from .categorical import Categorical, OneHotCategorical
from .continuous import (
    EULER,
    LOG_SQRT_2PI,
    Cauchy,
    Exponential,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    Laplace,
    Normal,
    Uniform,
)
from .counts import Bernoulli, Binomial, Geometric, Poisson
from .covariances import LowRankMultivariateNormal, Wishart
from .distribution import Distribution
from .gamma import Beta, Dirichlet, Gamma, log_beta
from .heavy_tailed import Pareto
from .multivariate import Independent, MultivariateNormal
from .transformed import TransformedDistribution
from .utils import NoFormulaError, sum_rightmost

__all__ = ["kl_divergence", "register_kl"]

Formula = TypeVar("Formula", bound=Callable[[Any, Any], Tensor])

_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """Decorates a function of `(p, q)` that gives the divergence of a `type_p` and a `type_q`."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise DTypeError(f"register_kl: expected two classes, got {type_p!r} and {type_q!r}")

    def register(formula: Formula) -> Formula:
        _KL_REGISTRY[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """`E_p[log p - log q]`, for each member of the batch, by the formula for the nearest classes."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _KL_REGISTRY:
                return _KL_REGISTRY[first, second](p, q)
    raise _no_formula(p, q)


def _no_formula(p: object, q: object, reason: str = "; add one with register_kl") -> NoFormulaError:
    return NoFormulaError(
        f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}{reason}"
    )


# Real numbers


def _against_normal(p: Any, q: Normal) -> Tensor:
    """Against a normal distribution, only the entropy and the first two moments count."""
    spread = (p.variance + (p.mean - q.loc).square()) / (2 * q.variance)
    return spread + q.scale.log() + LOG_SQRT_2PI - p.entropy()


for _kind in (Beta, Exponential, Gamma, Gumbel, Laplace, Uniform):
    register_kl(_kind, Normal)(_against_normal)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = (p.scale / q.scale).square()
    return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2


@register_kl(HalfNormal, HalfNormal)
@register_kl(HalfCauchy, HalfCauchy)
def _folded(p: Any, q: Any) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    distance = p.scale * math.sqrt(2) * ((-z.square()).exp() / math.sqrt(math.pi) + z * z.erf())
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return shift + EULER * (ratio - 1) + ((1 + ratio).lgamma() - shift).exp() - ratio.log() - 1


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    mean_logs = a.digamma() - a.sum(-1, keepdim=True).digamma()
    return log_beta(b) - log_beta(a) + ((a - b) * mean_logs).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


# Classes and counts


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    log_ratio = where(q.probs == 0, math.inf, p.logits - q.logits)
    return (p.probs * where(p.probs == 0, 0.0, log_ratio)).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p._categorical, q._categorical)


def _per_trial(p: Any, q: Any) -> Tensor:
    success, failure = (F.logsigmoid(sign * p.logits) - F.logsigmoid(sign * q.logits) for sign in (1, -1))
    return p.probs * success + (1 - p.probs) * failure


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    divergence = p._log_likelihood(p.probs) - q._log_likelihood(p.probs)
    if q._is_logits:
        return divergence
    # Its `logits` are clamped, and so finite at 0 and 1.
    return where(((q.probs == 0) | (q.probs == 1)) & (p.probs != q.probs), math.inf, divergence)


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _no_formula(p, q, " of more trials")
    return where(p.total_count > q.total_count, math.inf, p.total_count * _per_trial(p, q))


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _per_trial(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate * (p.rate.log() - q.rate.log()) - p.rate + q.rate


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Tensor:
    ratio = q.alpha / p.alpha
    return where(p.scale < q.scale, math.inf, q.alpha * (p.scale / q.scale).log() + ratio - ratio.log() - 1)


@register_kl(ContinuousBernoulli, ContinuousBernoulli)
def _continuous_bernoulli(p: ContinuousBernoulli, q: ContinuousBernoulli) -> Tensor:
    return -q.log_prob(p.mean) - p.entropy()


# Vectors, and distributions made of others


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ShapeError(f"kl_divergence: the events have shapes {p.event_shape} and {q.event_shape}")
    trace = (q._whitening() @ p._unbroadcasted_scale_tril).square().sum((-2, -1))
    return trace / 2 - q.log_prob(p.loc) - p.entropy()


@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
def _low_rank(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ShapeError(f"kl_divergence: the events have shapes {p.event_shape} and {q.event_shape}")
    return (q.precision_matrix * p.covariance_matrix).sum((-2, -1)) / 2 - q.log_prob(p.loc) - p.entropy()


@register_kl(Wishart, Wishart)
def _wishart(p: Wishart, q: Wishart) -> Tensor:
    return -q._log_density(p.mean, p._mean_log_det()) - p.entropy()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_formula(p, q, " with another number of dimensions to an event")
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_formula(p, q, " with other transforms")
    return kl_divergence(p.base_dist, q.base_dist)
