"""`install_as_torch`. The checks in aliased/ need it, so they run in a process of their own."""

import importlib
from pathlib import Path

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.compat.layout import MODULES
from tools import pytorch_docs

from .running import run


def test_the_checks_that_need_the_alias_pass(webgpu):
    files = sorted((Path(__file__).parent / "aliased").glob("check_*.py"))
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-p", "tests.seeding"]
    result = run("--device", "webgpu", "-m", "pytest", *options, *files, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_refuses_to_replace_a_pytorch_that_is_in_use():
    torch = importlib.import_module("torch")
    with pytest.raises(pw.Error, match="imported already"):
        pw.install_as_torch()
    assert importlib.import_module("torch") is torch


@pytest.mark.long
def test_every_module_is_one_that_pytorch_has():
    for name in MODULES:
        if not name.startswith("torchvision"):
            assert importlib.import_module(name)


def test_the_manual_lists_the_names_that_exist():
    assert pytorch_docs.PAGE.read_text("utf-8") == pytorch_docs.page(), "run python tools/pytorch_docs.py"
