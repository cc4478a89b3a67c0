"""For the tests that run on real GPU drivers."""

import os
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def drivers():
    """The package `benchmarks.drivers`, where it can work."""
    pytest.importorskip("fcntl")
    from benchmarks import drivers
    from benchmarks.drivers.install import NEEDS, can_install

    if not can_install():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(NEEDS)
    return drivers
