"""Gamma, Poisson and binomial numbers, drawn on the device.

A graph has no loops, so a rejection sampler makes all its tries at once, and takes the first good one. There
are so many that all fail for fewer than one number in 10⁷, which is then the mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from ...ir.dtypes import finfo, int32
from ..generator import Generator
from ..modes import no_grad
from ..tape import track
from .arithmetic import where
from .checks import expect_floats
from .creation import arange, tensor
from .joining import cat
from .pointwise import cast, promote_floats, require, widened
from .random import rand, randn
from .views import broadcast_tensors

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["poisson", "binomial"]

_GAMMA_TRIES, _COUNT_TRIES = 6, 14  # a try is accepted with a probability of at least 0.95, and of 0.7
_LARGE_MEAN = 10  # below it, a count is looked up in a table of the probabilities
_TABLE_ROWS = 33
_PIECE = 2**17  # elements at a time, since each has a column of tries
_TERMS, _NODES = 12, 24  # of a series, and of a quadrature
_NEGLIGIBLE = 18  # e to the minus this


def _in_pieces(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Applies a function of vectors to tensors of one shape, with bounded memory."""
    if not tensors[0].numel():
        return tensors[0].detach().clone()
    pieces = zip(*(each.reshape(-1).split(_PIECE) for each in tensors), strict=True)
    return cat([function(*each) for each in pieces]).view(tensors[0].shape)


def _uniform(rows: int, like: Tensor, generator: Generator | None) -> Tensor:
    return rand((rows, len(like)), generator=generator, dtype=like.dtype, device=like.device)


def _first_accepted(tries: Tensor, accepted: Tensor, fallback: Tensor) -> Tensor:
    first = cast(accepted, int32).argmax(0, keepdim=True)
    return where(accepted.gather(0, first), tries.gather(0, first), fallback)[0]


def _counts(start: int, stop: int, like: Tensor) -> Tensor:
    return cast(arange(start, stop, dtype=int32, device=like.device), like.dtype).unsqueeze(1)


# Gamma


def log_standard_gamma(concentration: Tensor, generator: Generator | None = None) -> Tensor:
    """The logarithms of gamma numbers, which do not underflow. Gradients reach `concentration`."""
    expect_floats("standard_gamma", concentration)
    concentration = widened(concentration)
    with no_grad():
        drawn = _in_pieces(lambda each: _draw_log_gamma(each, generator), concentration)
    slope = concentration, lambda g, a, y: g * _in_pieces(_log_gamma_slope, a, y), concentration, drawn
    return track("standard_gamma", drawn, slope)


def standard_gamma(concentration: Tensor, generator: Generator | None = None) -> Tensor:
    """Gamma numbers of rate 1, never 0. Gradients reach `concentration`."""
    drawn = log_standard_gamma(concentration, generator).exp()
    return cast(drawn.clamp(min=finfo(concentration.dtype).tiny), concentration.dtype)


def _draw_log_gamma(alpha: Tensor, generator: Generator | None) -> Tensor:
    """By Marsaglia and Tsang's method. For `alpha` below 1, it scales a draw for `alpha + 1`."""
    d = where(alpha < 1, alpha + 1, alpha) - 1 / 3
    noise = randn((_GAMMA_TRIES, len(alpha)), generator=generator, dtype=alpha.dtype, device=alpha.device)
    logs = (-_uniform(_GAMMA_TRIES + 1, alpha, generator)).log1p()
    t = noise * (9 * d).rsqrt()
    log_cube = 3 * t.clamp(min=-1 + 1e-6).log1p()
    # x²/2 + d (1 - v + log v) for v = (1 + t)³. Its first three orders in t cancel.
    series = -3 * t**4 * (1 / 4 - t * (1 / 5 - t * (1 / 6 - t / 7)))
    bound = d * where(t.abs() < 0.05, series, log_cube - t * (3 - t * (1.5 - t)))
    chosen = _first_accepted(log_cube, (t > -1) & (logs[1:] <= bound), d * 0)
    return d.log() + chosen + where(alpha < 1, logs[0] / alpha.clamp(min=1e-30), 0.0)


def _series(alpha: Tensor, log_x: Tensor) -> Tensor:
    """For `x` up to 1, terms that add up to `F(x) / (x f(x))`, with the gamma cdf `F` and density `f`."""
    n = _counts(0, _TERMS, alpha)
    return where(n > 0, log_x.clamp(max=0) - (alpha + n).log(), 0.0).cumsum(0).exp() / alpha


def _tail(alpha: Tensor, log_x: Tensor, is_upper: Tensor) -> tuple[Tensor, Tensor]:
    """For `x` from 1 on, a quadrature of `f(t) / (x f(x))` from `x` outward: its `log(t / x)`, and its terms."""
    x = log_x.clamp(min=0).exp()
    with no_grad():  # as far out as a bound on the exponent says that it matters
        excess = x - alpha
        linear = -2 * excess - _NEGLIGIBLE
        upward = 2 * _NEGLIGIBLE / (excess + (excess * excess + 2 * _NEGLIGIBLE * x).sqrt())
        downward = 4 * _NEGLIGIBLE / (linear + (linear * linear + 8 * _NEGLIGIBLE * alpha).sqrt())
        half = where(is_upper, upward, -downward) / 2
    nodes, weights = tensor(_gauss_legendre(), dtype=alpha.dtype, device=alpha.device)
    s = half * (nodes + 1)
    return s, half * weights * (alpha * s - x * s.expm1()).exp()


@cache
def _gauss_legendre() -> np.ndarray:
    return np.stack(np.polynomial.legendre.leggauss(_NODES))[..., None]


