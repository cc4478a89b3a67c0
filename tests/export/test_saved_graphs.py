"""A saved graph runs, and trains on, as the model that it came from."""

import asyncio
import copy
import io

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import export, nn, optim
from pytensor_wgpu import functional as F

from .running import as_graph, assert_close


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.3), nn.LayerNorm(12), nn.Linear(12, 2))

    def forward(self, x):
        return self.head(self.features(x))


def batches(*sizes):
    random = np.random.RandomState(0)
    return [(pw.tensor(random.randn(n, 1, 4, 4)), pw.tensor(random.randint(2, size=n))) for n in sizes]


def step_for(model):
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def losses_of(step, data):
    pw.manual_seed(1)
    return [step(x, y) for x, y in data]


def assert_same_state(found, expected):
    theirs = expected.state_dict()
    assert found.state_dict().keys() == theirs.keys()
    assert_close(list(found.state_dict().values()), [theirs[name] for name in found.state_dict()])


@pytest.mark.parametrize("wrap", [lambda step: step, pw.compile], ids=["eager", "compiled"])
def test_it_trains_like_its_class_at_any_batch_size(tmp_path, wrap):
    model, data = Net(), batches(4, 9, 1, 4)
    pw.save_graph(model, data[0][0], tmp_path / "net.graph")
    loaded = pw.load_graph(tmp_path / "net.graph")
    assert_close(losses_of(wrap(step_for(loaded)), data), losses_of(step_for(model), data))
    assert_same_state(loaded, model)
    assert_close([loaded.eval()(data[1][0])], [model.eval()(data[1][0])])


def test_it_moves_between_devices(webgpu):
    model = Net()
    content = as_graph(model, batches(4)[0][0])
    on_webgpu = pw.load_graph(content)
    assert next(on_webgpu.parameters()).device == "webgpu"
    found = losses_of(pw.compile(step_for(on_webgpu)), batches(5, 5))
    pw.set_device("cpu")
    on_cpu = pw.load_graph(content)
    assert_close(found, losses_of(step_for(on_cpu), batches(5, 5)))
    assert_same_state(on_webgpu.to("cpu"), on_cpu)
    assert_close([on_webgpu.eval()(batches(3)[0][0])], [on_cpu.eval()(batches(3)[0][0])])


def test_the_trainer_takes_it():
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    loaded = pw.load_graph(as_graph(model, np.zeros((1, 2))))
    reports = [pw.Trainer(each, "xor", steps=20).fit(progress=False) for each in (model, loaded)]
    assert reports[0]["val_loss"] == pytest.approx(reports[1]["val_loss"], abs=1e-5)


def test_saving_changes_nothing():
    class Keeping(Net):
        def forward(self, x):
            self.latest = super().forward(x)
            self.history.append(self.latest)
            return self.latest

    model = Keeping()
    model.history, model.latest = [], pw.ones(1)
    model.head.eval().requires_grad_(False)
    before, state = copy.deepcopy(model), pw.manual_seed(3).get_state()
    as_graph(model, batches(4)[0][0])
    as_graph(lambda x: model(x) * 2, batches(4)[0][0])
    assert_same_state(model, before)
    assert (model.history, model.latest.item()) == ([], 1)
    assert [each.training for each in model.modules()] == [each.training for each in before.modules()]
    assert [(p.requires_grad, p.grad) for p in model.parameters()] == [
        (p.requires_grad, None) for p in before.parameters()
    ]
    assert_close([pw.rand(3)], [pw.rand(3, generator=pw.Generator().set_state(state))])


def test_only_the_shapes_of_activations_are_stored():
    model = nn.Linear(100, 100)
    small, large = (len(as_graph(model, pw.zeros(n, 100), free_dims=())) for n in (2, 5000))
    assert 4 * 10_100 < small <= large < 4 * 10_100 + 4000


