import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from tests.nn.oracle import assert_close, floats


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 2}),
        ("trunc_normal_", {"mean": 0.5, "a": -1, "b": 1}),
        ("trunc_normal_", {"std": 0.02}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("orthogonal_", {"gain": 3}),
    ],
)
def test_draws_from_pytorchs_distribution(name, settings):
    torch.manual_seed(0)
    ours = getattr(nn.init, name)(nn.Parameter(pw.zeros(200, 20, 5)), **settings).numpy()
    theirs = getattr(torch.nn.init, name)(torch.zeros(200, 20, 5), **settings).numpy()
    levels = [0.02, 0.2, 0.5, 0.8, 0.98]
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.07 * theirs.std()
    )


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_and_eye(device, shape):
    matrix = nn.init.orthogonal_(pw.zeros(shape)).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 1, rtol=1e-5)
    np.testing.assert_array_equal(nn.init.eye_(pw.ones(shape)).numpy(), np.eye(*shape))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clip_grad_norm_", (1.0,)),
        ("clip_grad_norm_", (100.0,)),
        ("clip_grad_norm_", (1.0, 1)),
        ("clip_grad_norm_", (0.5, float("inf"))),
        ("clip_grad_value_", (0.3,)),
    ],
)
def test_compiled_clipping_matches_pytorch(device, name, arguments):
    ours, theirs = ([each.nn.Parameter(each.zeros(n, 3)) for n in (2, 4, 1)] for each in (pw, torch))
    clip = pw.compile(lambda: getattr(nn.utils, name)(ours, *arguments))
    for scale in (1, 2):
        for library, params in ((pw, ours), (torch, theirs)):
            for param in params[:2]:
                param.grad = library.tensor(scale * floats(*param.shape))
        assert_close(clip(), getattr(torch.nn.utils, name)(theirs, *arguments))
        for mine, wanted in zip(ours, theirs, strict=True):
            assert_close(mine.grad, wanted.grad)


def test_a_norm_that_is_not_finite_can_be_an_error(device):
    param = nn.Parameter(pw.zeros(2))
    param.grad = pw.tensor([1.0, float("inf")])
    with pytest.raises(pw.Error, match="not finite"):
        nn.utils.clip_grad_norm_(param, 1.0, error_if_nonfinite=True).item()


@pytest.mark.parametrize("kind", ["conv2d", "conv_transpose1d", "conv_transpose2d", "tanh", "leaky_relu"])
def test_gains_are_pytorchs(kind):
    assert nn.init.calculate_gain(kind) == pytest.approx(torch.nn.init.calculate_gain(kind))


@pytest.mark.parametrize("bounds", [(7, 8), (-8, -7), (50, 90)])
def test_an_interval_far_in_the_tail_has_the_normal_density(bounds):
    near, far = sorted(map(abs, bounds))
    draws = np.abs(nn.init.trunc_normal_(pw.zeros(20000), 0, 1, *bounds).numpy())
    grid = np.linspace(near, far, 400001)
    mean = np.average(grid, weights=np.exp((near**2 - grid**2) / 2))
    assert near <= draws.min() and draws.max() <= far
    assert draws.mean() - near == pytest.approx(mean - near, rel=0.03)


@pytest.mark.parametrize(("shape", "groups"), [((4, 3, 2), 1), ((6, 2, 3, 4), 2)])
def test_dirac_is_pytorchs(shape, groups):
    assert_close(nn.init.dirac_(pw.ones(shape), groups), torch.nn.init.dirac_(torch.ones(shape), groups))