def _log_gamma_slope(alpha: Tensor, log_x: Tensor) -> Tensor:
    """How `log x` moves with `alpha` at a fixed quantile: `-dF/dalpha / (x f(x))`."""
    by_series = _series(alpha, log_x) * ((alpha + _counts(1, _TERMS + 1, alpha)).digamma() - log_x)
    # dF/dalpha is the integral of (log t - digamma) f(t) over either tail. In one, that keeps its sign.
    gap = log_x.clamp(min=0) - alpha.digamma()
    s, terms = _tail(alpha, log_x, gap > 0)
    return where(log_x < 0, by_series.sum(0), ((gap + s) * terms).sum(0))


def gamma_cdf(concentration: Tensor, x: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function."""

    def cdf(alpha: Tensor, x: Tensor) -> Tensor:
        log_x = x.clamp(finfo(x.dtype).tiny, 1e18).log()
        height, is_upper = (
            (alpha * log_x - log_x.exp() - alpha.lgamma()).exp(),
            log_x.clamp(min=0) > alpha.log(),
        )
        beyond = height * _tail(alpha, log_x, is_upper)[1].sum(0)
        small = where(x > 0, height * _series(alpha, log_x).sum(0), 0.0)
        return where(x < 1, small, where(is_upper, 1 - beyond, -beyond))

    return cast(_in_pieces(cdf, *broadcast_tensors(widened(concentration), widened(x))), x.dtype)


# Counts


def _from_table(ratios: Tensor, generator: Generator | None) -> Tensor:
    """Inverts the distribution whose `ratios[k - 1]` is `P(k) / P(k - 1)`."""
    weights = ratios.clamp(min=1e-30).log().cumsum(0).exp()  # with P(0) as 1
    totals = 1 + weights.cumsum(0)
    target = _uniform(1, ratios[0], generator) * totals[-1]
    return cast((totals - weights <= target) & (weights > 1e-9), ratios.dtype).sum(0)


def _log_poisson(mean: Tensor, deviation: Tensor) -> Tensor:
    """`log P(mean + deviation)` by Stirling's series, in a form whose large terms do not cancel."""
    above = (mean + deviation).clamp(min=0) + 1
    correction = (1 / 12 - (1 / 360 - 1 / 1260 / above**2) / above**2) / above
    log_ratio = ((deviation + 1) / mean).clamp(min=-1 + 1e-7).log1p()
    return deviation + 1 - (above - 1) * log_ratio - (2 * math.pi * above).log() / 2 - correction


def _proposals(a: Tensor, b: Tensor, centre: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Hörmann's transformed rejection: counts, and the logarithms of uniform heights under their hat."""
    u, v = _uniform(2 * _COUNT_TRIES, a, generator).chunk(2)
    margin = (0.5 - (u - 0.5).abs()).clamp(min=1e-7)
    return ((2 * a / margin + b) * (u - 0.5) + centre).floor(), ((1 - v) / (a / margin**2 + b)).log()


def _draw_poisson(rate: Tensor, generator: Generator | None) -> Tensor:
    small = _from_table(rate.clamp(max=_LARGE_MEAN) / _counts(1, _TABLE_ROWS, rate), generator)
    mean = rate.clamp(min=_LARGE_MEAN)
    b = 0.931 + 2.53 * mean.sqrt()
    tries, heights = _proposals(0.02483 * b - 0.059, b, mean + 0.43, generator)
    is_under = heights + (1.1239 + 1.1328 / (b - 3.4)).log() <= _log_poisson(mean, tries - mean)
    return where(rate < _LARGE_MEAN, small, _first_accepted(tries, is_under & (tries >= 0), mean.floor()))


def _draw_binomial(count: Tensor, prob: Tensor, generator: Generator | None) -> Tensor:
    p, k = prob.minimum(1 - prob).clamp(min=0), _counts(1, _TABLE_ROWS, prob)
    is_small = count * p < _LARGE_MEAN
    small = _from_table(where(is_small, (count - k + 1) / k * p / (1 - p), 0.0), generator)
    n, p = where(is_small, 2.0 * _LARGE_MEAN, count), where(is_small, 0.5, p)
    mean, mode = n * p, ((n + 1) * p).floor()

    def log_weight(each: Tensor) -> Tensor:  # a binomial count is a Poisson count, given a sum of two
        return _log_poisson(mean, each - mean) + _log_poisson(n - mean, mean - each)

    spread = (mean * (1 - p)).sqrt()
    b = 1.15 + 2.53 * spread
    tries, heights = _proposals(0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, generator)
    is_under = heights + ((2.83 + 5.1 / b) * spread).log() <= log_weight(tries) - log_weight(mode)
    drawn = where(is_small, small, _first_accepted(tries, is_under & (tries >= 0) & (tries <= n), mode))
    return where(prob > 0.5, count - drawn, drawn)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A Poisson count for each rate in `input`, in its dtype."""
    expect_floats("poisson", input)
    rate = widened(input.detach())
    is_valid = (rate >= 0) & (rate < math.inf)
    checked = require(is_valid, cast(is_valid, int32), "poisson: rates must be finite and not negative")
    drawn = _in_pieces(lambda each: _draw_poisson(each, generator), where(checked > 0, rate, 0.0))
    return cast(drawn, input.dtype)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in `count` trials, each of probability `prob`. All three are floats."""
    count, prob = broadcast_tensors(*promote_floats("binomial", count.detach(), prob.detach()))
    trials = widened(count).clamp(min=0)
    drawn = _in_pieces(lambda *each: _draw_binomial(each[0], each[1], generator), trials, widened(prob))
    return cast(drawn, count.dtype)
