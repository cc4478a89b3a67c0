"""Lazy layers, normalised weights and packed sequences, against PyTorch's."""

import copy

import numpy as np
import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.compat.pytorch import layers as compat
from pytensor_wgpu.nn.utils import parametrize, rnn
from tests.compiling import counted
from tests.nn.oracle import assert_close, assert_same_module, floats

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")


@pytest.mark.parametrize("name", nn.lazy.__all__)
def test_a_lazy_layer_becomes_pytorchs(name):
    x = floats(2, 4, *[3] * (int(name[-2]) if name.endswith("d") else 1))
    arguments = (
        (6, 2, 1, 0, 1 if "Transpose" not in name else 0, 2) if "Conv" in name else (5,) * ("Linear" in name)
    )
    lazy, theirs = (getattr(each.nn, name)(*arguments) for each in (pw, torch))
    ours = copy.deepcopy(lazy)
    assert repr(ours) == repr(theirs)
    ours(pw.tensor(x)), theirs(torch.tensor(x))
    assert type(ours) is getattr(nn, name[4:]) and repr(ours) == repr(theirs) and ours.weight.numpy().all()
    assert lazy.has_uninitialized_params() and not ours._forward_pre_hooks
    assert_same_module(lazy_loaded(lazy, theirs), theirs, x)


def lazy_loaded(lazy, theirs):
    lazy.load_state_dict(theirs.state_dict())
    return lazy


def test_a_lazy_model_can_be_moved_given_to_an_optimizer_and_compiled(webgpu):
    model = nn.Sequential(nn.LazyLinear(1, device="cpu")).to("webgpu")
    optimizer, x = pw.optim.SGD(model.parameters(), 0.1), pw.ones(2, 3)
    with pytest.raises(pw.Error, match="no shape yet"):
        nn.init.normal_(model[0].weight)

    @pw.compile
    def step(x):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        return loss.detach()

    losses = [step(x).item() for _ in range(4)]
    assert losses[1:] == pytest.approx([0.04 * each for each in losses[:-1]], rel=1e-2)
    assert step.explain().replays >= 2


NORMS = {
    "weight_norm": lambda utils, layer: utils.weight_norm(layer),
    "weight_norm-dim": lambda utils, layer: utils.weight_norm(layer, dim=2),
    "spectral_norm": lambda utils, layer: utils.spectral_norm(layer, n_power_iterations=2),
    "parametrized-weight_norm": lambda utils, layer: utils.parametrizations.weight_norm(layer, dim=None),
    "parametrized-spectral_norm": lambda utils, layer: utils.parametrizations.spectral_norm(layer),
}


@pytest.mark.parametrize("kind", ["Conv1d", "ConvTranspose1d"])
@pytest.mark.parametrize("name", NORMS)
def test_a_normalised_weight_is_pytorchs_and_can_be_made_plain(name, kind):
    ours, theirs = (NORMS[name](each.nn.utils, getattr(each.nn, kind)(4, 3, 2)) for each in (pw, torch))
    ours, x = copy.deepcopy(ours), floats(2, 4, 5)
    assert type(ours).__name__ == type(theirs).__name__
    assert_same_module(ours, theirs, x)
    for layer, utils in ((ours.eval(), nn.utils), (theirs.eval(), torch.nn.utils)):
        if name.startswith("parametrized"):
            utils.parametrize.remove_parametrizations(layer, "weight")
        else:
            getattr(utils, f"remove_{name.removesuffix('-dim')}")(layer)
    assert type(ours) is getattr(nn, kind) and list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours(pw.tensor(x)), theirs(torch.tensor(x)))


@pytest.mark.parametrize("name", NORMS)
def test_a_step_with_a_normalised_weight_replays(name):
    def train(wrap):
        pw.manual_seed(0)
        layer, x = NORMS[name](nn.utils, nn.Conv1d(2, 3, 2)), pw.randn(2, 2, 3)
        optimizer = pw.optim.SGD(layer.parameters(), 0.05)
        step, recordings = wrap(
            lambda x: (optimizer.zero_grad(), (layer(x) * layer(-x)).mean().backward(), optimizer.step())
        )
        for _ in range(5):
            step(x)
        return layer.eval()(x), len(recordings)

    (found, count), (expected, _) = train(counted), train(lambda step: (step, []))
    assert pw.allclose(found, expected, atol=1e-5) and count <= 2