def test_a_gpt_keeps_its_tied_weight_and_takes_any_length():
    model = pw.models.GPT(11, 12, 1, 2, 8, n_kv_head=1, positions="rotary", norm="rms")
    loaded = pw.load_graph(as_graph(model, pw.zeros(2, 12, dtype=pw.int32), free_dims=(0, 1)))
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    for shape in [(1, 1), (3, 7), (2, 12)]:
        ids = pw.randint(11, shape)
        for each in (model, loaded):
            each(ids).square().mean().backward()
        assert_close([loaded(ids), loaded.lm_head.weight.grad], [model(ids), model.lm_head.weight.grad])
    sampled = [list(pw.models.Sampler(each, 12).generate([1], 4, temperature=0)) for each in (model, loaded)]
    assert sampled[0] == sampled[1]
    with pytest.raises(IndexError, match="index 11 is out of range"):
        loaded(pw.tensor([[11]]))


def test_a_draw_that_the_backward_pass_repeats_is_the_same_one():
    model = pw.models.GPT(7, 6, 1, 2, 8, dropout=0.3, gradient_checkpointing=True)
    ids = pw.randint(7, (3, 6))
    found = []
    for each in (pw.load_graph(as_graph(model, ids[:1])), model):
        pw.manual_seed(2)
        for _ in range(2):
            each(ids).square().mean().backward()
        found.append([each.lm_head.weight.grad, pw.rand(2)])
    assert_close(*found)


def test_frozen_parameters_stay_frozen_until_thawed():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1))
    loaded, x = pw.load_graph(as_graph(model, pw.ones(3, 2))), pw.ones(3, 2)
    loaded(x).sum().backward()
    assert [p.grad is None for p in loaded.parameters()] == [True, True, False, False]
    for each in (loaded, model):
        each.requires_grad_()(x).sum().backward()
    assert_close([loaded.get_parameter("0.weight").grad], [model[0].weight.grad])


def test_custom_gradients_views_and_auxiliary_losses_survive():
    class Flipped(pw.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, g: -g)

    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(pw.randn(3, 2).t())
            self.register_buffer("seen", pw.zeros(3))

        def forward(self, x):
            y = Flipped.apply(x @ self.weight) + self.seen + pw.tensor([1.0, 2, 3])
            self.seen = y.detach().sum(0) * (1 / len(x))
            nn.report_loss(self, lambda: y.square().mean())
            return y

    model, x = Odd(), pw.randn(6, 2)
    loaded = pw.load_graph(as_graph(model, x[:2]))
    for each in (model, loaded) * 2:
        with nn.Collector(each) as found:
            (each(x).sum() + found.total_loss()).backward()
    assert_close([loaded.weight.grad, loaded.seen], [model.weight.grad, model.seen])


def test_nested_inputs_and_results():
    model = nn.LSTM(2, 3)
    example = pw.randn(4, 2, 2), (pw.randn(1, 2, 3), pw.randn(1, 2, 3))
    loaded = pw.load_graph(as_graph(model, example, free_dims=[1]))
    x, state = pw.randn(4, 5, 2), (pw.randn(1, 5, 3), pw.randn(1, 5, 3))
    (found, (h, c)), (expected, last) = loaded(x, state), model(x, state)
    assert_close([found, h, c], [expected, *last])
    with pytest.raises(pw.Error, match=r"arguments \(tensor, \(tensor, tensor\)\), but got \(tensor,\)"):
        loaded(x)


def test_a_whole_training_step_goes_on_with_its_optimizer():
    model, data = Net(), batches(4, 4, 6, 6)
    optimizer = optim.AdamW(model.parameters(), lr=0.01, eps=1e-3)

    @pw.compile
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return {"loss": loss}

    step(*data[0])
    loaded = pw.load_graph(as_graph(step, data[0]))
    found, expected = ([each["loss"] for each in losses_of(f, data)] for f in (loaded, step))
    assert_close(found, expected)
    assert_close([loaded.get_parameter("head.3.weight")], [model.head[3].weight])


