"""What each case must give, as arrays. This is the only part of the suite's machinery that needs PyTorch."""

from functools import cache

import torch

import pytensor_wgpu as pw
from pytensor_wgpu.core.devices import inside, new_scope

from .cases import all_cases
from .runner import run

CASES = all_cases(pw, pw.functional)
_TORCH_CASES = all_cases(torch, torch.nn.functional)


@cache
def expected(name):
    if CASES[name].is_random:
        with inside(new_scope("cpu")):
            return {label: tensor.numpy() for label, tensor in run(CASES[name], pw).items()}
    return {label: tensor.numpy() for label, tensor in run(_TORCH_CASES[name], torch).items()}
