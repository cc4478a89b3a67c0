"""Spoils one argument of a good call at a time. The op must raise a `pw.Error`, or agree with PyTorch."""

import contextlib
import inspect
from functools import cache

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.core.nested import map_leaves
from pytensor_wgpu.errors import DTypeError, ShapeError
from pytensor_wgpu.ir.dtypes import ALL_DTYPES

from .public import OPS, calls_in_cases

PLAIN = [None, "text", 2.5, float("nan"), -1, 0, 3, 2**40, [], [1, 2], ("a",), {}, np.ones(3)]
UNINITIALISED = ("empty", "empty_like", "resize_", "resize_as_")  # PyTorch leaves new elements open
TWINS = {pw: torch, F: torch.nn.functional, pw.Tensor: torch.Tensor}
DTYPES = {each: getattr(torch, each.name) for each in ALL_DTYPES}
NAMED = {function: (owner, name) for owner, name, function in reversed(OPS)}

good_calls = cache(calls_in_cases)


def spoilt_values(good):
    tensors = [pw.tensor(1.0), pw.tensor(1), pw.rand(7), pw.ones(0), pw.rand(2, 1, 7)]
    if pw.is_tensor(good):
        tensors += [
            good.float(),
            good.int().long(),  # NaN has no int64
            good.byte(),
            good.bool(),
            good[None],
            good.flatten()[:1],
            good.flatten()[:0],
        ]
    return PLAIN + tensors


def spoilt_calls(function):
    small = sorted(
        good_calls()[function], key=lambda call: any(pw.is_tensor(x) and x.numel() > 999 for x in call[0])
    )
    args, kwargs = max(small[:2], key=lambda call: len(call[0]) + len(call[1]))
    signature = inspect.signature(function)
    for n in range(NAMED[function][0] is pw.Tensor, len(args)):
        for value in spoilt_values(args[n]):
            yield (*args[:n], value, *args[n + 1 :]), kwargs
    positional = signature.bind_partial(*args).arguments
    for name, parameter in signature.parameters.items():
        if name not in positional and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            for value in spoilt_values(kwargs.get(name)):
                yield args, kwargs | {name: value}


def fresh(thing):
    return thing.detach().clone() if pw.is_tensor(thing) else thing


def for_torch(thing):
    if pw.is_tensor(thing):
        return torch.tensor(thing.numpy(), dtype=DTYPES[thing.dtype])
    return DTYPES[thing] if isinstance(thing, pw.dtype) else thing


def arrays(result):
    return [np.asarray(each) for each in (result if isinstance(result, tuple | list) else [result])]


def shown(thing):
    return f"{thing.dtype}{list(thing.shape)}" if pw.is_tensor(thing) else thing


def fault(function, call):
    owner, name = NAMED[function]
    args, kwargs = map_leaves(fresh, call)
    try:
        found = arrays(function(*args, **kwargs))
    except (ShapeError, DTypeError) as error:
        return None if str(error).startswith(function.__name__) else f"does not name the op: {error}"
    except pw.Error:
        return None
    except Exception as error:
        return repr(error)
    if function.__module__.endswith(("random", "sampling", "dropout")) or name in UNINITIALISED:
        return None
    with contextlib.suppress(Exception):  # taking more than PyTorch does is no fault
        args, kwargs = map_leaves(for_torch, call)
        expected = arrays(getattr(TWINS[owner], name)(*args, **kwargs))
        compared = 1 if name in ("topk", "kthvalue") else None  # PyTorch leaves the order of ties open
        for ours, theirs in zip(found[:compared], expected[:compared], strict=True):
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-4, 1e-5, equal_nan=True):
                return f"gives {ours.shape} {ours.ravel()[:3]}, not {theirs.shape} {theirs.ravel()[:3]}"
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", NAMED, ids=[name for _, name in NAMED.values()])
def test_a_wrong_argument_is_a_clear_error(function):
    lines = [
        f"{map_leaves(shown, call)}: {found}"
        for call in spoilt_calls(function)
        if (found := fault(function, call))
    ]
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)
