"""Ways to run a layer and see what it depends on."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.core.devices import inside, new_scope

CATALOG = pw.zoo.catalog()
every_entry = pytest.mark.parametrize("entry", CATALOG, ids=lambda each: each.name)


def array(x):
    return x.detach().numpy().copy() if isinstance(x, pw.Tensor) else np.asarray(x)


def assert_close(found, wanted, tolerance=2e-5, name=""):
    found, wanted = array(found), array(wanted)
    assert wanted.ndim == 0 or found.shape == wanted.shape, name
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name)


def differs(first, second):
    return np.abs(array(first) - array(second)).max() > 1e-4


def tensors_in(result):
    if isinstance(result, tuple | list):
        return [each for part in result for each in tensors_in(part)]
    return [result] if isinstance(result, pw.Tensor) else []


def floats_in(result):
    return [each for each in tensors_in(result) if each.is_floating_point()]


def jolted(module, size=0.2, seed=1):
    """Moves every weight, since the zeros and ones that some start at would hide a mistake."""
    rng = np.random.default_rng(seed)
    with pw.no_grad():
        for each in module.parameters():
            each += pw.tensor(rng.normal(0, size, each.shape))
    return module


def fill(value, *parts):
    """Sets parameters, or all those of modules."""
    with pw.no_grad():
        for part in parts:
            for each in part.parameters() if isinstance(part, nn.Module) else [part]:
                each.copy_(pw.as_tensor(value, dtype=pw.float32).expand(each.shape))


def example(entry, seed=0):
    pw.manual_seed(seed)
    module, inputs = entry.example()
    return jolted(module, 0.1, seed + 1), inputs


_other_inputs = {}


def other_inputs(entry):
    """A second batch for `example(entry)`. It is made once, since that takes a whole module."""
    if entry.name not in _other_inputs:
        with inside(new_scope("cpu")):
            pw.manual_seed(1)
            _other_inputs[entry.name] = [array(x) for x in entry.example()[1]]
    return [pw.tensor(x) for x in _other_inputs[entry.name]]


def score(result):
    """One number that every element of the result counts towards, each by another weight."""
    rng = np.random.default_rng(7)
    return sum((each * pw.tensor(rng.normal(size=each.shape))).sum() for each in floats_in(result))


def maps(module, *inputs, **options):
    """Its attention maps as arrays, by path."""
    with nn.Collector(module, attention=True) as found:
        module(*inputs, **options)
    return {path: array(each) for path, each in found.attention.items()}


def first_map(module, *inputs, **options):
    return next(iter(maps(module, *inputs, **options).values()))


def auxiliary_losses(module, *inputs):
    with nn.Collector(module) as found:
        module(*inputs)
    return found.losses


def seen_by(part, module, *inputs):
    """The arguments and the result of the first call to `part`, while `module` runs."""
    calls = []
    with part.register_forward_hook(lambda _, arguments, result: calls.append((arguments, result))):
        module(*inputs)
    return calls[0]


def influence(function, x, axis=1, out_axis=None):
    """True at [i, j] if index i of the result changes at all when index j of x does."""
    before, columns = array(function(x)), []
    for index in range(x.shape[axis]):
        changed = array(x)
        part = np.moveaxis(changed, axis, 0)[index]
        part += np.random.default_rng(index).normal(size=part.shape)
        moved = np.abs(array(function(pw.tensor(changed))) - before) > 1e-6
        moved = np.moveaxis(moved, axis if out_axis is None else out_axis, 0)
        columns.append(moved.reshape(len(moved), -1).any(1))
    return np.stack(columns, 1)


def is_diagonal(matrix):
    return np.array_equal(matrix, np.eye(len(matrix), dtype=bool))


def distances(length):
    return np.abs(np.arange(length) - np.arange(length)[:, None])


def shuffled(x, axis=1):
    """A fixed reordering that moves every index, and is not a mirror image."""
    return x.roll(1, axis)


def softmax(x, axis=-1):
    grown = np.exp(x - x.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def layer_norm(x):
    x = array(x)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def heads_of(x, heads):
    """`(B, N, heads * d)` as an array `(B, heads, N, d)`."""
    return array(x).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)
