"""Runs one program on this library and on PyTorch."""

import numpy as np
import torch
from numpy.testing import assert_allclose

import pytensor_wgpu as pw


def draw(lib, *shape, seed=0, requires_grad=True):
    values = np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)
    return lib.tensor(values, requires_grad=requires_grad)


def filled(lib, module):
    with lib.no_grad():
        for seed, param in enumerate(module.parameters()):
            param.copy_(draw(lib, *param.shape, seed=seed))
    return module


def assert_same(found, expected, tolerance=1e-4):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, tuple | list):
        assert isinstance(found, tuple | list)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(expected, torch.Tensor):
        right = expected.numpy(force=True)
        assert (found.shape, found.requires_grad) == (right.shape, expected.requires_grad)
        assert_allclose(found.numpy(), right, tolerance, tolerance * np.abs(right).max(initial=0))
    else:
        assert found == expected


def agree(program, tolerance=1e-4):
    assert_same(program(pw), program(torch), tolerance)
