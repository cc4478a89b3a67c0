"""Distributions on an interval, a circle or a simplex."""

# ruff: noqa: RUF012  (`arg_constraints` is a plain class attribute, as subclasses expect)

from __future__ import annotations

import math
from typing import Any

from .. import special
from ..core import Tensor
from ..core.modes import no_grad
from ..core.ops.arithmetic import where
from . import constraints
from .continuous import EULER, Normal
from .counts import _Trial
from .distribution import BuiltIn, Parameter, Shape
from .exponential_family import ExponentialFamily
from .transformed import TransformedDistribution
from .transforms import StickBreakingTransform
from .utils import as_floats, clamp_probs

_TRIES = 16  # at most 35% of a von Mises draw's tries fail
_SMALL_LOGIT = 0.3  # below it, series replace the formulas that cancel at 0


class Kumaraswamy(BuiltIn):
    """On (0, 1), with the cdf `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Parameter, concentration0: Parameter, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = as_floats(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    def _moment(self, n: int) -> Tensor:
        a, b = 1 + n / self.concentration1, self.concentration0
        return b * (a.lgamma() + b.lgamma() - (a + b).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return where((a >= 1) & (b >= 1), ((a - 1) / (a * b - 1)) ** (1 / a), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(clamp_probs(self._uniform(sample_shape, self.concentration1)))

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a * b).log() + (a - 1).xlogy(self._checked(value)) + (b - 1) * (-(value**a)).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        return -(self.concentration0 * (-(self._checked(value) ** self.concentration1)).log1p()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-((-value).log1p() / self.concentration0).expm1()) ** (1 / self.concentration1)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + EULER) - (a * b).log()


class ContinuousBernoulli(_Trial, ExponentialFamily):
    """On [0, 1], a density in proportion to `exp(logits * x)`. `probs` is `sigmoid(logits)`."""

    support = constraints.unit_interval
    has_rsample = True

    def _split(self, bound: float = _SMALL_LOGIT) -> tuple[Tensor, Tensor, Tensor]:
        """Where the logits are small; they there and 0 elsewhere; and they elsewhere and 1 there."""
        is_small = self.logits.abs() < bound
        return is_small, where(is_small, self.logits, 0.0), where(is_small, 1.0, self.logits)

    def _log_total(self) -> Tensor:
        """The logarithm of the integral of `exp(logits * x)`."""
        is_small, s, t = self._split()
        exact = t.relu() + (-(-t.abs()).expm1() / t.abs()).log()
        return where(is_small, s / 2 + s**2 / 24 - s**4 / 2880, exact)

    @property
    def mean(self) -> Tensor:
        is_small, s, t = self._split()
        return 0.5 + where(is_small, s / 12 - s**3 / 720, 0.5 / (t / 2).tanh() - 1 / t)

    @property
    def variance(self) -> Tensor:
        is_small, s, t = self._split()
        exact = 1 / t**2 - (-t.abs()).exp() / (-t.abs()).expm1().square()
        return where(is_small, 1 / 12 - s**2 / 240 + s**4 / 6048, exact)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(clamp_probs(self._uniform(sample_shape, self.logits)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_total()

    def cdf(self, value: Tensor) -> Tensor:
        is_small, s, t = self._split(1e-3)
        x = self._checked(value).clamp(0, 1)
        exact = (t.relu() * (x - 1)).exp() * (-t.abs() * x).expm1() / (-t.abs()).expm1()
        return where(is_small, x - s * x * (1 - x) / 2, exact)

    def icdf(self, value: Tensor) -> Tensor:
        is_small, s, t = self._split(1e-3)
        from_peak = (where(t > 0, 1 - value, value) * (-t.abs()).expm1()).log1p() / t
        return where(is_small, value + s * value * (1 - value) / 2, where(t > 0, 1 + from_peak, from_peak))

    def entropy(self) -> Tensor:
        return self._log_total() - self.logits * self.mean


class VonMises(BuiltIn):
    """An angle, with a density in proportion to `exp(concentration * cos(x - loc))`."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Parameter, concentration: Parameter, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = as_floats(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        """The circular one."""
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Best and Fisher's rejection of wrapped Cauchy draws, arranged so that nothing cancels."""
        kappa = self.concentration
        tau = 1 + (1 + 4 * kappa.square()).sqrt()
        width = tau + (2 * tau).sqrt()
        rho = 2 * kappa / width
        turns, levels = self._uniform((2, _TRIES, *sample_shape), kappa).unbind()
        halves = ((1 - rho) / (1 + rho) * (math.pi * (turns - 0.5)).tan()).atan()
        c = (1 - rho).square() * width / 4 + 2 * kappa * halves.sin().square()
        is_taken = levels < c * (1 - c).exp()
        angle = where(is_taken & (is_taken.cumsum(0) == 1), 2 * halves, 0.0).sum(0)
        return (self.loc + angle + math.pi) % (2 * math.pi) - math.pi

    def log_prob(self, value: Tensor) -> Tensor:
        fall = 2 * self.concentration * ((self._checked(value) - self.loc) / 2).sin().square()
        return -fall - (2 * math.pi * special.i0e(self.concentration)).log()


class LogisticNormal(TransformedDistribution):
    """The shares that `StickBreakingTransform` makes of `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex
    base_dist: Any

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        super().__init__(base.expand(base.batch_shape or (1,)), StickBreakingTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.base_dist.scale
