"""Programs written for PyTorch run here with only their imports changed."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw

STEPS, FEW_STEPS = 20, 4


def load(name, library):
    path = Path(__file__).parent / "plain_pytorch" / f"{name}.py"
    source = re.sub(r"^import torch$", f"import {library} as torch", path.read_text(), flags=re.M)
    source = re.sub(r"^(import|from) torch\b", rf"\1 {library}", source, flags=re.M)
    names = {"__name__": "__main__"}
    exec(compile(source, path, "exec"), names)
    return names["Model"](), names["train"]


@cache
def reference(name, steps):
    torch.manual_seed(0)
    model, train = load(name, "torch")
    return {key: each.clone() for key, each in model.state_dict().items()}, *train(model, steps)


@pytest.mark.parametrize("name", ["gpt", "resnet", "lstm"])
@pytest.mark.parametrize(
    ("device", "steps"),
    [
        ("cpu", STEPS),
        ("webgpu-software", FEW_STEPS),
        pytest.param("webgpu-gpu", STEPS, marks=pytest.mark.long),
    ],
    indirect=["device"],
)
def test_matches_pytorchs_losses(device, steps, name):
    weights, wanted_losses, wanted_predictions = reference(name, steps)
    model, train = load(name, "pytensor_wgpu")
    model.load_state_dict(weights)
    losses, predictions = train(model, steps)
    assert next(model.parameters()).device == device
    np.testing.assert_allclose(losses, wanted_losses, rtol=1e-4)
    assert predictions == wanted_predictions
    assert steps == FEW_STEPS or losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("name", ["FloatTensor", "LongTensor"])
def test_typed_constructors_take_data_or_sizes(name):
    ours, theirs = getattr(pw, name), getattr(torch, name)
    assert repr(ours([[1, 2]]).tolist()) == repr(theirs([[1, 2]]).tolist())
    assert ours(2, 3).shape == theirs(2, 3).shape and ours().shape == theirs().shape
