"""The default for photos, the head's recipe, `init` with an encoder, and fine-tuning."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.cli import main
from pytensor_wgpu.training import Run, Settings, default_preset, penalty, transfer
from tests.models.tiny_bert import reviews_csv, write_bert
from tests.models.tiny_encoder import write_mobilenet
from tests.training.photos import write_photos

OUTPUT = {"type": "Linear", "out_features": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    (
        write_photos(folder / "photos"),
        write_mobilenet(folder / "mobilenet", size=32),
        write_bert(folder / "bert"),
    )
    (folder / "reviews.csv").write_text(reviews_csv(40))
    return folder


@pytest.fixture(scope="module")
def photos(folder):
    return pw.data.load(folder / "photos", encoder=str(folder / "mobilenet"))


@pytest.fixture(scope="module")
def texts(folder):
    return pw.data.load(folder / "reviews.csv", target="label", encoder=str(folder / "bert"))


def changed(trainer, **options):
    """The names of the weights that training changes."""
    before = {name: each.numpy().copy() for name, each in trainer.model.state_dict().items()}
    trainer.fit(progress=False, **options)
    return {name for name, x in trainer.checkpoint.weights.items() if not np.array_equal(x, before[name])}


def test_photos_get_the_default_encoder_unless_a_model_or_size_is_named(folder, default_encoder, capsys):
    path = folder / "photos"
    assert pw.Trainer(None, pw.data.load(path)).report()["encoder"].startswith("hf:timm/mobilenetv3")
    assert main(["inspect", str(path)]) == 0 and "3, 224, 224" in capsys.readouterr().out
    for model, data in [(["Flatten", OUTPUT], path), (None, pw.data.load(path, image_size=32))]:
        trainer = pw.Trainer(model, data)
        assert trainer.data.input_shape == (3, 32, 32) and "encoder" not in trainer.report()


def test_without_the_default_encoder_training_starts_from_nothing_and_says_so(folder, tmp_path, capsys):
    command = ["train", "--data", str(folder / "photos"), "--device", "cpu", "--steps", "1", "--out"]
    assert main([*command, str(tmp_path / "run")]) == 0
    assert f"warning: {transfer.NO_ENCODER}" in capsys.readouterr().err
    given = pw.data.load(folder / "photos")
    for report in (pw.Trainer.resume(tmp_path / "run").report(), pw.Trainer(None, given).report()):
        assert "encoder" not in report and sum(transfer.NO_ENCODER in x for x in report["warnings"]) == 1
    assert not any(transfer.NO_ENCODER in each for each in given.warnings)
    for flags in (["--init", "hf:timm/mobilenetv3_small_100.lamb_in1k"], ["--unfreeze", "1"]):
        assert main([*command, str(tmp_path / "other"), *flags]) == 2
        assert "cannot get config.json" in capsys.readouterr().err


def test_a_few_validation_examples_choose_nothing_and_the_encoder_is_stored_once(photos):
    trainer = pw.Trainer(None, photos, steps=30)
    photos.validation.targets[:] ^= 1  # so that the first weights score best
    try:
        trainer.fit(10, progress=False)
        first, report = trainer.checkpoint, trainer.fit(progress=False)
    finally:
        photos.validation.targets[:] ^= 1
    assert min(each["loss"] for each in trainer.validations) < report["val_loss"]
    assert report["best_step"] == 30 and default_preset(photos).settings.patience is None
    weights = trainer.checkpoint.weights
    assert all(x is first.weights[name] for name, x in weights.items() if name.startswith("encoder."))
    assert len(trainer.optimizer.state) == 2 and report["learning_parameters"] == 2050


def test_feature_norm_has_the_statistics_of_all_its_batches_at_any_scale():
    rows = np.random.default_rng(0).normal(5, [1, 2, 3, 1], (21, 4)).astype(np.float32)
    for scale in (1e-3, 1e3):
        given, norm = rows * np.float32([scale] * 3 + [1]), pw.models.FeatureNorm(4, other_inputs=1)
        for batch in np.split(given, [1, 5]):
            assert norm(pw.tensor(batch)).isfinite().all()
        np.testing.assert_allclose(
            norm.eval()(pw.tensor(given)).numpy(), penalty.normalised(given, 1)[0], atol=1e-4
        )


def chosen_factor(features, targets, classes):
    search = penalty.choose_factor(
        penalty.normalised(features, 0)[0], targets, classes, 0.01 if classes else 0.2
    )
    with pytest.raises(StopIteration) as end:
        while True:
            next(search)
    return end.value.value


@pytest.mark.parametrize("classes", [0, 2, 20])
def test_noise_gets_a_stronger_penalty_than_clear_targets(classes):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 64)).astype(np.float32)
    if classes:
        targets = np.arange(200) % classes
        features += random.normal(size=(classes, 64)).astype(np.float32)[targets]
    else:
        targets = features[:, :1]
    assert chosen_factor(features, targets, classes) <= 1
    assert chosen_factor(features, random.permutation(targets), classes) >= 10
    assert chosen_factor(features[:2], targets[:2], classes) == 1


@pytest.mark.long
def test_the_head_is_not_sure_of_labels_that_mean_nothing(folder):
    (folder / "noise.csv").write_text(reviews_csv(200))
    data = pw.data.load(folder / "noise.csv", target="label", encoder=str(folder / "bert"))
    for split in (data.train, data.validation):
        np.random.default_rng(0).shuffle(split.targets)
    report = pw.Trainer(None, data, steps=100).fit(progress=False)
    usual = default_preset(data).settings.weight_decay
    fixed = pw.Trainer(None, data, steps=100, weight_decay=usual).fit(progress=False)
    assert report["decay_factor"] >= 10 and "decay_factor" not in fixed
    assert report["val_loss"] < fixed["val_loss"]


def test_the_last_blocks_learn_after_the_head_and_keep_their_statistics(photos):
    trainer = pw.Trainer(None, photos, unfreeze=1, steps=4, batch_size=4)
    assert {name.partition(".")[0] for name in changed(trainer, until=2)} == {"norm", "output"}
    moved = {name.removeprefix("encoder.") for name in changed(trainer) if name.startswith("encoder.")}
    assert {"blocks.4.2.conv_pw.weight", "blocks.4.2.bn1.bias", "conv_head.weight"} <= moved
    assert all(name.startswith(("blocks.4.2.", "blocks.5.", "conv_head.")) for name in moved)
    assert not any("running" in name for name in moved)
    rates = {group["lr"]: group["weight_decay"] for group in trainer.optimizer.param_groups}
    assert min(rates) < max(rates) / 100 and rates[min(rates)] == 0


@pytest.mark.parametrize("layer", ["MobileNet", "ResNet", "ViT", "BERT"])
def test_every_family_has_its_parameters_in_running_order(layer):
    with pw.core.devices.inside(pw.core.devices.new_scope("meta")), nn.init.skip_init():
        encoder = getattr(pw.models, layer)()
        transfer.unfreeze(encoder, 1)
        inputs = pw.zeros(1, 4, dtype=pw.int32) if layer == "BERT" else pw.zeros(1, 3, 224, 224)
        hidden = encoder.embed(inputs)
        for block in encoder.block_list():
            assert not hidden.requires_grad
            hidden = encoder.run_block(block, hidden, inputs)
    assert all(param.requires_grad for param in block.parameters())


@pytest.mark.long
def test_lora_and_freeze_leave_the_head_to_learn(texts):
    lora = changed(trainer := pw.Trainer(None, texts, lora_rank=2, steps=6))
    assert {"output.weight", "encoder.blocks.0.fc1.lora_B"} <= lora
    assert all("lora_" in name for name in lora if name.startswith("encoder."))
    assert not any("output.lora" in name for name in lora if not name.startswith("encoder."))
    assert pw.Trainer.resume(trainer.checkpoint, texts, steps=7).fit(progress=False)["steps"] == 7
    moved = changed(pw.Trainer(None, texts, unfreeze="all", freeze="word_embeddings", steps=4))
    assert "encoder.position_embeddings.weight" in moved and "encoder.word_embeddings.weight" not in moved


def test_a_run_is_unfrozen_afterwards_without_the_encoders_files(folder, tmp_path, capsys):
    bert = write_bert(tmp_path / "bert")
    command = ["train", "--data", str(folder / "reviews.csv"), "--device", "cpu", "--steps", "4"]
    assert main([*command, "--init", str(bert), "--out", str(tmp_path / "a")]) == 0
    assert f"{bert}, frozen" in (said := capsys.readouterr().err) and "of which 34 learn" in said
    bert.rename(tmp_path / "gone")
    assert (
        main([*command, "--init", str(tmp_path / "a"), "--unfreeze", "1", "--out", str(tmp_path / "b")]) == 0
    )
    assert "training 1 of its 2 blocks; the others are frozen" in capsys.readouterr().err
    first, second = Run.open(tmp_path / "a"), Run.open(tmp_path / "b")
    for name, is_same in [("encoder.blocks.0.fc1.weight", True), ("encoder.blocks.1.fc1.weight", False)]:
        assert np.array_equal(first.weights[name], second.weights[name]) == is_same
    assert second.settings.lr < first.settings.lr and second.decay_factor == first.decay_factor


def test_only_a_pretrained_layer_gets_the_weights(folder, texts):
    node, published = default_preset(texts).layers[0], pw.models.load_pretrained(folder / "bert")
    unasked = {key: x for key, x in node.items() if key not in ("weight_init", "frozen")}
    for given, is_loaded, unfreeze in [
        (node, True, 0),
        (node | {"frozen": False}, True, "all"),
        (unasked, False, 0),
    ]:
        trainer = pw.Trainer([given, OUTPUT], texts)
        assert pw.equal(trainer.model.encoder.norm.weight, published.norm.weight) == is_loaded
        assert trainer.settings.unfreeze == unfreeze and (trainer.settings.lr > 0.01) == is_loaded


def test_mistakes_are_named(folder, photos, texts, rows):
    node, path = default_preset(photos).layers[0], folder / "photos"
    for make, message in [
        (lambda: pw.Trainer(None, rows, unfreeze=1), "this model has none"),
        (lambda: pw.Trainer(None, texts, unfreeze=3), "has 2 blocks; give at most 2, or all"),
        (lambda: Settings(unfreeze="some"), "a count of blocks, or all"),
        (lambda: Settings(unfreeze=-1), "from 0"),
        (lambda: pw.Trainer(None, texts, unfreeze=1, lora_rank=2), "choose one"),
        (lambda: pw.Trainer(None, photos, lora_rank=2), "MobileNet has none; use unfreeze"),
        (lambda: pw.Trainer([node, OUTPUT], path), "none are named.*--init"),
        (lambda: pw.Trainer([node | {"version": "v2"}, OUTPUT], photos), "version is 'v2'"),
        (
            lambda: pw.Trainer(["Flatten", OUTPUT], path, init=folder / "mobilenet"),
            "no layer for the weights",
        ),
        (lambda: pw.Trainer(None, path, init=folder / "bert"), "is an encoder of text"),
        (lambda: pw.Trainer(None, rows, init=folder / "bert"), "load_pretrained"),
        (lambda: pw.training.Predictor(folder / "mobilenet"), "Train a head on it"),
    ]:
        with pytest.raises(pw.Error, match=message):
            make()