def test_initialising_a_new_spectral_norms_weight_reaches_the_original():
    layer = nn.utils.spectral_norm(nn.Linear(2, 2))
    nn.init.eye_(layer.weight)
    assert layer.weight_orig.tolist() == [[1, 0], [0, 1]]


def test_the_parametrized_weight_norm_loads_the_older_keys():
    old, new = nn.utils.weight_norm(nn.Linear(2, 3)), nn.utils.parametrizations.weight_norm(nn.Linear(2, 3))
    new.load_state_dict(old.state_dict())
    assert pw.equal(new.weight, old.weight)


def test_parametrizations_chain_invert_and_cache():
    class Doubled(nn.Module):
        def forward(self, x):
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    layer = nn.Linear(1, 1)
    original = nn.init.ones_(layer.weight)
    for _ in range(2):
        parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.weight.item() == 2 and layer.parametrizations.weight.original is original
    layer.weight = pw.full((1, 1), 12.0)
    assert original.item() == 3 and layer.weight is not layer.weight
    with parametrize.cached():
        assert layer.weight is layer.weight
    with pytest.raises(pw.Error, match="would change from"):
        parametrize.register_parametrization(layer, "bias", nn.ZeroPad1d(1))
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is original and type(layer) is nn.Linear and not parametrize.is_parametrized(layer)


def reader(lib, kind, **settings):
    class Reader(lib.nn.Module):
        def forward(self, x, *state):
            tools = lib.nn.utils.rnn
            packed = tools.pack_padded_sequence(x, lib.tensor([2, 4, 1]), True, enforce_sorted=False)
            out, last = self.rnn(packed, *state)
            return out.data, out.batch_sizes, *tools.pad_packed_sequence(out, True, -1.0, 5), last

    model = Reader()
    model.rnn = getattr(lib.nn, kind)(2, 3, **settings)
    return model


def test_a_packed_sequence_runs_through_an_lstm():
    ours, theirs = (
        reader(each, "LSTM", num_layers=2, bidirectional=True, proj_size=2) for each in (pw, torch)
    )
    assert_same_module(ours, theirs, floats(3, 5, 2), (floats(4, 3, 2), floats(4, 3, 3)))
    assert ours.rnn._flat_weights_names == theirs.rnn._flat_weights_names and ours.rnn.mode == "LSTM"


def test_a_packed_sequence_runs_on_webgpu(webgpu):
    assert_same_module(reader(pw, "RNN"), reader(torch, "RNN"), floats(3, 4, 2))


def test_packing_keeps_the_sequences_and_checks_the_lengths():
    sequences = [pw.arange(n) for n in (2, 3, 1)]
    assert [x.tolist() for x in rnn.unpack_sequence(rnn.pack_sequence(sequences, False))] == [
        [0, 1],
        [0, 1, 2],
        [0],
    ]
    with pytest.raises(pw.Error, match="enforce_sorted=False"):
        rnn.pack_sequence(sequences)
    with pytest.raises(pw.Error, match="lengths from 1 to 3"):
        rnn.pack_padded_sequence(pw.zeros(3, 2), [4, 0])


def test_fused_and_synchronised_batch_norms_give_the_same_results():
    model, x = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)), pw.randn(4, 2, 3, 3)
    model(x)
    expected = model.eval()(x)
    assert pw.allclose(compat.fuse_conv_bn_eval(*model)(x), expected, atol=1e-5)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(converted[1]) is nn.SyncBatchNorm and pw.equal(converted(x), expected)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [False, True])
def test_grid_sample_in_every_mode(mode, padding, aligned):
    def sampler(lib):
        module = lib.nn.Module()
        module.forward = lambda x, grid: lib.nn.functional.grid_sample(x, grid, mode, padding, aligned)
        return module

    for size in [(4, 5), (1, 3), (2, 3, 4)][: 2 if mode == "bicubic" else 3]:
        grid = 1.5 * floats(2, *[3] * len(size), len(size))
        assert_same_module(sampler(pw), sampler(torch), floats(2, 2, *size), grid)


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    out = nn.AlphaDropout(0.3)(pw.randn(40000)).numpy()
    np.testing.assert_allclose(
        [out.mean(), out.std(), np.mean(out == np.median(out[out < -0.9]))], [0, 1, 0.3], atol=0.02
    )
