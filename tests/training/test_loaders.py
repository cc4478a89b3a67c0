"""Several inputs, and the data sets and loaders of `pw.utils.data`."""

import random

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.nn.utils.rnn import pad_sequence
from pytensor_wgpu.training import Predictor, batches
from pytensor_wgpu.utils import data as loading
from pytensor_wgpu.utils.data import DataLoader, Dataset, Subset, TensorDataset

DRAWS = np.random.default_rng(0)
A, IDS = DRAWS.normal(size=(40, 3)).astype(np.float32), DRAWS.integers(0, 4, 40)
Y = (IDS % 2).astype(np.int64)
QUICK = {"steps": 6, "batch_size": 8, "lr": 0.05, "device": "cpu"}


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        pw.manual_seed(0)
        self.linear, self.table = nn.Linear(3, 2), nn.Embedding(4, 2)

    def forward(self, a, ids):
        return self.linear(a) + self.table(ids)


@pytest.fixture(params=["cpu", pytest.param("webgpu", marks=pytest.mark.long)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("webgpu")


def linear():
    pw.manual_seed(0)
    return nn.Linear(3, 2)


class Rows(Dataset):
    def __init__(self, example, size=40):
        self.example, self.size, self.seen = example, size, []

    def __len__(self):
        return self.size

    def __getitem__(self, n):
        self.seen.append(n)
        return self.example(n)


def losses(model, data, **options):
    trainer = pw.Trainer(model, data, **QUICK | options)
    trainer.fit(progress=False)
    return trainer.losses.tolist()


def test_nested_inputs_train_resume_predict_and_evaluate(device, tmp_path, bits_of):
    data, options = ((A, IDS), Y), QUICK | {"steps": 30, "lr": 0.2, "device": device, "accumulate": 2}
    whole = pw.Trainer(Two(), data, **options)
    assert whole.fit(progress=False)["val_accuracy"] == 1 and whole.explain().replays == 29
    pw.Trainer(Two(), data, out=tmp_path, **options).fit(7, progress=False)
    with pytest.raises(ValueError, match="content has changed"):
        pw.Trainer.resume(tmp_path, ((A, IDS[::-1]), Y), model=Two(), device=device)
    resumed = pw.Trainer.resume(tmp_path, data, model=Two(), device=device)
    resumed.fit(progress=False)
    assert bits_of(resumed.model) == bits_of(whole.model)

    predictor = Predictor(tmp_path, model=Two(), device=device)
    assert predictor.predict((A[:2], IDS[:2]))["label"] == list(map(str, Y[:2]))
    assert predictor.evaluate(((A[:2], IDS[:2]), Y[:2]))["examples"] == 2
    with pytest.raises(ValueError, match=r"takes inputs\[0\], inputs\[1\], but got one array"):
        predictor.predict(A)
    with pytest.raises(ValueError, match=r"inputs\[0\] must have the shape \(3,\)"):
        predictor.predict((A[:, :2], IDS))


def test_every_form_of_several_inputs_gives_the_same_steps(monkeypatch):
    held = ((A[:8], IDS[:8]), Y[:8])
    expected = losses(Two(), ((A, IDS), Y), validation=held)
    named = {"ids": IDS, "a": A}
    assert losses(Two(), (named, Y), validation=(named, Y)) == expected
    monkeypatch.setattr(batches, "MAX_RESIDENT_BYTES", 0)
    assert losses(Two(), ((A, IDS), Y), validation=held) == expected

    tensors = TensorDataset(*(pw.tensor(each, device="cpu") for each in (A, IDS, Y)))
    expected = losses(Two(), tensors)
    assert losses(Two(), Subset(tensors, range(40))) == expected
    assert losses(Two(), Rows(lambda n: (A[n], IDS[n], Y[n]))) == expected
    assert losses(Two(), Rows(lambda n: ((A[n], IDS[n]), int(Y[n])))) == expected
    assert losses(Two(), Rows(lambda n: {"a": A[n], "ids": IDS[n], "label": Y[n]})) == expected


def test_a_tuple_of_rows_is_still_one_input():
    assert losses(linear(), (tuple(A), Y)) == losses(linear(), (A, Y))


def test_a_loader_gives_the_steps_of_a_plain_loop(device):
    tensors = TensorDataset(pw.tensor(A, device=device), pw.tensor(Y, device=device))
    model, expected = linear().to(device), []
    optimizer, loader = pw.optim.SGD(model.parameters(), lr=0.1), DataLoader(tensors, 12, drop_last=True)
    for inputs, targets in [*loader, *loader]:
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(inputs), targets)).backward()
        optimizer.step()
        expected.append(loss.item())
    for dataset in (tensors, Rows(tensors.__getitem__)):
        model, loader = linear().to(device), DataLoader(dataset, 12, drop_last=True)
        optimizer = pw.optim.SGD(model.parameters(), lr=0.1)
        trainer = pw.Trainer(model, loader, validation=Subset(tensors, [1, 2]), optimizer=optimizer, steps=6)
        assert trainer.fit(progress=False)["val_examples"] == 2
        np.testing.assert_allclose(trainer.losses, expected, rtol=1e-5)


@pytest.mark.parametrize(("drop_last", "epoch"), [(False, 40), (True, 36)])
def test_a_shuffled_epoch_has_no_example_twice(drop_last, epoch):
    rows = Rows(lambda n: (A[n], Y[n]))
    loader = DataLoader(rows, 12, shuffle=True, drop_last=drop_last)
    trainer = pw.Trainer(linear(), loader, validation=(A, Y), device="cpu")
    first, second = trainer._session.prefetcher.order.indices(0, 2 * epoch).reshape(2, epoch).tolist()
    assert len(set(first)) == len(set(second)) == epoch and sorted(first) != first != second


