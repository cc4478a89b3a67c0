"""Every public layer, function, optimizer and distribution has a docstring of its own."""

import inspect

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn, optim

MODULES = [
    *(nn, nn.init, nn.utils, nn.utils.rnn, pw.functional),
    *(optim, optim.lr_scheduler, optim.swa_utils, pw.amp, pw.cuda, pw.distributions),
]


def own_docstring(thing):
    """`inspect.getdoc` would fall back on a base class, and an instance's `__doc__` on its class."""
    return thing.__doc__ if inspect.isfunction(thing) else vars(thing).get("__doc__")


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring(module):
    names = set(module.__all__)
    if module is pw.functional:
        names -= {"sigmoid", "tanh"}  # these are `pw.sigmoid` and `pw.tanh`
    assert [name for name in sorted(names) if not own_docstring(getattr(module, name))] == []


def test_the_profiler_and_the_error_class_have_docstrings():
    assert own_docstring(pw.profile) and own_docstring(pw.Error)
