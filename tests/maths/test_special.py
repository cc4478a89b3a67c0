"""The special functions over their whole range, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw

from .comparing import assert_agree, draw

EDGES = [0.0, -0.0, 1.0, 2.0, -1.0, np.inf, np.nan]
SIZES = np.concatenate([np.geomspace(1e-20, 1e12, 150), np.linspace(0.013, 12, 300)])
LINE = np.concatenate([SIZES, -SIZES[(SIZES < 30) & (SIZES > 1e-3)], EDGES])
SHARES = np.concatenate([np.geomspace(1e-30, 0.5, 150), 1 - np.geomspace(1e-7, 0.5, 150), EDGES])

# Each with its inputs, and the size below which its errors count as absolute: near a zero, or an underflow.
FUNCTIONS = {
    "gammaln": (LINE, 0.5),
    "digamma": (LINE, 3),
    "erfc": (LINE[~(LINE > 3)], 0),
    "erfcx": (LINE[~(LINE < -3)], 0),
    "erfinv": (np.concatenate([SHARES, -SHARES]), 0),
    "ndtri": (SHARES, 0.1),
    "log_ndtr": (LINE, 1e-3),
    "i0e": (LINE, 0),
    "i1e": (LINE[np.inf != LINE], 0),
    "i0": (LINE[~(LINE > 80)], 0),
    "sinc": (LINE[np.inf != LINE], 1),
    "entr": (LINE, 0.1),
}


def check(name, dtype, tolerance):
    values, floor = FUNCTIONS[name]
    values = values.astype(dtype.numpy)
    found = getattr(pw.special, name)(pw.tensor(values, dtype=dtype))
    expected = getattr(torch.special, name)(torch.tensor(values).double())
    assert found.dtype is dtype
    np.testing.assert_allclose(found.numpy(), expected.numpy(), tolerance, tolerance * floor)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("webgpu-gpu", marks=pytest.mark.long)], indirect=True)
def test_float32(device, name):
    check(name, pw.float32, 2e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64(name):
    check(name, pw.float64, 1e-13)


@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_polygamma_on_both_sides_of_zero(n):
    x = np.linspace(-4.93, 20, 40)
    assert_agree(lambda lib, x: lib.polygamma(n, x) * x.sin() ** (n + 1), x, tolerance=1e-7)


def test_the_normal_cdf_keeps_its_digits_in_the_tail():
    x = torch.linspace(-12, 0, 25)
    expected = torch.special.log_ndtr(x.double()).exp()
    np.testing.assert_allclose(pw.special.ndtr(pw.tensor(x.numpy())).numpy(), expected, 3e-5)


@pytest.mark.parametrize(
    "name",
    [
        "gammaln",
        "psi",
        "erfcx",
        "i0",
        "i1e",
        "entr",
        "erfc",
        "erfinv",
        "ndtr",
        "ndtri",
        "log_ndtr",
        "i0e",
        "i1",
        "sinc",
    ],
)
def test_second_derivatives(name):
    shares = 1 / (1 + np.exp(draw(7)))
    assert_agree(lambda lib, x: getattr(lib.special, name)(x), shares, order=2, tolerance=1e-7)


def test_functions_of_two_arguments():
    def results(lib, x, y):
        special = lib.special
        return special.xlogy(x, y), special.xlog1py(x, y), special.xlogy(2, y), special.multigammaln(y + 1, 3)

    assert_agree(results, np.array([[0.0], [0.6]]), np.exp(draw(3)), tolerance=1e-7)


def test_integers_give_floats_and_halves_stay_halves():
    assert pw.lgamma(pw.tensor([1, 2, 4])).tolist() == [0, 0, pytest.approx(np.log(6))]
    assert pw.erfinv(pw.tensor([0.5]).half()).dtype is pw.float16
