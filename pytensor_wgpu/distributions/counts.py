"""Distributions of trials that succeed or fail, and of counts. Their values are floats."""

# ruff: noqa: RUF012  (`arg_constraints` is a plain class attribute, as subclasses expect)

from __future__ import annotations

import math
from typing import Any

from .. import functional as F
from ..core import Tensor
from ..core.modes import no_grad
from ..core.ops.arithmetic import where
from ..core.ops.creation import arange, zeros_like
from ..core.ops.sampling import binomial, poisson, standard_gamma
from ..errors import ArgumentError
from ..ir.layout import Size
from . import constraints
from .distribution import BuiltIn, Parameter, Shape
from .exponential_family import ExponentialFamily
from .utils import NoFormulaError, as_floats, lazy_property, logits_to_probs, probs_to_logits


class WithOdds(BuiltIn):
    """It is given `probs` or `logits`, and computes the other when that is first used."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _BATCHED = ("_param",)
    _IS_BINARY = True

    def _either(self, probs: Parameter | None, logits: Parameter | None) -> Parameter:
        given = [each for each in (probs, logits) if each is not None]
        if len(given) != 1:
            raise ArgumentError(f"{type(self).__name__}: give either probs or logits")
        self._is_logits = probs is None
        return given[0]

    def _set_odds(self, odds: Tensor) -> None:
        self._param = odds
        setattr(self, "logits" if self._is_logits else "probs", odds)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._IS_BINARY)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._IS_BINARY)

    @property
    def param_shape(self) -> Size:
        return self._param.shape


class _Trial(WithOdds):
    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_odds(*as_floats(self._either(probs, logits)))
        super().__init__(self._param.shape, validate_args=validate_args)

    def _log_likelihood(self, value: Tensor) -> Tensor:
        logits, value = as_floats(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, value.to(logits.dtype), reduction="none")


class Bernoulli(_Trial, ExponentialFamily):
    """1 with probability `probs` or `sigmoid(logits)`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return where(self.probs == 0.5, math.nan, (self.probs > 0.5).to(self.probs.dtype))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return (self._uniform(sample_shape, self.probs) < self.probs).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_likelihood(self._checked(value))

    def entropy(self) -> Tensor:
        return -self._log_likelihood(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._over_batch(arange(2, dtype=self._param.dtype, device=self._param.device), expand)


class Geometric(_Trial):
    """The number of failures before the first success, whose chance is `probs` or `sigmoid(logits)`."""

    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return ((-self._uniform(sample_shape, self.probs)).log1p() / (-self.probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        probs, value = as_floats(self.probs, self._checked(value))
        return value * (-where((probs == 1) & (value == 0), 0.0, probs)).log1p() + probs.log()

    def entropy(self) -> Tensor:
        return -self._log_likelihood(self.probs) / self.probs


class _Trials(WithOdds):
    support: Any = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        odds, count = as_floats(self._either(probs, logits), total_count)
        self._set_odds(odds)
        self.total_count = count.to(odds.dtype)
        super().__init__(odds.shape, validate_args=validate_args)

    def _log_sequence(self, successes: Tensor, failures: Tensor) -> Tensor:
        return successes * F.logsigmoid(self.logits) + failures * F.logsigmoid(-self.logits)


class Binomial(_Trials):
    """The number of successes in `total_count` trials, each of chance `probs` or `sigmoid(logits)`."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **WithOdds.arg_constraints}
    has_enumerate_support = True

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        n, k = as_floats(self.total_count, self._checked(value))
        return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma() + self._log_sequence(k, n - k)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if (count := int(self.total_count.max())) != int(self.total_count.min()):
            raise NoFormulaError("Binomial: the values can be listed only for equal total counts")
        return self._over_batch(arange(count + 1, dtype=self._param.dtype, device=self._param.device), expand)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -(logs.exp() * logs).sum(0)


class NegativeBinomial(_Trials):
    """The number of successes, each of chance `probs` or `sigmoid(logits)`, before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(
            standard_gamma(self.total_count.expand(self._extended_shape(sample_shape))) * self.logits.exp()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        n, k = as_floats(self.total_count, self._checked(value))
        safe = where(n + k == 0, 1.0, n)  # no trials can happen in just one way
        return (safe + k).lgamma() - (k + 1).lgamma() - safe.lgamma() + self._log_sequence(k, n)


class Poisson(BuiltIn, ExponentialFamily):
    """The count `k` with probability `rate ** k * exp(-rate) / k!`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        (self.rate,) = as_floats(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, k = as_floats(self.rate, self._checked(value))
        return k.xlogy(rate) - rate - (k + 1).lgamma()
