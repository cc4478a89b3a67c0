"""Runs one of our modules beside PyTorch's, on the same weights and inputs."""

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw

TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}

# For whole models. The GPU family's kernels are slow on a software adapter, and have their own quick tests.
gpu_family_is_long = pytest.mark.parametrize(
    "device", ["cpu", "webgpu-software", pytest.param("webgpu-gpu", marks=pytest.mark.long)], indirect=True
)


def floats(*shape):
    return np.random.default_rng(sum(shape) + len(shape)).standard_normal(shape, np.float32)


def ids(size, *shape):
    return np.random.default_rng(size).integers(size, size=shape)


def leaves(thing):
    if isinstance(thing, dict):
        return leaves(list(thing.values()))
    if isinstance(thing, tuple | list):
        return [leaf for each in thing for leaf in leaves(each)]
    return [thing] if isinstance(thing, torch.Tensor | pw.Tensor) else []


def converted(library, thing, made, requires_grad=True):
    """One array becomes one tensor, however often it is given."""
    if isinstance(thing, dict):
        return {key: converted(library, each, made, requires_grad) for key, each in thing.items()}
    if isinstance(thing, tuple | list):
        return type(thing)(converted(library, each, made, requires_grad) for each in thing)
    if not isinstance(thing, np.ndarray):
        return thing
    if id(thing) not in made:
        made[id(thing)] = library.tensor(thing, requires_grad=requires_grad and thing.dtype.kind == "f")
    return made[id(thing)]


def assert_close(ours, theirs, name=""):
    assert (ours is None) == (theirs is None), name
    if ours is not None:
        assert ours.shape == tuple(theirs.shape), name
        np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), err_msg=name, **TOLERANCE)


def _run(library, module, args, kwargs):
    inputs = {}
    outputs = leaves(module(*converted(library, args, inputs), **converted(library, kwargs, {}, False)))
    weighted = [
        (out * library.tensor(np.asarray(floats(*out.shape)))).sum() for out in outputs if out.requires_grad
    ]
    sum(weighted).backward()
    return [*outputs, *(each.grad for each in inputs.values())]


def assert_same_module(ours, theirs, *args, **kwargs):
    """Keys, outputs, every gradient, and the state afterwards."""
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    torch.manual_seed(0)
    for param in theirs.parameters():  # zeros and ones would hide a misplaced bias or gain
        torch.nn.init.normal_(param, std=0.4)
    ours.load_state_dict(theirs.state_dict())
    for mine, wanted in zip(_run(pw, ours, args, kwargs), _run(torch, theirs, args, kwargs), strict=True):
        assert_close(mine, wanted)
    for name, param in theirs.named_parameters():
        assert_close(ours.get_parameter(name).grad, param.grad, name)
    for name, value in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], value, name)
