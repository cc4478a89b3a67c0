"""The nearest examples, the map and the words, against plain computations; and the views on an encoder."""

import asyncio
from asyncio import run

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.data import Upload
from pytensor_wgpu.inspection import Inspector, explainer, words
from pytensor_wgpu.inspection.similarity import principal_plane, spread
from tests.compiling import python_runs_of
from tests.models import tiny_bert

DRAWS = np.random.default_rng(0)
ROWS, LABELS = DRAWS.normal(size=(200, 5)).astype(np.float32), DRAWS.integers(0, 3, 200)
IMAGES = DRAWS.normal(size=(20, 3, 8, 8)).astype(np.float32)


def mlp_trainer():
    pw.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(), nn.Linear(6, 3))
    return pw.Trainer(model, (ROWS, LABELS), steps=20, lr=0.1)


def unit_features(layers, inputs):
    with pw.no_grad():
        features = layers.eval()(pw.tensor(inputs)).numpy()
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def text_trainer(tmp_path, content, has_encoder=True, **settings):
    options = {"encoder": str(tiny_bert.write_bert(tmp_path))} if has_encoder else {}
    trainer = pw.Trainer(
        None, pw.data.load([Upload("a.csv", content.encode())], **options), steps=30, **settings
    )
    trainer.fit(progress=False)
    return trainer


def outputs_for(trainer, row):
    with pw.no_grad():
        inputs = trainer.data.preprocessor.encode(row, on_warning=lambda note: None)
        return trainer.model.eval()(pw.tensor(inputs)).numpy()[0]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("webgpu", marks=pytest.mark.long)])
def test_the_nearest_and_the_map_are_those_of_the_last_hidden_layer(request, backend):
    backend == "cpu" or request.getfixturevalue("webgpu")
    trainer = mlp_trainer()
    trainer.fit(3, progress=False)
    data, inspector = trainer.data, Inspector(trainer)
    near, own = run(inspector.nearest(2, 4)), run(inspector.nearest(7, 500, part="train"))
    mapped = run(inspector.example_map(2))
    train, held = (unit_features(trainer.model[:-1], each.inputs) for each in (data.train, data.validation))
    order = np.argsort(-train @ held[2])[:4]
    assert near.indices.tolist() == order.tolist() and (near.layer, near.step, near.searched) == ("4", 3, 160)
    np.testing.assert_allclose(near.similarities, train[order] @ held[2], atol=1e-5)
    np.testing.assert_equal(near.targets, data.train.targets[order])
    assert sorted(own.indices) == [each for each in range(160) if each != 7]

    _, sizes, axes = np.linalg.svd(train - train.mean(0))
    expected = (np.vstack([train, held]) - train.mean(0)) @ axes[:2].T
    np.testing.assert_allclose(mapped.points, expected * np.sign(expected[0] * mapped.points[0]), atol=1e-4)
    assert mapped.explained == pytest.approx(np.square(sizes[:2]).sum() / np.square(sizes).sum(), 1e-4)
    np.testing.assert_allclose(mapped.point, mapped.points[162], atol=1e-5)
    accuracy = 1 - mapped.is_mistake[mapped.is_held_out].mean()
    assert accuracy == pytest.approx(trainer.validations[-1]["accuracy"])


def test_all_batches_meet_the_same_weights_while_training_goes_on():
    plain, watched = mlp_trainer(), mlp_trainer()
    plain.fit(2, progress=False)
    expected, inspector, steps = run(Inspector(plain).nearest(count=160)), Inspector(watched), [5, 9]
    watched.fit(2, progress=False)
    found = run(
        inspector.nearest(count=160, on_progress=lambda *_: watched.fit(steps.pop(0), progress=False))
    )
    assert found.step == 2 and watched.step == 9
    np.testing.assert_equal(vars(found), vars(expected))
    assert [run(inspector.nearest(refresh=each)).step for each in (False, True)] == [2, 9]
    for trainer in (plain, watched):
        trainer.fit(progress=False)
    np.testing.assert_equal(watched.checkpoint.weights, plain.checkpoint.weights)
    assert python_runs_of(watched) == (1, 1)


def test_examples_are_read_again_only_when_the_weights_have_changed():
    trainer, passes = mlp_trainer(), []
    inspector = Inspector(trainer)
    first, again = (run(inspector.nearest(on_progress=lambda *_: passes.append(1))) for _ in range(2))
    assert len(passes) == 2 and np.array_equal(first.similarities, again.similarities)
    with pw.no_grad():
        trainer.model[0].weight.zero_()
    np.testing.assert_allclose(run(inspector.nearest()).similarities, 1, atol=1e-6)


def test_a_large_set_is_sampled_and_keeps_its_rare_class(monkeypatch):
    targets = np.array([0] * 500 + [1] * 3 + [2] * 97)
    assert np.bincount(targets[spread(targets, 43)]).tolist() == [20, 3, 20]
    assert spread(np.zeros((100, 1)), 4).tolist() == [0, 25, 50, 75]
    monkeypatch.setattr(explainer, "MAX_SEARCHED", 30)
    assert run(Inspector(mlp_trainer()).nearest()).searched == 30
    monkeypatch.setattr(explainer, "MAX_FEATURE_VALUES", 60)
    assert run(Inspector(mlp_trainer()).nearest()).searched == 10


