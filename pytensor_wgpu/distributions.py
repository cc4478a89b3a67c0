"""Normal, categorical and Bernoulli distributions, like those of `torch.distributions`.

Sampling runs on the device and nothing is read back, so all of it can be compiled. For the same reason the
parameters' values are not checked, whatever `validate_args` says.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from . import functional as F
from .core import Tensor
from .core.modes import no_grad
from .core.ops.arithmetic import where
from .core.ops.creation import as_tensor
from .core.ops.pointwise import widened
from .core.ops.random import rand, randn
from .core.ops.views import broadcast_tensors
from .errors import ArgumentError, DTypeError, ShapeError
from .ir.dtypes import finfo

__all__ = ["Bernoulli", "Categorical", "Normal", "kl_divergence"]


def _floats(*things: Tensor | float) -> tuple[Tensor, ...]:
    device = next((each.device for each in things if isinstance(each, Tensor)), None)
    return broadcast_tensors(*(widened(as_tensor(each, device=device)) for each in things))


def _probs_or_logits(name: str, probs: Tensor | float | None, logits: Tensor | float | None) -> Tensor:
    given = [each for each in (probs, logits) if each is not None]
    if len(given) != 1:
        raise ArgumentError(f"{name}: give either probs or logits")
    return _floats(*given)[0]


def _clamp_probs(probs: Tensor) -> Tensor:
    return probs.clamp(finfo().eps, 1 - finfo().eps)


class Normal:
    """The normal distribution with mean `loc` and standard deviation `scale`. It has no `icdf` or `mode`."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self.mean, self.stddev = _floats(loc, scale)
        self.batch_shape = self.loc.shape

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw through which gradients reach `loc` and `scale`."""
        return self.loc + self.scale * randn((*sample_shape, *self.batch_shape), device=self.loc.device)

    @no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return -((value - self.loc) / self.scale).square() / 2 - self.scale.log() - math.log(2 * math.pi) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return (1 + ((value - self.loc) / (self.scale * math.sqrt(2))).erf()) / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + math.log(2 * math.pi)) / 2


class Categorical:
    """Classes along the last dimension, from unnormalised `probs` or `logits`. A logit may be -inf."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = _probs_or_logits("Categorical", probs, logits)
        if not (given.ndim and given.shape[-1]):
            raise ShapeError(f"Categorical: expected a dimension of classes, got shape {given.shape}")
        self.probs = given.softmax(-1) if probs is None else given / given.sum(-1, keepdim=True)
        self.logits = given.log_softmax(-1) if probs is None else _clamp_probs(self.probs).log()
        self.batch_shape = given.shape[:-1]

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.probs.shape[-1])
        drawn = rows.multinomial(math.prod(sample_shape), replacement=True)
        return drawn.t().reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        classes, logits = broadcast_tensors(
            as_tensor(value, device=self.logits.device).long()[..., None], self.logits
        )
        return logits.gather(-1, classes[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=finfo().min)).sum(-1)


class Bernoulli:
    """1 with probability `probs` or `sigmoid(logits)`, and otherwise 0. It has no `variance` or `mode`."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = _probs_or_logits("Bernoulli", probs, logits)
        self.probs = self.mean = given.sigmoid() if probs is None else given
        self.logits = given if probs is None else _clamp_probs(given).logit()
        self.batch_shape = given.shape
        self.is_from_probs = probs is not None  # then `logits` are clamped, and so finite at 0 and 1

    @no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (rand((*sample_shape, *self.batch_shape), device=self.probs.device) < self.probs).float()

    def log_prob(self, value: Tensor) -> Tensor:
        return -F.binary_cross_entropy_with_logits(*_floats(self.logits, value), reduction="none")

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)


def kl_divergence(p: Normal | Categorical | Bernoulli, q: Normal | Categorical | Bernoulli) -> Tensor:
    """`E_p[log p - log q]`, for two distributions of one kind."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale).square()
        return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        log_ratio = where(q.probs == 0, math.inf, p.logits - q.logits)
        return (p.probs * where(p.probs == 0, 0.0, log_ratio)).sum(-1)
    if isinstance(p, Bernoulli) and isinstance(q, Bernoulli):
        divergence = p.log_prob(p.probs) - q.log_prob(p.probs)
        is_impossible = ((q.probs == 0) | (q.probs == 1)) & (p.probs != q.probs)
        return where(is_impossible, math.inf, divergence) if q.is_from_probs else divergence
    raise DTypeError(f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}")
