"""Probability distributions, like those of `torch.distributions`.

Sampling runs on the device and nothing is read back, so it can be compiled. For the same reason, parameters
and values are checked only with `validate_args=True`.
"""

from . import constraints, kl, transforms, utils
from .bounded import ContinuousBernoulli, Kumaraswamy, LogisticNormal, VonMises
from .categorical import Categorical, Multinomial, OneHotCategorical, OneHotCategoricalStraightThrough
from .continuous import Cauchy, Exponential, Gumbel, HalfCauchy, HalfNormal, Laplace, Normal, Uniform, Weibull
from .counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from .covariances import LKJCholesky, LowRankMultivariateNormal, Wishart
from .distribution import Distribution
from .exponential_family import ExponentialFamily
from .gamma import Beta, Chi2, Dirichlet, Gamma, StudentT
from .heavy_tailed import FisherSnedecor, InverseGamma, Pareto
from .kl import kl_divergence, register_kl
from .multivariate import Independent, MixtureSameFamily, MultivariateNormal
from .registry import biject_to, transform_to
from .transformed import LogNormal, RelaxedBernoulli, RelaxedOneHotCategorical, TransformedDistribution
from .transforms import *  # noqa: F403

__all__ = [
    "Distribution", "Normal", "LogNormal", "HalfNormal", "Laplace", "Cauchy", "HalfCauchy", "Gumbel",
    "Uniform", "Exponential", "Weibull", "Gamma", "Chi2", "Beta", "Dirichlet", "StudentT",
    "Pareto", "InverseGamma", "FisherSnedecor", "Kumaraswamy", "ContinuousBernoulli", "VonMises",
    "LogisticNormal", "LowRankMultivariateNormal", "Wishart", "LKJCholesky", "ExponentialFamily",
    "Bernoulli", "Binomial", "Geometric", "NegativeBinomial", "Poisson",
    "Categorical", "OneHotCategorical", "OneHotCategoricalStraightThrough", "Multinomial",
    "RelaxedBernoulli", "RelaxedOneHotCategorical",
    "MultivariateNormal", "Independent", "MixtureSameFamily", "TransformedDistribution",
    "kl_divergence", "register_kl", "biject_to", "transform_to", "constraints", "kl", "transforms", "utils",
]  # fmt: skip
__all__ += transforms.__all__
