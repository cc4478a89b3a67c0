import copy
from pathlib import Path

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import models, nn
from pytensor_wgpu.files import safetensors
from tests.nn.oracle import floats, gpu_family_is_long, ids

STORED = Path(__file__).parent / "fixtures" / "lora-1.safetensors"


def gpt():
    pw.manual_seed(0)
    return models.GPT(11, 8, 2, 2, 8)


def learning(model):
    return [name for name, param in model.named_parameters() if param.requires_grad]


def moved(model):
    for name in learning(model):
        nn.init.normal_(model.get_parameter(name), std=0.3)
    return model


@gpu_family_is_long
def test_an_adapter_starts_as_no_change_and_alone_learns(device):
    model, x = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), pw.tensor(floats(5, 4))
    weights, outputs = copy.deepcopy(model.state_dict()), model(x)
    assert pw.equal(models.add_lora(model, 2)(x), outputs)
    optimizer = pw.optim.AdamW(model.parameters(), lr=0.05)

    @pw.compile
    def step():
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), x[:, :3])
        loss.backward()
        optimizer.step()
        return loss

    losses = [step().item() for _ in range(30)]
    assert losses[-1] < losses[0] / 2
    assert learning(model) == ["0.lora_A", "0.lora_B", "2.lora_A", "2.lora_B"]
    assert all(pw.equal(model.state_dict()[key], weight) for key, weight in weights.items())


def test_follows_the_formula_and_merges_into_plain_layers():
    layer, x = moved(models.add_lora(nn.Linear(4, 3), rank=2, alpha=6)), floats(5, 4)
    weight, bias, down, up = (each.detach().numpy().copy() for each in layer.parameters())
    wanted = x @ (weight + 3 * up @ down).T + bias
    compiled = pw.compile(layer)
    assert repr(layer) == "LoRALinear(in_features=4, out_features=3, bias=True, rank=2, alpha=6)"
    np.testing.assert_allclose(compiled(x).numpy(), wanted, atol=1e-5)
    assert type(models.merge_lora(layer)) is nn.Linear and learning(layer) == ["weight", "bias"]
    np.testing.assert_allclose(compiled(x).numpy(), wanted, atol=1e-5)


def test_a_tied_layer_is_left_out_and_a_shared_one_is_adapted_once():
    assert not any("lm_head" in name for name in models.add_lora(gpt()).state_dict() if "lora" in name)
    shared, x = nn.Linear(3, 3), pw.randn(2, 3)
    model = moved(models.add_lora(nn.Sequential(shared, nn.Tanh(), shared)))
    assert learning(model) == ["0.lora_A", "0.lora_B"]
    assert pw.allclose(model(x), models.merge_lora(model)(x), atol=1e-5)


def test_saves_the_adapter_alone_and_loads_or_swaps_it(tmp_path):
    x, path = pw.tensor(ids(11, 1, 5)), tmp_path / "adapter.safetensors"
    model = moved(models.add_lora(gpt(), 3, 7, "c_attn,h.1.mlp"))
    models.save_lora(model, path)
    wanted = model(x)
    assert list(pw.load(path)) == learning(model) and len(learning(model)) == 8
    assert pw.equal(models.load_lora(gpt(), path)(x), wanted) and not pw.equal(gpt()(x), wanted)
    assert pw.equal(models.load_lora(moved(model), path.read_bytes())(x), wanted)


def test_opens_the_first_format():
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    model.load_state_dict({"0.weight": np.eye(2)})
    assert models.load_lora(model, STORED)(pw.tensor([1.0, 1.0])).tolist() == [19, 25]


@pytest.mark.parametrize(
    ("patterns", "frozen"),
    [
        ("wpe", ["wpe.weight"]),
        ("lm_head", ["wte.weight"]),
        ("h.1.ln_?.bias, ln_f", ["h.1.ln_1.bias", "h.1.ln_2.bias", "ln_f.weight", "ln_f.bias"]),
        (["h.[1-9].mlp", "!weight"], ["h.1.mlp.c_fc.bias", "h.1.mlp.c_proj.bias"]),
        ("!h,!lm_head,!bias", ["wpe.weight", "ln_f.weight"]),
        ("transformer.w*", ["wte.weight", "wpe.weight"]),
    ],
)
def test_freezes_by_whole_parts_of_names(patterns, frozen):
    model, frozen = gpt(), [f"transformer.{name}" for name in frozen]
    assert models.freeze(model, patterns) == frozen
    assert learning(model) == [name for name in learning(gpt()) if name not in frozen]


def test_mistakes_are_named_and_change_nothing(tmp_path):
    model, adapted, path = gpt(), models.add_lora(gpt(), 2), tmp_path / "adapter"
    models.save_lora(models.add_lora(gpt(), 3), path)
    arrays, metadata = safetensors.decode(path.read_bytes(), "")

    def rewritten(arrays, **changes):
        return b"".join(safetensors.encode(arrays, metadata | changes))

    misfit = arrays | {"transformer.h.1.mlp.c_proj.lora_B": np.zeros((9, 3), np.float32)}
    for action, message in [
        (lambda: models.freeze(model, "wte,atn"), "matches 'atn'. Did you mean 'attn'"),
        (lambda: models.freeze(model, "ln"), "matches 'ln'"),
        (lambda: models.freeze(model, ""), "no pattern"),
        (lambda: models.freeze(model, 3), "expected patterns"),
        (lambda: models.add_lora(model.state_dict()), "expected a module"),
        (lambda: models.add_lora(model, 0), "rank"),
        (lambda: models.add_lora(model, alpha=0), "alpha"),
        (lambda: models.add_lora(model, targets="lm_head"), "no untied Linear layer's name"),
        (lambda: models.add_lora(model, targets="!h"), "leave no layer"),
        (lambda: models.add_lora(adapted), "already"),
        (lambda: models.load_lora(adapted, path), "already"),
        (lambda: models.load_lora(model, None), "a path or"),
        (lambda: models.merge_lora(model), "no LoRA layers"),
        (lambda: models.load_lora(model, STORED), "no such Linear layer"),
        (lambda: models.load_lora(model, rewritten(misfit)), r"\(9, 3\).*shape \(8, 32\)"),
        (lambda: models.load_lora(model, rewritten({})), "another model"),
        (lambda: models.load_lora(model, rewritten(arrays, alpha="inf")), "damaged"),
        (lambda: models.load_lora(model, rewritten(arrays, **{"pytensor-wgpu.lora": "2"})), "version 2"),
        (lambda: models.load_lora(model, b"".join(safetensors.encode(arrays))), "not written by save_lora"),
    ]:
        with pytest.raises(pw.Error, match=message):
            action()
    assert learning(model) == learning(gpt())
