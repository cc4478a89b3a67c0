"""Steps that are not finite, divergence, the memory budget and a lost device."""

import re

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.training import Run


class Rooted(nn.Module):
    """Its gradient is infinite, with a finite loss, for an input that is 0."""

    def __init__(self):
        super().__init__()
        self.scale, self.norm = nn.Parameter(pw.ones(1)), nn.BatchNorm1d(1)

    def forward(self, inputs):
        return self.norm((inputs * self.scale).sqrt())


def test_a_step_whose_gradients_are_not_finite_changes_nothing(device):
    inputs = np.array([[1.0], [2], [0], [3], [4], [5]])
    order = {"order": "sequential", "batch_size": 2, "validation": (inputs, inputs)}
    trainer = pw.Trainer(Rooted(), (inputs, inputs), steps=9, **order)
    states = []
    for step in (1, 2, 3):
        trainer.fit(step)
        optimizer = [x for state in trainer.optimizer.state.values() for x in state.values()]
        states.append([x.tolist() for x in [*trainer.model.state_dict().values(), *optimizer]])
    (refused,) = np.flatnonzero(np.isnan(trainer.losses))
    assert refused > 0 and states[refused] == states[refused - 1]
    assert states[0] != states[2]
    assert trainer.fit()["skipped_steps"] == 3


def test_divergence_names_a_layer_and_goes_back_to_the_last_good_weights(device, tmp_path):
    layers = [{"type": "Linear", "out_features": 8}, "Tanh", {"type": "Linear", "out_features": 1}]
    noisy = pw.data.load("hills", noise=1, size=50)
    settings = {"optimizer": "sgd", "momentum": 0, "batch_size": 1, "schedule": "constant"}
    trainer = pw.Trainer(layers, noisy, lr=0.01, steps=500, checkpoint_every=4, out=tmp_path, **settings)
    trainer.fit(10)
    good = trainer.checkpoint.weights
    trainer.adjust(lr=100)
    with pytest.raises(pw.Error, match=r"diverged at step \d+: .*layer 'linear\d'.*from step 10.*Lower the"):
        trainer.fit()
    for weights in (trainer.model.state_dict(), Run.open(tmp_path).weights):
        assert all((np.asarray(weights[name]) == good[name]).all() for name in good)
    trainer.adjust(lr=0.01)
    assert np.isfinite(trainer.fit(20)["val_loss"])
    assert np.isfinite(trainer.losses).sum() == 20


def test_the_first_layer_to_break_is_named(rows):
    class Log(nn.Module):
        def forward(self, inputs):
            return inputs.log()

    model = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.Tanh(), Log()), nn.Linear(4, 2))
    with pytest.raises(pw.Error, match=r"step 1: the output of layer '1\.1' \(Log\) was the first"):
        pw.Trainer(model, rows).fit()


@pytest.mark.parametrize("steps", [1, 20])
def test_an_update_that_overflows_is_never_saved(rows, tmp_path, steps):
    model = nn.Sequential(nn.Linear(3, 2))
    trainer = pw.Trainer(model, (rows[0] * 1e4, rows[1]), optimizer="sgd", lr=1e38, steps=steps, out=tmp_path)
    with pytest.raises(pw.Error, match="layer '0'"):
        trainer.fit()
    assert all(np.isfinite(array).all() for array in Run.open(tmp_path).weights.values())


@pytest.mark.parametrize("device", ["cpu", "webgpu-software"], indirect=True)
def test_a_batch_over_the_budget_is_refused_with_one_that_fits(device):
    pw.set_device(pw.get_default_device(), memory_budget=2**21)
    sums = pw.data.load("add", size=2000, length=2)
    layers = [{"type": "GPT", "n_layer": 1, "n_head": 2, "n_embd": 16}]
    trainer = pw.Trainer(layers, sums, batch_size=1500, steps=2)
    with pytest.raises(MemoryError, match=r"needs about [\d.]+ MiB at batch size 1500.* is 2 MiB") as refusal:
        trainer.fit()
    assert trainer.report()["peak_bytes"] < 2**19
    fitting = int(re.search(r"batch size of (\d+) would fit", str(refusal.value))[1])
    assert 2**20 < pw.Trainer(layers, sums, batch_size=fitting, steps=2).fit()["peak_bytes"] <= 2**21


def test_a_model_over_the_budget_is_refused_before_it_is_made():
    pw.set_device("cpu", memory_budget=2**28)
    before = pw.stats().peak_bytes
    with pytest.raises(MemoryError, match=r"85,\d+,\d+ parameters needs about .* No batch size would fit"):
        pw.Trainer("gpt-124m", pw.data.load("add", size=20))
    assert pw.stats().peak_bytes < before + 2**20


def test_after_a_lost_device_the_run_goes_on_from_its_checkpoint(webgpu, rows, bits_of):
    pw.set_device("webgpu", limits={"max-texture-dimension-2d": 4096})  # a device that no other test uses
    unbroken, broken = (pw.Trainer(None, rows, steps=300, checkpoint_every=5) for _ in range(2))
    unbroken.fit(60)
    expected = bits_of(unbroken.model)

    def close_the_lid(trainer):
        if trainer.checkpoint.step:
            trainer.device._backend.device.destroy()

    with pytest.raises(pw.Error, match="lost"):
        broken.fit(on_update=close_the_lid)
    pw.set_device("webgpu", limits={"max-texture-dimension-2d": 4096})
    resumed = pw.Trainer.resume(broken.checkpoint, rows)
    assert 0 < resumed.step < 60
    resumed.fit(60)
    assert bits_of(resumed.model) == expected
