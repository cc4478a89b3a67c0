"""What each case must give, as arrays. This is the only part of the suite's machinery that needs PyTorch."""

from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import pytensor_wgpu as pw
from pytensor_wgpu.core.devices import inside, new_scope

from .cases import all_cases
from .runner import run, run_second_order

CASES = all_cases(pw, pw.functional)
_TORCH_CASES = all_cases(torch, torch.nn.functional)


@cache
def expected(name):
    if CASES[name].is_random:
        with inside(new_scope("cpu")):
            return {label: tensor.numpy() for label, tensor in run(CASES[name], pw).items()}
    return {label: tensor.numpy() for label, tensor in run(_TORCH_CASES[name], torch).items()}


@cache
def expected_second_order(name, widens=False):
    """Where PyTorch has no second derivative, only the first ones."""
    if CASES[name].is_random:
        with inside(new_scope("cpu")):
            return {label: tensor.numpy() for label, tensor in run_second_order(CASES[name], pw).items()}
    with sdpa_kernel(SDPBackend.MATH):
        try:
            found = run_second_order(_TORCH_CASES[name], torch, widens=widens)
        except RuntimeError:
            found = run_second_order(_TORCH_CASES[name], torch, stops_at_first=True)
    return {label: tensor.numpy(force=True) for label, tensor in found.items()}
