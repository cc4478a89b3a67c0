"""Seeds every global generator, so that a test draws the same numbers in each run and in any order.

A pytest that runs without conftest.py gets this with `-p tests.seeding`.
"""

import random
import sys

import numpy as np
import pytest

import pytensor_wgpu as pw


def seed_generators():
    pw.manual_seed(0)
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch = sys.modules.get("torch")
    if torch and torch.Tensor is not pw.Tensor:
        torch.default_generator.manual_seed(0)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Before any fixture, also those of a module or a session."""
    seed_generators()


@pytest.fixture(autouse=True)
def seeded():
    """Again after those, since they draw only for the first test that uses them."""
    seed_generators()