def test_a_samplers_examples_and_order_are_followed():
    def steps(dataset, **options):
        loader = DataLoader(dataset, **options)
        trainer = pw.Trainer(linear(), loader, validation=(A, Y), steps=4, device="cpu")
        trainer.fit(progress=False)
        return trainer.losses.tolist()

    rows, some = Rows(lambda n: (A[n], Y[n])), list(range(30, 10, -2))
    in_order, shuffled = (steps(Subset(rows, some), batch_size=4, shuffle=each) for each in (False, True))
    assert in_order != shuffled == steps(rows, batch_size=4, sampler=loading.SubsetRandomSampler(some))
    assert in_order == steps(rows, batch_sampler=loading.BatchSampler(some, 4, False))
    part = Subset(rows, some)
    assert shuffled == steps(part, batch_size=4, sampler=loading.DistributedSampler(part), num_workers=2)


def augmented(n):
    noise = np.random.normal(size=3) + random.random() + pw.randn(3).numpy()  # noqa: NPY002
    return A[n] + 0.1 * noise, Y[n]


def test_augmentation_is_new_in_each_epoch_and_resumes_bit_for_bit(tmp_path, bits_of):
    loader, before = DataLoader(Rows(augmented), 16), random.getstate()
    still = pw.Trainer(linear(), loader, steps=4, lr=0, device="cpu")
    assert still.fit(progress=False)["warnings"] == [] and random.getstate() == before
    assert len(set(still.losses.tolist())) == 4  # though steps 1 and 3 have the same examples

    whole = pw.Trainer(linear(), loader, **QUICK)
    whole.fit(progress=False)
    pw.Trainer(linear(), loader, out=tmp_path, **QUICK).fit(3, progress=False)
    random.random()
    resumed = pw.Trainer.resume(tmp_path, loader, model=linear(), device="cpu")
    assert resumed.fit(progress=False)["val_loss"] == whole.report()["val_loss"]
    assert bits_of(resumed.model) == bits_of(whole.model)
    with pytest.raises(ValueError, match="content has changed"):
        pw.Trainer.resume(tmp_path, Rows(lambda n: (A[n], Y[n])), model=linear(), device="cpu")


def test_a_generator_of_the_data_sets_own_is_noted_and_the_run_still_resumes(tmp_path):
    draws = np.random.default_rng(0)
    rows = Rows(lambda n: (A[n] + draws.normal(size=3), Y[n]))
    report = pw.Trainer(linear(), rows, out=tmp_path, **QUICK).fit(3, progress=False)
    assert "not bit for bit" in report["warnings"][0]
    assert pw.Trainer.resume(tmp_path, rows, model=linear(), device="cpu").fit(progress=False)["steps"] == 6


def test_a_collate_function_may_pad_each_batch_to_its_own_length():
    def pad(examples):
        tokens, tags = ([pw.tensor(each[n], device="cpu") for each in examples] for n in (0, 1))
        return pad_sequence(tokens, batch_first=True), pad_sequence(
            tags, batch_first=True, padding_value=-100
        )

    rows = Rows(lambda n: (IDS[n : n + 1 + n // 8], Y[n : n + 1 + n // 8]), 32)
    loader = DataLoader(rows, 4, collate_fn=pad)
    trainer = pw.Trainer(nn.Embedding(4, 2), loader, steps=40, lr=0.2, device="cpu")
    assert trainer.fit(progress=False)["val_accuracy"] == 1
    predictor = Predictor(trainer.checkpoint, model=nn.Embedding(4, 2), device="cpu")
    assert predictor.evaluate(loader)["accuracy"] == 1
    assert predictor.predict(loader)["label[0]"] == list(map(str, Y[:32]))


def test_a_data_set_is_predicted_with_or_without_its_targets():
    trainer = pw.Trainer(None, Rows(lambda n: (A[n], Y[n])), **QUICK)
    trainer.fit(progress=False)
    predictor = Predictor(trainer.checkpoint, device="cpu")
    for example in (lambda n: A[n], lambda n: (A[n],), lambda n: (A[n], Y[n])):
        assert predictor.predict(Rows(example)) == predictor.predict(A)
    assert predictor.evaluate(Rows(lambda n: (A[n], Y[n]))) == predictor.evaluate((A, Y))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Two, ((A, IDS[:9]), Y), "a row each"),
        (Two, ((A, IDS), Y[:9]), "a row for each example"),
        (Two, ({}, Y), "a row each"),
        (Two, ((A * np.nan, IDS), Y), r"inputs\[0\] holds NaN"),
        (lambda: None, ((A, IDS), Y), "several inputs"),
        (linear, Rows(lambda n: A[n]), "needs a target"),
        (linear, Rows(lambda n: {"a": A[n]}), "needs a target"),
        (linear, Rows(None, 0), "no examples"),
        (linear, iter(zip(A, Y, strict=True)), "not a zip"),
        (linear, DataLoader(A, sampler=loading.RandomSampler(A, True)), "cannot follow this RandomSampler"),
        (linear, DataLoader(A, sampler=loading.WeightedRandomSampler(Y, 9)), "this WeightedRandomSampler"),
        (linear, DataLoader(A, batch_sampler=[[0]]), "the batch_sampler, a list"),
        (linear, DataLoader(A, None), "batch_size=None"),
        (linear, loading.ChainDataset([]), "an IterableDataset has none"),
        (linear, A, "not a ndarray"),
        (linear, [TensorDataset(pw.tensor(A), pw.tensor(Y))] * 2, "the second as validation="),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused_with_the_cause(model, data, message):
    with pytest.raises(pw.errors.Error, match=message):
        pw.Trainer(model(), data, **QUICK)
