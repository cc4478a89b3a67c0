"""Every op's values and gradients against PyTorch: eager, strided and compiled, on every device."""

import subprocess
import sys

import numpy as np
import pytest

import pytensor_wgpu as pw

from .oracle import CASES, expected
from .public import FOLDER, OPS, calls_in_cases
from .runner import faults, modes_of, run


def check(name, mode):
    found = {label: tensor.numpy() for label, tensor in run(CASES[name], pw, mode).items()}
    if lines := faults(CASES[name], found, expected(name)):
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.mark.parametrize("name", CASES)
def test_case(device, name):
    check(name, "eager")


@pytest.mark.parametrize(
    ("name", "mode"), [(n, mode) for n, case in CASES.items() for mode in modes_of(case) if mode != "eager"]
)
@pytest.mark.parametrize(
    "device",
    ["cpu", *(pytest.param(each, marks=pytest.mark.long) for each in ("webgpu-software", "webgpu-gpu"))],
    indirect=True,
)
def test_strided_or_compiled_case(device, name, mode):
    check(name, mode)


def test_every_public_op_has_a_case():
    calls = calls_in_cases()
    assert len(calls) > 200
    assert [name for _, name, function in OPS if not calls[function]] == []


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x * 1.001, lambda x: x[None], lambda x: x.astype(int), lambda x: np.where(x > 1, np.nan, x)],
)
def test_a_wrong_result_is_noticed(spoil):
    right = expected("elementwise/exp")
    assert faults(CASES["elementwise/exp"], right | {"gradient 0": spoil(right["gradient 0"])}, right)


def test_the_cases_load_without_what_a_browser_lacks():
    program = (
        "import sys, pytensor_wgpu as pw, tests.ops.cases, tests.ops.runner\n"
        "tests.ops.cases.all_cases(pw, pw.functional)\n"
        "assert not {'torch', 'pytest', 'hypothesis'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=FOLDER.parents[1], check=True)