@pytest.mark.parametrize("shape", [(1, 4), (2, 1), (5, 3)])
def test_features_without_spread_lie_at_one_point(shape):
    plane = principal_plane(np.ones(shape, np.float32), None)
    assert plane.explained == 0 and not plane.place(np.ones(shape)).any()


@pytest.mark.parametrize("has_encoder", [False, True])
def test_a_words_effect_is_the_change_without_it(tmp_path, has_encoder, monkeypatch):
    trainer = text_trainer(tmp_path, tiny_bert.reviews_csv(60), has_encoder)
    inspector, text = Inspector(trainer), "The soup was tasty, the waiter rudely rude!"
    found = run(inspector.words(text, "pos"))
    assert [text[each.start : each.end] for each in found.words] == text[:-1].replace(",", "").split()
    effects = {each.text: each.effect for each in found.words}
    whole = np.diff(outputs_for(trainer, {"text": text}))[0]
    for word in ("tasty", "rude", *["rudely"] * has_encoder):  # which is two pieces
        shorter = " ".join(each for each in text.split() if each.strip(",!") != word)
        shorter = shorter.replace("was the", "was , the") + "!" * (word == "rude")
        assert effects[word] == pytest.approx(
            whole - np.diff(outputs_for(trainer, {"text": shorter}))[0], abs=1e-4
        )
    assert effects["tasty"] > 0 > effects["rude"] and effects["The"] == effects["the"]
    assert has_encoder or effects["rudely"] is None
    held = run(inspector.words(3))
    assert (held.text, ["neg", "pos"][trainer.data.validation.targets[3]]) in tiny_bert.reviews(60)
    assert run(inspector.words("")).words == []
    monkeypatch.setattr(words, "MAX_WORDS", 2)
    assert run(inspector.words(text)).untried == 5


def test_words_keep_the_rest_of_their_row_and_amounts_their_units(tmp_path):
    trainer = text_trainer(tmp_path, tiny_bert.mixed_csv(60))
    row, fitted = trainer.data.validation.rows[1], trainer.data.preprocessor
    found = run(Inspector(trainer).words(1, column="pros"))
    last = found.words[-1].text
    scores = [
        fitted.decode(outputs_for(trainer, row | {"pros": each})[None])["score"][0]
        for each in (row["pros"], row["pros"].replace(last, ""))
    ]
    assert found.text == row["pros"] and found.words[-1].effect == pytest.approx(
        scores[0] - scores[1], abs=1e-4
    )


@pytest.mark.parametrize("unfreeze", [0, 1])
def test_an_encoders_features_come_from_the_cache_while_it_is_frozen(tmp_path, unfreeze):
    trainer = text_trainer(tmp_path, tiny_bert.reviews_csv(30), unfreeze=unfreeze)
    inspector, counted = Inspector(trainer), []
    found = run(inspector.nearest(0, on_progress=lambda done, total: counted.append(done)))
    train, held = (
        unit_features(trainer.model.encoder, x.inputs) for x in (trainer.data.train, trainer.data.validation)
    )
    np.testing.assert_allclose(found.similarities, np.sort(train @ held[0])[::-1][:6], atol=1e-5)
    assert found.layer == "encoder" and counted == ([8, 16, 24] if unfreeze else [])
    assert inspector.block_of["encoder.blocks.1.attention.key"] == "encoder.blocks.1"
    assert [inspector.is_frozen(f"encoder.blocks.{n}.act") for n in (0, 1)] == [True, not unfreeze]
    assert len(inspector.examples) == 8


def test_explaining_an_image_encoder_changes_no_result():
    def made():
        pw.manual_seed(0)
        encoder = pw.models.ViT(patch_size=4, hidden_size=8, depth=1, heads=2, image_size=8)
        model = nn.Sequential(encoder.requires_grad_(False), nn.Dropout(), nn.Linear(8, 3))
        return pw.Trainer(model, (IMAGES, np.arange(20) % 3), steps=4)

    plain, watched = made(), made()
    inspector = Inspector(watched)

    async def train_and_look():
        for until in (2, 4):
            await asyncio.gather(inspector.heat_map(), inspector.example_map(), inspector.kernels())
            await watched.fit_async(until, on_update=lambda _: inspector.heat_map())

    plain.fit(progress=False)
    run(train_and_look())
    np.testing.assert_equal(watched.checkpoint.weights, plain.checkpoint.weights)
    assert all(param.grad is None for param in watched.model[0].parameters())


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda inspector: inspector.heat_map(), "has no pictures"),
        (lambda inspector: inspector.heat_map(0, "cat"), "no target 'cat'; it has"),
        (lambda inspector: inspector.words(), "no column of text"),
        (lambda inspector: inspector.nearest(40), "held-out examples are numbered from 0 to 39"),
        (lambda inspector: inspector.nearest("a.png"), "pass a Path"),
        (lambda inspector: inspector.example_map(part="test"), "'train' or 'validation'"),
    ],
)
def test_mistakes_are_named(ask, message):
    with pytest.raises(pw.Error, match=message):
        run(ask(Inspector(mlp_trainer())))