def test_a_loaded_graph_can_be_copied_and_saved_again():
    model, x = Net().eval(), batches(3)[0][0]
    file = io.BytesIO()
    asyncio.run(export.save_graph_async(copy.deepcopy(pw.load_graph(as_graph(model, x))), x, file))
    again = pw.load_graph(io.BytesIO(file.getvalue()))
    assert not again.training
    assert_close([again(x[:2])], [model(x[:2])])


class RowByRow(nn.Module):
    def forward(self, x):
        return pw.stack([row.cumsum(0) for row in x])


def test_a_model_whose_ops_depend_on_the_batch_keeps_its_shape():
    model, x = nn.Sequential(nn.Linear(2, 2), RowByRow()), pw.randn(3, 2)
    with pytest.warns(UserWarning, match=r"only inputs of the example's shape.*'1' \(RowByRow\)"):
        loaded = pw.load_graph(as_graph(model, x))
    assert_close([loaded(x)], [model(x)])
    with pytest.raises(ValueError, match=r"takes inputs of shape \(3, 2\), but got \(4, 2\)"):
        loaded(pw.randn(4, 2))
    with pytest.raises(pw.Error, match="RowByRow"):
        as_graph(model, x, free_dims=[0])


def test_mistakes_are_explained(tmp_path):
    class Peeking(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    linear, x = nn.Linear(2, 2), pw.ones(3, 2)
    loaded = pw.load_graph(as_graph(linear, x))

    def accumulating(x):
        linear(x).sum().backward()

    accumulating(x)
    for attempt, message in [
        (lambda: as_graph(nn.Sequential(linear, Peeking()), x), r"layer '1' \(Peeking\) cannot be recorded"),
        (lambda: as_graph(linear, pw.ones(7, 5)), r"shape \(7, 5\) does not fit"),
        (lambda: as_graph(linear, x, free_dims=[2]), "free_dims must be dimensions"),
        (lambda: as_graph(nn.Linear, x), "expected a module or a function"),
        (lambda: as_graph(lambda x: object(), x), "the result holds a object"),
        (lambda: as_graph(accumulating, x), "begin it with zero_grad"),
        (lambda: pw.save_graph(linear, tmp_path / "a", x), "f must be a path or a file"),
        (lambda: pw.save_graph(linear, x, tmp_path / "no" / "a"), "cannot write"),
        (lambda: pw.load_graph(tmp_path / "absent"), "cannot read"),
        (lambda: loaded(pw.ones(3, 4)), r"shape \(any, 2\), but got \(3, 4\)"),
        (lambda: loaded(pw.ones(0, 2)), r"but got \(0, 2\)"),
        (lambda: loaded(x.long()), "takes float32 as input 0"),
    ]:
        with pytest.raises(pw.Error, match=message):
            attempt()


def test_a_graph_saved_for_int32_takes_any_integers_that_fit(device):
    model = nn.Embedding(300, 2)
    loaded = pw.load_graph(as_graph(model, pw.IntTensor([1, 2])))
    for ids in (pw.tensor([7, 255]), pw.ByteTensor([7, 255]), np.array([7, 255])):
        assert loaded(ids).tolist() == model.weight[[7, 255]].tolist()
    with pytest.raises(pw.Error, match="does not fit"):
        loaded(pw.tensor([2**32 + 1])).tolist()


def test_a_graph_saved_on_numpy_notices_overflow_on_webgpu(webgpu):
    example = pw.tensor([1], device="cpu")
    for function in (lambda x: x * x, lambda x: x + 2**40, lambda x: x.expand(2**12).sum()):
        loaded = pw.load_graph(as_graph(function, example, free_dims=()))
        with pytest.raises(pw.Error, match="does not fit the 32 bits"):
            loaded(pw.tensor([2**20])).tolist()
