"""Auxiliary losses and carried state, as the trainer meets them."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from tests.zoo.probes import array


def trainer_for(node, **settings):
    inputs = np.random.default_rng(0).normal(size=(40, 6, 4)).astype(np.float32)
    spec = pw.models.Spec([{"name": "chosen", **node}, "Flatten", {"type": "Linear", "out_features": 1}])
    data = (inputs, inputs[:, 0, :1])
    return pw.Trainer(spec, data, **{"steps": 4, "batch_size": 4, **settings}), data


def state_of(trainer):
    return {name: array(each).tobytes() for name, each in trainer.model.state_dict().items()}


def test_an_auxiliary_loss_moves_the_queries_apart():
    def spread(weight):
        node = {"type": "LearnedQueryPooling", "diversity_weight": weight}
        trainer, _ = trainer_for(node, steps=20, lr=0.1)
        trainer.fit()
        return array(trainer.model.chosen.queries).var(0).mean()

    assert spread(100) > 2 * spread(0)


@pytest.mark.parametrize(
    "node",
    [
        {"type": "GatedLinearAttention", "carry": True},
        {"type": "RecurrentMemoryAttention"},
        {"type": "GlobalLocalAttention"},
    ],
    ids=lambda node: node["type"],
)
def test_state_survives_validation_and_a_resume(node, tmp_path):
    plain, _ = trainer_for(node)
    plain.fit()
    assert any(array(each).any() for each in plain.model.buffers())
    broken, data = trainer_for(node, validate_every=1, out=tmp_path / "run")
    broken.fit(2)
    resumed = pw.Trainer.resume(tmp_path / "run", data)
    resumed.fit()
    assert state_of(resumed) == state_of(plain)


def test_a_batch_beyond_the_state_is_refused():
    with pytest.raises(pw.Error, match=r"max_batch=2.* 4"):
        trainer_for({"type": "RecurrentMemoryAttention", "max_batch": 2})[0].fit()
