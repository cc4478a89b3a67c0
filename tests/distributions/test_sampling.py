"""Seeded statistical tests. Each bound would fail by chance for about one seed in 10⁵."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pytensor_wgpu as pw
from pytensor_wgpu.core.ops import sampling

from .makers import MAKERS

VALUES = np.random.default_rng(0).uniform(0.1, 0.9, (2, 3)).astype(np.float32)
BOUND = 2.7  # on Kolmogorov's statistic, times the root of the number of draws
DRAWS = 20_000


def distance(drawn, cdf, step=0):
    """The largest gap between `cdf` and the draws' own. `step` is 1 for counts."""
    values, counts = np.unique(drawn.astype(np.float64), return_counts=True)
    above = counts.cumsum() / len(drawn)
    gaps = above - cdf(values), above - counts / len(drawn) - cdf(values - step)
    return np.abs(gaps).max() * math.sqrt(len(drawn))


def from_log_probs(distribution, low, high):
    values = torch.arange(max(low, 0), high + 1, dtype=torch.float64)
    totals = np.concatenate([[0], distribution.log_prob(values).exp().cumsum(0).numpy()])
    return lambda x: totals[np.searchsorted(values.numpy(), x, "right")]


@pytest.mark.parametrize("name", MAKERS)
def test_draws_are_distributed_as_pytorchs(name):
    torch.manual_seed(0)
    ours, theirs = (
        MAKERS[name](lib.distributions, lib.tensor(VALUES)).sample((4000,)).numpy().reshape(4000, -1)
        for lib in (pw, torch)
    )
    ours, theirs = (np.c_[each, each[:, 0] - each[:, 1]] for each in (ours, theirs))  # for their correlation
    for own, other in zip(ours.T, theirs.T, strict=True):
        shares = [np.searchsorted(np.sort(each), np.r_[own, other], "right") / 4000 for each in (own, other)]
        assert np.abs(shares[0] - shares[1]).max() * math.sqrt(4000 / 2) < BOUND


def test_gamma_numbers_have_their_law(device):
    alphas = [0.1, 0.9, 1.0, 3.0, 1e3, 1e6]
    drawn = pw.distributions.Gamma(pw.tensor(alphas), 1).sample((DRAWS,)).numpy()
    for alpha, column in zip(torch.tensor(alphas, dtype=torch.float64), drawn.T, strict=True):
        assert distance(column, lambda x, a=alpha: torch.special.gammainc(a, torch.tensor(x)).numpy()) < BOUND


def test_counts_have_their_law(device):
    double, d = lambda x: torch.tensor(x, dtype=torch.float64), torch.distributions
    rates = [0, 0.05, 9.9, 10, 37.5, 4e6]
    trials = [(0, 0.5), (7, 1), (19, 0.5), (20, 0.5), (1e8, 2e-8), (1e8, 3e-7), (300, 0.9), (1e6, 0.25)]
    laws = [*(d.Poisson(double(x)) for x in rates), *(d.Binomial(double(n), double(p)) for n, p in trials)]
    counts, probs = pw.tensor(trials).expand(DRAWS, -1, -1).unbind(-1)
    drawn = pw.cat([pw.poisson(pw.tensor(rates).expand(DRAWS, -1)), pw.binomial(counts, probs)], 1).numpy()
    for law, column in zip(laws, drawn.T, strict=True):
        reach = 7 * law.stddev + 7 * (law.stddev > 0)
        low, high = int(law.mean - reach), int(min(law.mean + reach, getattr(law, "total_count", math.inf)))
        assert low <= column.min() and column.max() <= high
        assert distance(column, from_log_probs(law, low, high), 1) < BOUND
        assert column.astype(float).var() == pytest.approx(law.variance.item(), rel=0.15)


def test_a_gamma_draw_moves_with_its_quantile(device):
    alpha = pw.tensor([0.2, 0.6, 1.0, 2.5, 40.0, 3000.0]).repeat(200).requires_grad_()
    drawn = pw.distributions.Gamma(alpha, 1).rsample()
    drawn.sum().backward()
    a, x = (torch.tensor(each.numpy(), dtype=torch.float64) for each in (alpha, drawn))
    h = 1e-3 * a.sqrt().minimum(a / 10)
    slope = (torch.special.gammainc(a + h, x) - torch.special.gammainc(a - h, x)) / (2 * h)
    assert_allclose(alpha.grad.numpy(), -slope / torch.distributions.Gamma(a, 1).log_prob(x).exp(), rtol=1e-3)


def test_gradients_through_shares_are_unbiased_even_if_gamma_numbers_underflow():
    alpha = pw.tensor([[2.0, 0.5], [0.004, 0.012]], requires_grad=True)
    beta = pw.distributions.Beta(*alpha.T)
    drawn = beta.rsample((DRAWS,))
    assert_allclose(drawn.mean(0).numpy(), [0.8, 0.25], atol=0.015)
    found, expected = (
        pw.autograd.grad(x[0], alpha, retain_graph=True)[0] for x in (drawn.mean(0), beta.mean)
    )
    assert_allclose(found.numpy(), expected.numpy(), atol=0.01)


def test_large_and_empty_tensors_keep_their_shape(monkeypatch):
    monkeypatch.setattr(sampling, "_PIECE", 4)
    counts = pw.arange(15.0).view(3, 5).T
    assert pw.binomial(counts, pw.ones(3)).tolist() == counts.tolist()
    assert pw.poisson(pw.ones(0, 2)).shape == (0, 2)


@pytest.mark.parametrize("name", ["Beta", "Poisson", "mixture", "squashed", "RelaxedOneHotCategorical"])
def test_a_compiled_step_draws_what_the_plain_one_does(name):
    def step(x):
        weights.grad = None
        law = MAKERS[name](pw.distributions, weights * x)
        drawn = law.rsample() if law.has_rsample else law.sample()
        law.log_prob(drawn).sum().backward()
        return drawn.detach(), weights.grad

    weights, compiled, results = pw.ones(3, requires_grad=True), pw.compile(step), []
    for function in (step, compiled):
        pw.manual_seed(1)
        results.append([x.numpy() for n in (1, 0.9, 0.8) for x in function(pw.tensor(VALUES * n))])
    assert compiled.explain().replays == 2, compiled.explain()
    for found, expected in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
