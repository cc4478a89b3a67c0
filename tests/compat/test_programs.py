"""Whole programs in the styles that people write print the same on both libraries."""

import pytest

from .running import PROGRAMS, assert_same_output, on_pytorch, run

NAMES = sorted(path.name for path in PROGRAMS.glob("*.py") if path.name != "fixed.py")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("where", ["cpu", pytest.param("webgpu", marks=pytest.mark.long)])
def test_a_program_prints_what_it_prints_on_pytorch(name, where, request, tmp_path):
    if where == "webgpu":
        request.getfixturevalue("webgpu")
    result = run("--device", where, PROGRAMS / name, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert_same_output(result.stdout, on_pytorch(name))
