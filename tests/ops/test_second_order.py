"""Every op's second derivatives against PyTorch's."""

import numpy as np
import pytest

import pytensor_wgpu as pw

from .oracle import CASES, expected_second_order
from .runner import faults, run_second_order

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, about old spellings

DIFFERENTIABLE = [name for name, case in CASES.items() if any(each.requires_grad for each in case.inputs)]
# The rules are the same on every device. These reach the kernels that only a second derivative uses so.
ON_WEBGPU = ["elementwise/gelu-tanh", "products/conv1d-options", "fused/attention-dropout-and-bias"]


def differences(name, found, expected):
    sizes = np.concatenate(
        [[0], *(np.abs(x[np.isfinite(x)]) for key, x in expected.items() if "second" not in key)]
    )
    noise = 1e-6 * sizes.mean()  # a second derivative that is truly zero keeps the rounding of the first
    found = dict(found)
    for label, x in expected.items():
        if "second" in label and found[label].shape == x.shape:
            # At singular points PyTorch often has NaN, from 0 * inf, and then any number will do.
            is_open = np.isnan(x) | ((np.abs(x) <= noise) & (np.abs(found[label]) <= noise))
            found[label] = np.where(is_open, x, found[label])
    return faults(CASES[name], found, expected)


def check_by_differences(case):
    """For ops that PyTorch cannot differentiate twice: along one random line through the inputs."""
    random = np.random.RandomState(0)
    starts = [pw.tensor(each.draw(random)) for each in case.inputs]
    lines = [
        pw.randn(x.shape) if each.requires_grad else None for x, each in zip(starts, case.inputs, strict=True)
    ]

    def sums(t):
        inputs = [
            x if line is None else x.double() + t * line.double()
            for x, line in zip(starts, lines, strict=True)
        ]
        returned = case.function(*inputs)
        results = returned if isinstance(returned, tuple | list) else [returned]
        return [y[y.isfinite()].sin().sum() for y in results if y.requires_grad] + [t * t]

    assert pw.autograd.gradgradcheck(sums, pw.tensor(0.01, requires_grad=True))


def check(name, mode="eager"):
    expected = expected_second_order(name)
    has_second = any("second" in label for label in expected)
    tensors = run_second_order(CASES[name], pw, mode, stops_at_first=not has_second)
    found = {label: tensor.numpy() for label, tensor in tensors.items()}
    assert found.keys() == expected.keys()
    if found and not has_second:
        check_by_differences(CASES[name])
    # Some of PyTorch's formulas cancel badly in float32. Its float64 decides then.
    if (lines := differences(name, found, expected)) and differences(
        name, found, expected_second_order(name, True)
    ):
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_second_order(name):
    check(name)


@pytest.mark.parametrize("name", ON_WEBGPU)
@pytest.mark.parametrize(
    "device", ["webgpu-software", pytest.param("webgpu-gpu", marks=pytest.mark.long)], indirect=True
)
def test_second_order_on_webgpu(device, name):
    check(name, "compiled" if "conv" in name else "eager")
