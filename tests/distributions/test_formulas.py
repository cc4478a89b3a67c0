"""Values, gradients and shapes against PyTorch's."""

import copy
from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pytensor_wgpu as pw

from .makers import MAKERS, covariance

VALUES = np.random.default_rng(0).uniform(0.1, 0.9, (2, 2, 3)).astype(np.float32)
QUESTIONS = {
    "log_prob": lambda d, p, q, seen: p.log_prob(seen),
    "cdf": lambda d, p, q, seen: p.cdf(seen),
    "icdf": lambda d, p, q, seen: p.icdf(seen.new_tensor([0.05, 0.4, 0.8])),
    "entropy": lambda d, p, q, seen: p.entropy(),
    "mean": lambda d, p, q, seen: p.mean,
    "mode": lambda d, p, q, seen: p.mode,
    "variance": lambda d, p, q, seen: p.variance,
    "stddev": lambda d, p, q, seen: p.stddev,
    "values": lambda d, p, q, seen: p.enumerate_support(),
    "support": lambda d, p, q, seen: p.support.check(seen),
    "divergence": lambda d, p, q, seen: d.kl_divergence(p, q),
    "expanded": lambda d, p, q, seen: p.expand((4, *p.batch_shape)).log_prob(seen[0]),
}


def answers(lib, make, seen):
    """Each result that the library has a formula for, and its gradient."""
    found, d = {}, lib.distributions
    for name, ask in QUESTIONS.items():
        x = lib.tensor(VALUES, requires_grad=True)
        try:
            result = ask(d, make(d, x[0]), make(d, x[1]), lib.tensor(seen))
        except NotImplementedError:
            continue
        found[name] = result.detach().numpy()
        if result.requires_grad and name != "mode" and np.isfinite(found[name]).all():
            with suppress(NotImplementedError):  # PyTorch's gamma cdf has none
                result.square().sum().backward()
                found[f"gradient of {name}"] = x.grad.numpy()
    return found


def compare(name):
    torch.manual_seed(0)
    make = MAKERS[name]
    ours, theirs = (make(lib.distributions, lib.tensor(VALUES[0])) for lib in (pw, torch))
    for attribute in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    seen = theirs.sample((2,)).numpy()
    found, expected = answers(pw, make, seen), answers(torch, make, seen)
    for key in expected:
        assert (found[key].shape, found[key].dtype) == (expected[key].shape, expected[key].dtype), key
        assert_allclose(found[key], expected[key], rtol=2e-4, atol=1e-4, err_msg=key)
    drawn = ours.expand((4, *ours.batch_shape)).sample((2,))
    assert (drawn.numpy().dtype, drawn.shape) == (seen.dtype, (2, 4, *seen.shape[1:]))
    assert ours.support.check(drawn).all()


@pytest.mark.parametrize("name", MAKERS)
def test_values_and_gradients_are_pytorchs(name):
    compare(name)


@pytest.mark.long
@pytest.mark.parametrize("name", ["by covariance"])
def test_they_are_on_webgpu_too(webgpu, name):
    compare(name)


@pytest.mark.parametrize(
    "pair",
    [("Normal", "Laplace"), *((x, "Normal") for x in ("Beta", "Exponential", "Gamma", "Laplace", "Uniform"))],
)
def test_divergences_between_kinds(pair):
    def divergence(lib):
        d = lib.distributions
        return d.kl_divergence(*(MAKERS[x](d, lib.tensor(y)) for x, y in zip(pair, VALUES, strict=True)))

    assert_allclose(divergence(pw).numpy(), divergence(torch), rtol=1e-4)


