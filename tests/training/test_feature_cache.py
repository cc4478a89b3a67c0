"""A frozen encoder runs once for each example, and nothing else shows it."""

import asyncio

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.backends.scope import MemoryPool, Scope, Tenant, current_scope
from pytensor_wgpu.core.devices import inside
from pytensor_wgpu.training import default_preset, features, stages
from tests.conftest import use
from tests.models.tiny_bert import reviews_csv, write_bert

PLAIN = {"steps": 6, "batch_size": 8, "tune_decay": "off"}
OUTPUT = {"type": "Linear", "out_features": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    (folder / "reviews.csv").write_text(reviews_csv(40))
    return pw.data.load(folder / "reviews.csv", target="label", encoder=str(write_bert(folder / "bert")))


@pytest.fixture(autouse=True)
def encoded(monkeypatch):
    """The size of each batch whose features were computed, starting from an empty cache."""
    sizes, uploaded = [], features._uploaded
    monkeypatch.setattr(features, "_OF_PROCESS", features._Shelf())
    monkeypatch.setattr(features, "_uploaded", lambda *args: sizes.append(len(args[1])) or uploaded(*args))
    return sizes


def trained(model, data, **options):
    trainer = pw.Trainer(model, data, **PLAIN | options)
    trainer.fit(progress=False)
    return trainer


class Own(nn.Module):
    def __init__(self, data, change=lambda ids: ids):
        super().__init__()
        pw.manual_seed(0)
        self.body, self.head = pw.models.load_pretrained(data.pretrained), nn.Linear(16, 2)
        self.body.requires_grad_(False)
        self.change = change

    def forward(self, ids):
        return self.head(self.body(self.change(ids)))


def models(data):
    encoder = default_preset(data).layers[0]
    return {
        "default": lambda: None,
        "hidden": lambda: [encoder, OUTPUT | {"out_features": 5}, "Tanh", "BatchNorm1d", "Dropout", OUTPUT],
        "shaped": lambda: ["Identity", encoder, OUTPUT],
        "in a block": lambda: [{"type": "Block", "layers": [encoder]}, OUTPUT],
        "sequential": lambda: nn.Sequential(*Own(data).children()),
        "class": lambda: Own(data),
    }


RARER = [
    pytest.param(each, marks=pytest.mark.long) for each in ("hidden", "shaped", "in a block", "sequential")
]


@pytest.mark.parametrize("kind", ["default", "class", *RARER])
def test_any_head_learns_as_it_would_without_the_cache(data, kind, encoded, monkeypatch):
    cached = trained(models(data)[kind](), data)
    assert sum(encoded) == 40 and cached._session.cached and cached.explain().replays >= 4
    monkeypatch.setattr(stages, "can_cache", lambda data: False)
    whole = trained(models(data)[kind](), data)
    assert sum(encoded) == 40
    np.testing.assert_allclose(cached.losses, whole.losses, atol=1e-4)
    assert cached.report()["val_loss"] == pytest.approx(whole.report()["val_loss"], abs=1e-3)


@pytest.mark.parametrize("where", ["cpu", pytest.param("webgpu", marks=pytest.mark.long)])
def test_a_run_that_resumes_in_any_stage_has_the_same_bits(data, where, bits_of, monkeypatch):
    use(where if where == "cpu" else "webgpu-software", monkeypatch)
    options = {"tune_decay": "on", "unfreeze": 1, "unfreeze_after": 3}
    unbroken, broken = trained(None, data, **options), pw.Trainer(None, data, **PLAIN | options)
    for step in (2, 3, 4):
        broken.fit(step, progress=False)
        monkeypatch.setattr(features, "_OF_PROCESS", features._Shelf())
        broken = pw.Trainer.resume(pw.training.Run.open(broken.checkpoint.to_zip()), data)
    broken.fit(progress=False)
    assert bits_of(broken.model) == bits_of(unbroken.model)
    assert broken.report()["val_loss"] == unbroken.report()["val_loss"]


def test_a_new_trainer_reuses_features_unless_something_has_changed(data, encoded):
    first = trained(None, data)
    again = trained(models(data)["hidden"](), data.read_again())
    assert sum(encoded) == 40 and again.features() is first.features()
    encoder = default_preset(data).layers[0]
    changed = data.read_again()
    changed.train.inputs[0, 1] += 1
    assert not np.array_equal(pw.Trainer(None, changed).features()[0], first.features()[0])
    model = Own(data)
    model.body.pooling = "cls"
    assert not np.allclose(pw.Trainer(model, data).features(), first.features())
    with inside(Scope(current_scope().backend, tenant=Tenant(2**30, MemoryPool(2**32)))):
        assert trained([encoder, OUTPUT], data).features() is not first.features()


def test_weights_that_change_in_mid_run_are_used_and_saved(data, encoded):
    trainer = pw.Trainer(None, data, **PLAIN)
    trainer.fit(3, progress=False)
    with pw.no_grad():
        trainer.model.encoder.norm.bias.add_(pw.arange(16.0))
    report = trainer.fit(progress=False)
    assert sum(encoded) == 80 and trainer.checkpoint.weights["encoder.norm.bias"][-1] > 10
    with pw.no_grad():
        outputs = trainer.checkpoint.build().eval()(pw.tensor(data.validation.inputs))
    loss = nn.functional.cross_entropy(outputs, pw.tensor(data.validation.targets))
    assert report["val_loss"] == pytest.approx(loss.item(), abs=1e-4)


@pytest.mark.long
def test_an_encoder_whose_input_or_output_may_vary_is_not_cached(data):
    hooked = Own(data)
    hooked.body.blocks[0].register_forward_hook(lambda module, inputs, output: output + pw.rand(()))
    for model in (hooked, Own(data, lambda ids: ids * (pw.rand(ids.shape) > 0.1))):
        assert not trained(model, data)._session.cached


def test_a_pause_keeps_the_features_so_far(data, encoded, monkeypatch):
    monkeypatch.setitem(features.TOKENS, "cpu", 128)
    trainer, seen = pw.Trainer(None, data, **PLAIN), []

    def on_update(trainer):
        if trainer.activity == "encoding":
            seen.append(trainer.encoded)
            if len(seen) == 3:
                trainer.pause()

    assert trainer.fit(on_update=on_update, progress=False)["steps"] == 0 < sum(encoded) < 40
    assert trainer.fit(on_update=on_update, progress=False)["steps"] == 6 and sum(encoded) == 40
    assert seen == sorted(seen) and seen[0] == (0, 40) and trainer.encoded is None


def test_everything_else_sees_the_whole_model(data):
    trainer = pw.Trainer(None, data, **PLAIN)
    trainer.profile_step(3)
    trainer.fit(progress=False)
    timed = asyncio.run(pw.inspection.Inspector(trainer).kernels())
    for kernels in (trainer.profile.kernels(), timed):
        assert {"encoder", "output"} <= {each.layer.partition(".")[0] for each in kernels}
    assert trainer.losses.tolist() == trained(None, data).losses.tolist()
    direct = asyncio.run(trainer.look(lambda model: model.encoder(pw.tensor(data.validation.inputs))))
    np.testing.assert_allclose(trainer.features("validation"), direct, atol=1e-5)


@pytest.mark.long
def test_features_too_large_to_keep_are_computed_in_each_step(data, monkeypatch):
    options = {"unfreeze": 1, "unfreeze_after": 2}
    cached = trained(None, data, **options)
    monkeypatch.setattr(features, "_OF_PROCESS", features._Shelf())
    monkeypatch.setattr(features, "MAX_KEPT_BYTES", 100)
    whole = trained(None, data, **options)
    assert cached._session.cached and not whole._session.cached
    np.testing.assert_allclose(cached.losses, whole.losses, atol=1e-4)


def test_a_view_may_ask_for_the_features_while_training_computes_them(data, monkeypatch):
    look = features.FeatureCache._look

    async def slow_look(self, function):
        found = await look(self, function)
        await asyncio.sleep(0.02)  # as a GPU's read does, so that both have the last batch in hand
        return found

    monkeypatch.setattr(features.FeatureCache, "_look", slow_look)
    trainer = pw.Trainer(None, data, **PLAIN)

    async def together():
        return await asyncio.gather(trainer.features_async(), trainer.features_async(), trainer.fit_async())

    first, second, _ = asyncio.run(together())
    assert trainer.step == PLAIN["steps"] and first.any(axis=1).all()
    np.testing.assert_array_equal(first, second)
