"""Weights in textures, with the limit forced so low that they are split both ways, raggedly."""

import copy

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn, optim
from pytensor_wgpu.errors import LimitError

from .test_splitting import TINY, assert_matches_numpy

SMALL = {"max-texture-dimension-2d": 8}  # 8 rows of 32
OPTIMIZERS = {
    "sgd": lambda params: optim.SGD(params, 0.1, momentum=0.9, weight_decay=0.01, l1=0.001),
    "adamw": lambda params: optim.AdamW(params, 0.01, eps=1e-3),
    "adam-mini": lambda params: optim.AdamMini(params, 0.01, eps=1e-3),
}


def test_weights_in_textures_and_in_buffers_are_copied_together(webgpu):
    layers = [pw.nn.Linear(8, 4, bias=False, storage=each) for each in ["buffer", "texture"] * 3]
    right = [layer.weight.tolist() for layer in layers]
    copies = [layer.weight.detach().flatten() * 1 for layer in layers]
    assert [each.view(4, 8).tolist() for each in copies] == right


def test_shards_describe_the_split(webgpu):
    pw.set_device("webgpu", limits=SMALL | TINY)
    textures = pw.shards(nn.Linear(38, 11, storage="texture").weight)
    assert [tuple(each) for each in textures] == [
        ("texture", range(8), range(32), 1024),
        ("texture", range(8), range(32, 38), 256),
        ("texture", range(8, 11), range(32), 384),
        ("texture", range(8, 11), range(32, 38), 96),
    ]
    buffers = pw.shards(nn.Embedding(11, 38, storage="buffer").weight)
    assert [each[:3] for each in buffers] == [
        ("buffer", range(6), range(38)),
        ("buffer", range(6, 11), range(38)),
    ]
    assert [
        each.storage for each in pw.shards(nn.Linear(38, 11, device="cpu", storage="texture").weight)
    ] == ["array"]


@pytest.mark.parametrize(("kernels", "large"), [("software/textures", "texture"), ("gpu", "buffer")])
def test_auto_takes_textures_for_a_split_weight_where_they_are_faster(webgpu, monkeypatch, kernels, large):
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", kernels)
    pw.set_device("webgpu", limits=TINY)
    assert [pw.shards(nn.Linear(n, n).weight)[0].storage for n in (16, 17)] == ["buffer", large]


def trained(storage, optimizer, compiled, loss):
    pw.manual_seed(0)
    table, head = nn.Embedding(19, 38, storage=storage), nn.Linear(38, 19, storage=storage)
    head.weight = table.weight
    model = nn.Sequential(table, nn.Tanh(), head)
    optimizer = OPTIMIZERS[optimizer](model.parameters())

    def step(ids):
        optimizer.zero_grad()
        if loss == "fused":
            value = F.linear_cross_entropy(table(ids).tanh(), head.weight, ids.flip(0), head.bias)
        else:
            value = F.cross_entropy(model(ids), ids.flip(0))
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return value

    step = pw.compile(step) if compiled else step
    losses = [step(pw.randint(19, (12,))).numpy() for _ in range(3)]
    assert pw.shards(table.weight)[0].storage in (storage, "array")
    return [*losses, *(each.numpy() for each in model.parameters())]


@pytest.mark.parametrize(
    ("optimizer", "compiled", "loss"),
    [("adamw", True, "plain"), ("sgd", False, "plain"), ("adam-mini", True, "fused")],
)
@pytest.mark.parametrize("storage", ["texture", "buffer"])
def test_training_a_split_tied_weight(family, storage, optimizer, compiled, loss):
    assert_matches_numpy(lambda: trained(storage, optimizer, compiled, loss), SMALL | TINY)


def written_in_part(w):
    w[3:10, 29:35] *= 3
    return w


USES = {
    "a row": lambda w: w[9] @ w.T,
    "a corner": lambda w: w[6:, 30:] * 2,
    "flattened": lambda w: w.flatten()[5:99:7] + 1,
    "its own transpose": lambda w: w.T @ w,
    "whole rows": lambda w: w.softmax(-1),
    "reduced": lambda w: w.sum(0) + w.norm(),
    "a diagonal": lambda w: w.diagonal() * 1,
    "an argument": lambda w: pw.compile(lambda x: x + 1)(w.detach()),
    "a result": lambda w: pw.compile(lambda: w.detach())(),
    "written in part": written_in_part,
}


@pytest.mark.parametrize("use", USES)
def test_any_op_works_on_a_weight_in_textures(webgpu, use):
    @pw.no_grad()
    def compute():
        pw.manual_seed(0)
        return [USES[use](nn.Linear(38, 11, storage="texture").weight).numpy()]

    assert_matches_numpy(compute, SMALL)


def test_a_loaded_copied_or_moved_layer_is_in_textures_again(webgpu, tmp_path):
    pw.set_device("webgpu", limits=SMALL)
    first, second = (nn.Linear(38, 11, storage="texture") for _ in range(2))
    pw.save(first.state_dict(), tmp_path / "weights.safetensors")
    second.load_state_dict(pw.load(tmp_path / "weights.safetensors"))
    x = pw.randn(3, 38)
    for layer in (second, copy.deepcopy(first), copy.deepcopy(first).to("cpu").to(x.device)):
        np.testing.assert_array_equal(pw.compile(layer)(x).numpy(), first(x).numpy())
        assert pw.shards(layer.weight) == pw.shards(first.weight)


def test_the_largest_logit_and_the_target_in_different_shards(family):
    pw.set_device("webgpu", limits=SMALL | TINY)
    head = nn.Linear(1, 600, bias=False, storage="texture")
    head.load_state_dict({"weight": np.linspace(-50, 50, 600, dtype=np.float32)[:, None]})
    loss = F.cross_entropy(head(pw.ones(2, 1)), pw.tensor([0, 0]))
    assert loss.item() == pytest.approx(100 - np.log(1 - np.exp(-100 / 599)), rel=1e-5)


def test_mistakes(webgpu):
    with pytest.raises(ValueError, match="storage must be one of 'auto', 'buffer', 'texture'"):
        nn.Linear(2, 2, storage="tape")
    pw.set_device("webgpu", limits=TINY)
    with pytest.raises(LimitError, match=r"shape \(2, 300\) cannot be stored in textures"):
        nn.Linear(300, 2, storage="texture")


@pytest.mark.parametrize("rows, lengths", [(50, [20, 20, 10]), (44, [22, 22])])
def test_shards_have_rows_in_fours_unless_that_takes_another(webgpu, rows, lengths):
    pw.set_device("webgpu", limits={"max-storage-buffer-binding-size": 22 * 64 * 4})
    assert [len(each.rows) for each in pw.shards(nn.Linear(64, rows, storage="buffer").weight)] == lengths
