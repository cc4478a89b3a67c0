"""Runs one function on both libraries, and compares values, dtypes and gradients."""

import warnings
import zlib

import numpy as np
import torch

import pytensor_wgpu as pw


def draw(*shape, kind=np.float64):
    random = np.random.RandomState(zlib.crc32(repr(shape).encode()))
    values = random.randn(*shape) + 1j * random.randn(*shape)
    return np.asarray(values if np.dtype(kind).kind == "c" else values.real, kind)


def outcome(lib, function, arrays, order=1):
    """The results, then the gradients of a weighted sum of them, then those of the gradients' squares."""
    leaves = [lib.tensor(x, dtype=getattr(lib, x.dtype.name), requires_grad=order > 0) for x in arrays]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        returned = function(lib, *leaves)
    found = list(returned) if isinstance(returned, tuple | list) else [returned]
    last = found
    for step in range(order):
        loss = 0
        for x in [x for x in last if x.requires_grad]:
            weights = lib.tensor(draw(*x.shape, kind=str(x.dtype).split(".")[-1]), dtype=x.dtype)
            loss = loss + (x * weights).real.sum()
        if not lib.is_tensor(loss):
            break
        last = lib.autograd.grad(loss, leaves, create_graph=step + 1 < order, allow_unused=True)
        last = [lib.zeros_like(x) if g is None else g for g, x in zip(last, leaves, strict=True)]
        found += last
        last = [x * x for x in last]
    return [x.detach().resolve_conj().numpy() if lib is pw else x.numpy(force=True) for x in found]


def assert_agree(function, *arrays, order=1, tolerance=1e-9):
    ours, theirs = (outcome(lib, function, arrays, order) for lib in (pw, torch))
    assert [(x.dtype, x.shape) for x in ours] == [(x.dtype, x.shape) for x in theirs]
    for n, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        sizes = np.abs(expected[np.isfinite(expected)].astype(complex))
        np.testing.assert_allclose(
            found, expected, tolerance, tolerance * sizes.max(initial=1), err_msg=f"at {n}"
        )
