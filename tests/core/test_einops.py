"""einops takes our tensors without the alias, here beside the real PyTorch."""

import subprocess
import sys

import einops
import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from tests.compiling import counted


def everything(x):
    packed, shapes = einops.pack([x, x[:, 0] * 2], "b * w")
    reductions = [einops.reduce(x, "b (h 2) w -> h b", op) for op in ("min", "max", "sum", "mean", "prod")]
    return [
        einops.rearrange(x, "b (h p) w -> b h (w p)", p=2),
        einops.rearrange([x, -x], "n b ... -> b n ..."),
        einops.repeat(x, "b h w -> r b (h 2) w 1", r=3),
        einops.einsum(x, x, "b i w, b j w -> b i j"),
        packed,
        *einops.unpack(packed, shapes, "b * w"),
        *reductions,
    ]


def test_values_and_gradients_are_pytorchs(device):
    array, found = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32), []
    for lib in (pw, torch):
        x = lib.tensor(array, requires_grad=True)
        results = everything(x)
        sum(each.square().sum() for each in results).backward()
        results += [
            x.grad,
            einops.reduce(x > 0, "b h w -> h", "any"),
            einops.reduce(x > -1, "b h w -> h", "all"),
        ]
        assert all(isinstance(each, lib.Tensor) for each in results)
        assert einops.parse_shape(x, "b _ w") == {"b": 2, "w": 3}
        found.append([einops.asnumpy(each) for each in results])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.filterwarnings("error")
def test_a_compiled_function_is_replayed():
    compiled, python_runs = counted(everything)
    for _ in range(6):
        x = pw.randn(3, 6, 2)
        for got, wanted in zip(compiled(x), everything(x), strict=True):
            np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-6)
    assert len(python_runs) <= 2, python_runs


@pytest.mark.parametrize(
    "imports",
    [
        "import einops, pytensor_wgpu as pw",
        "import sys, pytensor_wgpu as pw; assert 'einops' not in sys.modules; import einops",
    ],
)
def test_either_may_be_imported_first(imports):
    use = "assert einops.rearrange(pw.ones(2, 3, device='cpu'), 'a b -> b a').shape == (3, 2)"
    subprocess.run([sys.executable, "-c", f"{imports}; {use}"], check=True)
