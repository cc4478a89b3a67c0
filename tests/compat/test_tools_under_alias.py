"""A program that uses files and tools through `import torch` prints the same on both libraries."""

import json
import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import json, os, sys
import torch, torch.onnx, torch.utils.model_zoo
from einops import rearrange
from einops.layers.torch import EinMix, Rearrange, Reduce
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch._utils import _flatten_dense_tensors
from torch.hub import HASH_REGEX
from torch.overrides import has_torch_function
from torch.types import Number
from torch.utils._pytree import tree_map
from torch.utils.dlpack import from_dlpack

torch.manual_seed(0)
model = nn.Sequential(
    Rearrange("b (h p) w -> b h (p w)", p=2),
    EinMix("b h (p w) -> b h c", weight_shape="p w c", bias_shape="c", p=2, w=3, c=5),
    Reduce("b h c -> b c", "max"),
)
if os.path.exists("first.pt"):
    model.load_state_dict(torch.load("first.pt", map_location="cpu", weights_only=True)["model"])
else:
    torch.save({"model": model.state_dict(), "version": torch.__version__}, "first.pt")
out = model(rearrange(torch.arange(24.0).sin(), "(b h w) -> b h w", b=2, w=3))
out.square().sum().backward()
save_file({name: p.grad for name, p in model.named_parameters()}, "grads.safetensors")
grads = load_file("grads.safetensors")
with safe_open("grads.safetensors", framework="pt") as file:
    torch.testing.assert_close(file.get_tensor("1.weight"), grads["1.weight"])
assert not has_torch_function([out])
print(json.dumps(_flatten_dense_tensors(tree_map(from_dlpack, [out.detach(), grads["1.weight"]])).tolist()))
"""


@pytest.mark.long
def test_the_program_agrees(tmp_path, webgpu):
    (tmp_path / "program.py").write_text(PROGRAM)
    ours, theirs = (
        subprocess.run([sys.executable, *runner, "program.py"], cwd=tmp_path, capture_output=True, text=True)
        for runner in (["-m", "pytensor_wgpu", "run", "--device", "webgpu"], [])
    )
    assert (ours.returncode, theirs.returncode) == (0, 0), ours.stderr + theirs.stderr
    np.testing.assert_allclose(json.loads(ours.stdout), json.loads(theirs.stdout), atol=1e-5)