def test_kumaraswamys_mode_is_its_peak():
    """PyTorch's is NaN here. All else agrees."""

    def make(d, x):
        return d.Kumaraswamy(3 * x + 1, 2 * x[0] + 1)

    found, expected = (answers(lib, make, VALUES) for lib in (pw, torch))
    for key in expected.keys() - {"mode"}:
        assert_allclose(found[key], expected[key], rtol=2e-4, atol=1e-4, err_msg=key)
    law, grid = make(pw.distributions, pw.tensor(VALUES[0])), pw.linspace(0.001, 0.999, 999)
    assert_allclose(law.mode.numpy(), grid[law.log_prob(grid[:, None, None]).argmax(0)].numpy(), atol=2e-3)
    assert_allclose(law.sample((4000,)).mean(0).numpy(), law.mean.numpy(), atol=0.02)


def test_every_correlation_of_an_lkj_matrix_has_the_same_variance():
    """That is 1 / (2 c + dim - 1). PyTorch's draws have more from the third row on."""
    law = pw.distributions.LKJCholesky(4, 1.5)
    lower = law.sample((8000,))
    assert_allclose((lower @ lower.mT).square().mean(0).numpy(), 1 / 6 + np.eye(4) * 5 / 6, atol=0.012)
    expected = torch.distributions.LKJCholesky(4, 1.5).log_prob(torch.tensor(lower[:5].numpy()))
    assert_allclose(law.log_prob(lower[:5]).numpy(), expected, rtol=1e-4, atol=1e-5)


def test_the_divergence_of_wisharts_is_the_mean_log_ratio():
    """PyTorch's can be negative when the degrees differ, and has no gradient for p. All else agrees."""

    def make(d, x):
        return d.Wishart(x[:, 0] + 6, covariance(x) + x.new_ones(3).diag_embed())

    seen = make(pw.distributions, pw.tensor(VALUES[0])).sample((2,)).numpy()
    found, theirs = (answers(lib, make, seen) for lib in (pw, torch))
    for key in theirs.keys() - {"divergence", "gradient of divergence"}:
        assert_allclose(found[key], theirs[key], rtol=2e-4, atol=1e-4, err_msg=key)
    p, q = pw.distributions.Wishart(6, pw.eye(2) + 0.3), pw.distributions.Wishart(4.5, pw.eye(2))
    drawn = p.sample((8000,))
    assert_allclose(drawn.var(0).numpy(), p.variance.numpy(), rtol=0.1)
    expected = (p.log_prob(drawn) - q.log_prob(drawn)).mean().item()
    assert pw.distributions.kl_divergence(p, q).item() == pytest.approx(expected, abs=0.08)


def test_an_exponential_family_gets_its_entropy_from_its_normalizer():
    class Waiting(pw.distributions.ExponentialFamily):
        _natural_params, _mean_carrier_measure = (-pw.tensor([0.5, 3.0]),), 0

        def _log_normalizer(self, theta):
            return -(-theta).log()

    assert_allclose(Waiting((2,)).entropy().detach().numpy(), 1 - np.log([0.5, 3.0]), rtol=1e-5)


