"""Random ops. Every device must give NumPy's bits, so most have no tolerance at all."""

from functools import partial

from .case import case, positive, real, unit

# One line a case.
# ruff: noqa: E501
# fmt: off
same_bits = partial(case, rtol=0, atol=0, is_random=True)
same_draws = partial(case, is_random=True)  # with arithmetic after the draw, which devices round differently


def cases(lib, F):
    def generator():
        return lib.Generator().manual_seed(2**40 + 5)

    return [
        same_bits("rand", lambda: (lib.rand(3, 7), lib.rand(()), lib.rand(0), lib.rand(70001))),
        same_bits("randn", lambda: (lib.randn(3, 7), lib.randn(70001))),
        same_bits("like", lambda x: (lib.rand_like(x), lib.randn_like(x)), real(2, 3)),
        same_bits("randint", lambda: (lib.randint(10, (50,)), lib.randint(-5, 2**30, (2, 9)))),
        same_bits("randperm", lambda: (lib.randperm(7), lib.randperm(1000))),
        same_bits("own-generator", lambda: (lib.rand(5, generator=generator()), lib.rand(5))),
        same_bits("initial-weights", lambda: (lib.empty(99).uniform_(-0.3, 0.3), lib.empty(99).normal_(0, 0.02))),
        same_bits("bernoulli", lambda p: (lib.bernoulli(p), lib.empty(9).bernoulli_(0.3)), unit(5, 7).fixed),
        same_bits("multinomial", lambda p: (p.multinomial(1), p.multinomial(4), p.multinomial(20, True)), unit(3, 65).fixed),
        same_draws("normal", lambda mean, std: (lib.normal(mean, std), lib.normal(2.0, 3.0, (5,))), real(3, 4).fixed, positive(4).fixed),
        same_bits("poisson", lambda rate: lib.poisson(rate), real(40, low=0, high=30).fixed),
        same_bits("binomial", lambda count, p: lib.binomial(count.floor(), p), real(40, low=0, high=90).fixed, unit(40).fixed),
        same_draws("dropout", lambda x: (F.dropout(x, 0.3), F.dropout(x * 1, 0.5, inplace=True)), real(5, 33)),
        same_draws("dropout2d", F.dropout2d, real(3, 5, 2, 2)),
        same_draws("attention-dropout", partial(F.scaled_dot_product_attention, dropout_p=0.3, is_causal=True), *[real(2, 9, 4)] * 3),
    ]
