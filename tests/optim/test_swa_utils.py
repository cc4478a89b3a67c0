"""Weight averaging against PyTorch's."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pytensor_wgpu as pw

AVERAGES = {
    "equal": lambda swa: {},
    "exponential": lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.8), "use_buffers": True},
    "own": lambda swa: {"avg_fn": lambda old, new, count: old + (new - old) / int(count)},
}


@pytest.mark.parametrize("name", AVERAGES)
def test_an_average_and_its_batch_norms_are_pytorchs(name):
    batches = np.random.default_rng(0).normal(size=(5, 6, 3)).astype(np.float32)

    def averaged(lib, wrap):
        swa, model = lib.optim.swa_utils, lib.nn.Sequential(lib.nn.BatchNorm1d(3), lib.nn.Tanh())
        average = swa.AveragedModel(model, **AVERAGES[name](swa))
        optimizer, update = lib.optim.SGD(model.parameters(), 0.1), wrap(average.update_parameters)
        for batch in batches:
            model(lib.tensor(batch)).exp().mean().backward()
            optimizer.step()
            update(model)
        state = copy.deepcopy(average.state_dict())
        swa.update_bn([(lib.tensor(batch) + 1, None) for batch in batches], average.eval())
        assert not average.training and average.module[0].momentum == 0.1
        return state | {"output": average(lib.tensor(batches[0])).detach()}, update

    (ours, update), (theirs, _) = averaged(pw, pw.compile), averaged(torch, copy.copy)
    assert list(ours) == list(theirs)
    assert update.explain().replays == (0 if name == "own" else 4)
    for key, expected in theirs.items():
        assert_allclose(ours[key].numpy(), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("options", [(5, "cos"), (4, "linear"), (0, "cos")])
def test_the_rate_anneals_as_pytorchs(options):
    def rates(lib):
        optimizer = lib.optim.SGD([lib.zeros(1)], 0.5)
        scheduler, found = lib.optim.swa_utils.SWALR(optimizer, 0.1, *options), []
        for _ in range(8):
            found += scheduler.get_last_lr()
            optimizer.step(), scheduler.step()
        return found

    assert_allclose(rates(pw), rates(torch), rtol=1e-9)


def test_another_model_is_refused():
    with pytest.raises(pw.Error, match="not like the one"):
        pw.optim.swa_utils.AveragedModel(pw.nn.Linear(2, 2)).update_parameters(pw.nn.Linear(2, 1))
