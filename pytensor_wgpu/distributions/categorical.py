"""Distributions over classes, which lie along the last dimension of `probs` or `logits`."""

# ruff: noqa: RUF012  (`arg_constraints` is a plain class attribute, as subclasses expect)

from __future__ import annotations

import math
from typing import Any

from .. import functional as F
from ..core import Tensor
from ..core.modes import no_grad
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int
from ..core.ops.creation import arange, as_tensor, eye, ones_like
from ..core.ops.views import broadcast_tensors
from ..errors import ShapeError
from ..ir.dtypes import finfo
from ..ir.layout import Size
from . import constraints
from .counts import Binomial, WithOdds
from .distribution import BuiltIn, Shape
from .utils import as_floats


class Categorical(WithOdds):
    """The index of a class, from `probs` or `logits`, which need not be normalised. A logit may be -inf."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True
    _IS_BINARY = False

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        (given,) = as_floats(self._either(probs, logits))
        if not (given.ndim and given.shape[-1]):
            raise ShapeError(f"Categorical: expected a dimension of classes, got shape {given.shape}")
        self._set_odds(given.log_softmax(-1) if probs is None else given / given.sum(-1, keepdim=True))
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self._batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape, rows = self._extended_shape(sample_shape), self.probs.detach().reshape(-1, self._num_events)
        return rows.multinomial(math.prod(sample_shape), replacement=True).t().reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if not isinstance(self._checked(value), Tensor):
            value = as_tensor(value, device=self._param.device)
        classes, logits = broadcast_tensors(value.long()[..., None], self.logits)
        return logits.gather(-1, classes[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=finfo(self.logits.dtype).min)).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._over_batch(arange(self._num_events, device=self._param.device), expand)


class OverClasses(BuiltIn):
    """Its values have a number for each class of a `Categorical`."""

    arg_constraints = Categorical.arg_constraints

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], validate_args=False)
        self._validate_args = self._categorical._validate_args

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def param_shape(self) -> Size:
        return self._categorical.param_shape


class OneHotCategorical(OverClasses):
    """`Categorical(probs, logits)`, with each value as a one-hot vector of floats."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _one_hot(self, classes: Tensor) -> Tensor:
        return F.one_hot(classes, self._event_shape[0]).to(self.probs.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._over_batch(
            eye(self._event_shape[0], dtype=self.probs.dtype, device=self.probs.device), expand
        )


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` passes gradients on as if it had given `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OverClasses):
    """How often each class comes up in `total_count` draws from `Categorical(probs, logits)`.

    `log_prob` takes counts of any total.
    """

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = as_int("Multinomial", "total_count", total_count, 0)
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        if not self.total_count:
            return counts
        classes = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return counts.scatter_add(-1, classes, ones_like(classes, dtype=counts.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, counts = as_floats(self.logits, self._checked(value))
        orders = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return orders + (counts * where((counts == 0) & (logits == -math.inf), 0.0, logits)).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        mean_log_factorials = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return (
            self.total_count * self._categorical.entropy()
            - math.lgamma(self.total_count + 1)
            + mean_log_factorials
        )
