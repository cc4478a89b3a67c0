"""Runs programs on PyTorch, and on this library in its place."""

import contextlib
import io
import os
import re
import runpy
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "programs"
NUMBER = re.compile(r" *-?\d+\.\d*(?:e[-+]\d+)?")


def python(*words, cwd=None, **variables):
    """In a new process, since this one has imported the real PyTorch."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)


def run(*words, **options):
    return python("-m", "pytensor_wgpu", "run", *words, **options)


@cache
def on_pytorch(name):
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(sys, "path", [str(PROGRAMS), *sys.path]),
    ):
        try:
            runpy.run_path(str(PROGRAMS / name), run_name="__main__")
        finally:
            sys.modules.pop("fixed", None)  # its generator starts anew for each program
    return output.getvalue()


def assert_same_output(found, expected):
    """The same words and integers, and other numbers within the rounding of their four printed places."""
    assert expected.strip()
    assert NUMBER.sub("#", found.strip()) == NUMBER.sub("#", expected.strip())
    numbers = [[float(each) for each in NUMBER.findall(text)] for text in (found, expected)]
    assert numbers[0] == pytest.approx(numbers[1], rel=1e-3, abs=2e-4)
