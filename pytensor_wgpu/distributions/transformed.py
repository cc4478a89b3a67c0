"""Distributions of a function of another's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import functional as F
from ..core import Tensor
from ..core.modes import no_grad
from ..errors import DTypeError, ShapeError
from ..ir.layout import Size
from . import constraints
from .categorical import OverClasses
from .continuous import Normal
from .counts import WithOdds
from .distribution import BuiltIn, Distribution, Parameter, Shape
from .multivariate import Independent
from .transform import ComposeTransform, Transform, gained_dims, with_event_dim
from .transforms import ExpTransform, SigmoidTransform
from .utils import as_floats, clamp_probs, sum_rightmost


class TransformedDistribution(BuiltIn):
    """The values of `base_distribution`, after one transform or a list of `transforms`."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, list | tuple) else [transforms]
        if not all([isinstance(each, Transform) for each in self.transforms]):  # noqa: C419
            raise DTypeError(f"TransformedDistribution: expected a transform or a list, got {transforms!r}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape, event_dim = Size((*base.batch_shape, *base.event_shape)), len(base.event_shape)
        if len(shape) < (needed := whole.domain.event_dim):
            raise ShapeError(f"TransformedDistribution: the transforms take {needed} dimensions, got {shape}")
        out_shape = whole.forward_shape(shape)
        if (in_shape := whole.inverse_shape(out_shape)) != shape:  # their parameters enlarge the batch
            base = base.expand(Size(in_shape[: len(in_shape) - event_dim]))
        self.base_dist = Independent(base, needed - event_dim) if needed > event_dim else base
        kept = len(out_shape) - max(event_dim, needed) - gained_dims(whole)
        super().__init__(out_shape[:kept], out_shape[kept:], validate_args)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @constraints.dependent_property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return with_event_dim(self.transforms[-1].codomain, len(self.event_shape))

    def _transformed(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._transformed(self.base_dist.sample(Size(sample_shape)))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._transformed(self.base_dist.rsample(Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        total: Any = 0
        y, event_dim = self._checked(value), len(self.event_shape)
        for transform in reversed(self.transforms):
            x, event_dim = transform.inv(y), event_dim - gained_dims(transform)
            stretch = transform.log_abs_det_jacobian(x, y)
            total, y = total - sum_rightmost(stretch, event_dim - transform.domain.event_dim), x
        return total + sum_rightmost(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape))

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        """A falling transform turns the lower tail into the upper one."""
        sign = ComposeTransform(self.transforms).sign
        return value if isinstance(sign, int) and sign == 1 else 0.5 + sign * (value - 0.5)

    def cdf(self, value: Tensor) -> Tensor:
        return self._monotonize_cdf(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._transformed(self.base_dist.icdf(self._monotonize_cdf(value)))


class LogNormal(TransformedDistribution):
    """The exponential of `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    base_dist: Normal

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogitRelaxedBernoulli(WithOdds):
    """The logit of a `RelaxedBernoulli(temperature, probs, logits)`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._set_odds(*as_floats(self._either(probs, logits)))
        super().__init__(self._param.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = clamp_probs(self._uniform(sample_shape, self._param)).logit()
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise, temperature = as_floats(
            self._checked(value) * self.temperature - self.logits, self.temperature
        )
        return temperature.log() + F.logsigmoid(noise) + F.logsigmoid(-noise)


class ExpRelaxedCategorical(OverClasses):
    """The logarithm of a `RelaxedOneHotCategorical(temperature, probs, logits)`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = -(-clamp_probs(self._uniform(sample_shape, self.logits)).log()).log()
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, heat = self._event_shape[0], self.temperature
        scale = math.lgamma(count) + (count - 1) * (
            heat.log() if isinstance(heat, Tensor) else math.log(heat)
        )
        return scale + (self.logits - self._checked(value) * heat).log_softmax(-1).sum(-1)


class _Relaxed(TransformedDistribution):
    base_dist: Any
    _BASE: Any
    _TRANSFORM: type[Transform]

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = self._BASE(temperature, probs, logits, validate_args)
        super().__init__(base, self._TRANSFORM(), validate_args=False)
        self._validate_args = base._validate_args

    @property
    def temperature(self) -> Parameter:
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits


class RelaxedBernoulli(_Relaxed):
    """Numbers in (0, 1) that carry gradients, and near `Bernoulli(probs, logits)` as `temperature` falls."""

    arg_constraints, support = WithOdds.arg_constraints, constraints.unit_interval
    _BASE, _TRANSFORM = LogitRelaxedBernoulli, SigmoidTransform


class RelaxedOneHotCategorical(_Relaxed):
    """The Gumbel softmax: shares that near `OneHotCategorical(probs, logits)` as `temperature` falls."""

    arg_constraints, support = OverClasses.arg_constraints, constraints.simplex
    _BASE, _TRANSFORM = ExpRelaxedCategorical, ExpTransform
