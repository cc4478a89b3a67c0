"""Values, gradients and shapes against PyTorch's."""

import copy
from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pytensor_wgpu as pw

from .makers import MAKERS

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
@pytest.mark.parametrize("name", ["Beta", "by covariance"])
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
        for each in sets + [c.lower_cholesky] * (onto == "transform_to"):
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