def test_the_gamma_cdf_holds_in_both_tails_and_has_the_density_for_its_gradient():
    def tabulated(lib, dtype):
        alpha = lib.tensor([[0.05], [0.9], [1.0], [7.0], [60.0]], dtype=dtype)
        x = (alpha * lib.tensor([0, 1e-4, 0.5, 0.99, 1, 1.2, 3, 30, 1e6], dtype=dtype)).requires_grad_()
        cdf = lib.distributions.Gamma(alpha, 1).cdf(x)
        cdf.sum().backward()
        return np.c_[cdf.detach().numpy(), x.grad[:, 1:].numpy()]

    assert_allclose(tabulated(pw, pw.float32), tabulated(torch, torch.float64), rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("onto", ["biject_to", "transform_to"])
def test_transforms_onto_sets(onto):
    def images(lib):
        c, x = lib.distributions.constraints, lib.tensor(VALUES[0, :, :2]) - 0.5
        sets = [c.real_vector, c.positive, c.greater_than(2.0), c.less_than(x), c.interval(-1, 3), c.simplex]
        sets += [c.cat([c.positive, c.real], 1), c.stack([c.real, c.interval(0, 2)], -1), c.corr_cholesky]
        for each in sets + [c.lower_cholesky, c.positive_definite] * (onto == "transform_to"):
            x = lib.tensor(VALUES[0].reshape(6) if each is c.corr_cholesky else VALUES[0, :, :2]) - 0.5
            transform = getattr(lib.distributions, onto)(each)
            y = transform(x)
            assert each.check(y).all()
            yield from (y, transform.inv(y))
            if transform.bijective:
                yield transform.inv.log_abs_det_jacobian(y, x)

    for found, expected in zip(images(pw), images(torch), strict=True):
        assert_allclose(found.numpy(), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_subclasses_work_as_in_pytorch():
    def results(lib):
        d = lib.distributions

        class Masked(d.Categorical):
            def __init__(self, logits, masks):
                self.masks = masks
                super().__init__(logits=lib.where(masks, logits, lib.tensor(-1e8)))

            def entropy(self):
                return -lib.where(self.masks, self.logits * self.probs, 0.0).sum(-1)

        class Point(d.Distribution):
            arg_constraints = {"at": d.constraints.real}  # noqa: RUF012

            def __init__(self, at):
                (self.at,) = d.utils.broadcast_all(at)
                super().__init__(self.at.shape, validate_args=True)

            def rsample(self, sample_shape=()):
                return self.at.expand(self._extended_shape(sample_shape))

        class Cube(d.Transform):
            domain = codomain = d.constraints.real
            _call, _inverse = staticmethod(lambda x: x**3), staticmethod(lambda y: y ** (1 / 3))

            def log_abs_det_jacobian(self, x, y):
                return (3 * x**2).log()

        d.register_kl(Point, d.Normal)(lambda p, q: -q.log_prob(p.at))
        x = lib.tensor(VALUES[0])
        masked = Masked(x, x > x.mean())
        with pytest.raises(NotImplementedError, match="expand"):
            masked.expand((4, 2))
        assert repr(Point(2.0)) == "Point(at: 2.0)"
        return [
            masked.entropy(),
            d.kl_divergence(copy.deepcopy(masked), d.Categorical(x)),
            d.kl_divergence(Point(x), d.Normal(0, 2)),
            d.Independent(Point(x), 1).sample((2,)),
            d.TransformedDistribution(d.Normal(x, 1), Cube()).log_prob(x),
        ]

    for found, expected in zip(results(pw), results(torch), strict=True):
        assert_allclose(found.numpy(), expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda d: d.Normal(0, -1, validate_args=True), "scale must satisfy GreaterThan"),
        (lambda d: d.Uniform(1, 0, validate_args=True), "low must satisfy"),
        (lambda d: d.Poisson(1, validate_args=True).log_prob(pw.tensor(0.5)), "a value must satisfy"),
        (lambda d: d.Dirichlet(pw.ones(3), True).log_prob(pw.ones(2)), r"must end in \(3,\)"),
        (lambda d: d.MultivariateNormal(pw.ones(2), -pw.eye(2), validate_args=True), "PositiveDefinite"),
        (lambda d: d.MultivariateNormal(pw.ones(2), pw.eye(3)), "must be square"),
        (lambda d: d.MultivariateNormal(pw.ones(2)), "exactly one"),
        (lambda d: d.Independent(d.Normal(0, 1), 1), "cannot take 1 dimensions"),
        (lambda d: d.MixtureSameFamily(d.Categorical(pw.ones(2)), d.Normal(pw.ones(3), 1)), "2 weights"),
        (lambda d: d.Normal(0, 1).sample(3), "must be a tuple"),
        (lambda d: d.Poisson(1).rsample(), "no formula for rsample"),
        (lambda d: d.kl_divergence(d.Poisson(1), d.Normal(0, 1)), "register_kl"),
        (lambda d: pw.poisson(pw.tensor([-1.0])), "not negative"),
        (lambda d: pw.binomial(pw.tensor([3]), pw.tensor([0.5])), "float"),
    ],
)
def test_mistakes_explain_themselves(mistake, message):
    with pytest.raises(pw.Error, match=message):
        mistake(pw.distributions)
