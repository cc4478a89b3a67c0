"""The text of a tensor under the alias, beside PyTorch's own."""

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.compat.pytorch.printing import tensor_as_text

SHAPES = [(), (0,), (2, 0), (3,), (11,), (30,), (2, 13), (2, 2, 3), (1001,), (40, 40), (7, 2, 80)]
KINDS = {
    "float32": [
        lambda x: x,
        lambda x: x * 1e-6,
        lambda x: np.round(x * 9),
        lambda x: np.round(x * 1e4),
        lambda x: x * 1e9,
        lambda x: np.where(x > 0.5, np.nan, np.where(x < -1, -np.inf, x)),
        lambda x: np.where(x > 0, np.inf, 0 * x),
    ],
    **{name: [lambda x: x + 9] for name in ("float64", "float16", "bfloat16", "uint8", "int32")},
    "int64": [lambda x: x * 500],
    "bool": [lambda x: x > 0],
    "complex64": [lambda x: x + 2j * x, lambda x: np.round(x) - 1j],
}


@pytest.mark.parametrize("name", KINDS)
def test_a_tensor_prints_as_in_pytorch(name):
    for shape in SHAPES:
        for make in KINDS[name]:
            theirs = torch.tensor(make(np.random.default_rng(0).normal(size=shape))).to(getattr(torch, name))
            values = (theirs.float() if name == "bfloat16" else theirs).numpy()
            ours = pw.tensor(values, dtype=getattr(pw, name), device="cpu")
            assert tensor_as_text(ours) == repr(theirs)
            if theirs.is_floating_point():
                assert tensor_as_text(ours.requires_grad_()) == repr(theirs.requires_grad_())
