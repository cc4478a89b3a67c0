"""The package's top-level names: each is documented, and visible to `dir` and to type checkers."""

import ast
import inspect
import re
import subprocess
import sys

import pytest
import torch

import pytensor_wgpu as pw

PACKAGES = ["arena", "data", "export", "func", "inspection", "tasks", "training", "zoo"]
PACKAGES += ["distributions", "fft", "linalg", "special"]
LAZY = ["Trainer", "install_as_torch", "save_graph", "load_graph", *PACKAGES]
# These mean the same everywhere, and `f` is a path or an open file.
USUAL_ARGUMENTS = {"input", "dtype", "device", "requires_grad", "generator", "f"}
INTERNAL_CONSTRUCTORS = {"Size", "dtype", "Error"}


def test_every_name_has_a_docstring_that_names_its_arguments():
    missing = []
    for name in [*pw.__all__, *LAZY]:
        thing = getattr(pw, name)
        if not (callable(thing) or inspect.ismodule(thing)):
            continue
        if not thing.__doc__:
            missing.append(name)
        elif callable(thing) and name not in INTERNAL_CONSTRUCTORS:
            named = USUAL_ARGUMENTS | set(re.findall(r"\w+", thing.__doc__))
            missing += [
                f"{name}({each})" for each in inspect.signature(thing).parameters if each not in named
            ]
    assert missing == []


def test_all_lists_each_public_name_once():
    public = {name for name, thing in vars(pw).items() if name[0] != "_" and not inspect.ismodule(thing)}
    assert public <= set(pw.__all__) <= set(dir(pw))
    assert len(set(pw.__all__)) == len(pw.__all__)


def test_an_op_is_a_method_wherever_it_is_one_in_pytorch():
    ops = {name for name in pw.__all__ if inspect.isfunction(getattr(pw, name))}
    assert {name for name in ops if hasattr(torch.Tensor, name) and not hasattr(pw.Tensor, name)} == set()


def test_lazy_names_are_listed_before_they_load():
    program = (
        "import sys, pytensor_wgpu as pw\n"
        f"assert set(dir(pw)) >= {set(LAZY)}\n"
        "assert sys.modules.keys().isdisjoint(['pytensor_wgpu.training', 'asyncio'])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    with pytest.raises(AttributeError, match="no attribute 'Trainers'"):
        _ = pw.Trainers


def test_type_checkers_see_the_lazy_names():
    (block,) = (each for each in ast.parse(inspect.getsource(pw)).body if isinstance(each, ast.If))
    imported = {alias.asname for statement in block.body for alias in statement.names}
    assert imported == {*pw._LAZY_PACKAGES, *pw._LAZY_NAMES} == set(LAZY)
