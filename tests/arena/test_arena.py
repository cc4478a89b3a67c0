import asyncio
import json
from xml.etree import ElementTree

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.arena import Arena, ArenaConfig, contenders
from pytensor_wgpu.arena.tasks import baselines, load_task
from pytensor_wgpu.cli import main
from pytensor_wgpu.data import IGNORE, Upload

TINY = {"steps": 6, "width": 8, "depth": 1, "batch_size": 8}
FEW = {"size": 100}


def series(rows=300, noise=0.0):
    time = np.arange(rows)
    values = np.sin(time / 3) + time / 50 + noise * np.random.default_rng(0).normal(size=rows)
    return "t,other,value\n" + "".join(f"{t},{t % 7},{x:.6f}\n" for t, x in zip(time, values, strict=True))


def test_recall_asks_for_a_digit_that_followed_a_letter():
    data = pw.data.load("recall", size=200, length=4)
    for inputs, targets in zip(data.train.inputs, data.train.targets, strict=True):
        question, answer = data.tokenizer.decode(inputs).split("=")
        pairs = dict(zip(question[:-1:2], question[1::2], strict=True))
        assert len(pairs) == 4 and pairs[question[-1]] == answer == data.tokenizer.decode(targets[-2:])
    with pytest.raises(pw.Error, match="26 letters"):
        pw.data.load("recall", length=27)


@pytest.mark.parametrize("task", ["reverse", "recall", "add"])
def test_no_input_holds_any_of_the_answer(task):
    plain, blanked = pw.data.load(task, **FEW), load_task(task, 0, **FEW)
    decode = plain.tokenizer.decode
    for split, hidden in [(plain.train, blanked.train), (plain.validation, blanked.validation)]:
        for whole, inputs, targets in zip(split.inputs, hidden.inputs, hidden.targets, strict=True):
            scored = np.flatnonzero(targets != IGNORE)
            question, answer = decode(whole[: scored[-1] + 2]).split("=")
            assert decode(inputs).rstrip("+") == question + "="  # rows are padded with the first token
            assert decode(targets[scored]) == answer


def test_the_linear_baseline_solves_a_linear_series_and_cannot_predict_noise():
    def scores(noise):
        data = load_task([Upload("s.csv", series(1000, noise).encode())], 0, window=12, horizon=3)
        scale = data.preprocessor.targets.scaling.deviation[0] ** 2
        return [each.quality * scale for each in baselines(data)]

    linear, last_value = scores(0)
    assert linear < 1e-4 and last_value > 0.1
    assert 0.25 * 0.9 < scores(0.5)[0] < 0.25 * 2


def test_a_model_that_predicts_no_change_scores_what_the_last_value_does():
    """So models and baselines are scored on the same examples, in the same units."""
    arena = Arena("GRU", "forecast", options={"window": 25, "horizon": 3}, **TINY | {"lr": 0})
    trainer = pw.Trainer(arena.specs["GRU"], arena.data, **arena.plan.settings(0, 0).to_dict())
    for each in trainer.model.output.parameters():
        pw.nn.init.zeros_(each)
    assert trainer.fit(progress=False)["val_loss"] == pytest.approx(arena.results[-1].quality, rel=1e-5)


def test_a_result_depends_on_the_seed_but_not_on_the_other_layers():
    def scores(layers, **plan):
        arena = Arena(layers, "forecast", options={"size": 300}, **TINY, **plan)
        return {each.name: each for each in arena.run().results}

    together, alone = scores(["TransformerEncoder", "GRU"], repeats=2), scores(["GRU"])
    first, second = together["GRU"].scores
    assert alone["GRU"].scores == [first] and first != second
    assert together["GRU"].quality == pytest.approx((first + second) / 2) and together["GRU"].spread > 0
    assert all(
        x.ms_per_step > 0 and x.peak_bytes > 4 * x.parameters for x in together.values() if not x.is_baseline
    )


def test_pausing_changes_no_result():
    arenas = [Arena(["GRU", "MultiMixAttention"], options=FEW, **TINY | {"steps": 30}) for _ in range(2)]
    arenas[0].run()
    shares = []
    while not arenas[1].is_done:
        arenas[1].run(Arena.pause)
        shares.append(arenas[1].progress)
    assert len(shares) > 2 and shares == sorted(shares) and shares[-1] == 1
    assert [(x.scores, x.curve) for x in arenas[0].results] == [
        (x.scores, x.curve) for x in arenas[1].results
    ]


@pytest.mark.long
def test_a_lost_device_changes_no_result(webgpu, capsys):
    pw.set_device("webgpu", limits={"max-texture-dimension-2d": 4088})  # a device that no other test uses
    arenas = [Arena("MultiMixAttention", options=FEW, **TINY | {"steps": 51}) for _ in range(2)]
    arenas[0].run()
    device = pw.get_default_device()

    def lose_once(arena):
        if arena.running.curve:
            device._backend.device.destroy()

    arenas[1].run(lose_once)
    assert "goes on from step 25" in capsys.readouterr().err
    assert arenas[1].results[0].curve == arenas[0].results[0].curve and arenas[1].is_done


def test_a_layer_that_does_not_fit_in_memory_does_not_stop_the_others(monkeypatch):
    monkeypatch.setenv("PYTENSOR_WGPU_MEMORY_GIB", "0.008")
    large = "TransformerEncoder(head_dim=20000)"
    board = asyncio.run(Arena([large, "GRU"], options=FEW, **TINY).run_async())
    assert [each.name for each in board.ranking()][-1] == large and "memory" in board.results[0].problem
    assert board.table()[-1][1] == "failed" and board.results[1].quality is not None


@pytest.mark.long
def test_attention_recalls_and_a_layer_that_mixes_no_tokens_cannot():
    layers, plan = ["PerTokenFeedForward", "TransformerEncoder"], {"steps": 300, "depth": 1, "lr": 6e-3}
    ranking = Arena(layers, "recall", options={"length": 3, "size": 3000}, **plan).run().ranking()
    assert ranking[0].name == "TransformerEncoder" and ranking[0].quality > 0.9 and ranking[1].quality < 0.2


@pytest.mark.long
@pytest.mark.parametrize("task", ["reverse", "recall", "forecast"])
def test_every_listed_layer_fits_every_task(task):
    names = [each.name for each in contenders()]
    assert {"TransformerEncoder", "LSTM"} <= set(names) and "RecurrentMemoryAttention" not in names
    assert list(Arena(names, task, options={"size": 600}, depth=1).specs) == names


def test_the_command_prints_a_table_and_draws_a_plot(tmp_path, capsys):
    path, picture = tmp_path / "a<b>&.csv", tmp_path / "arena.svg"
    path.write_text(series())
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    command = [
        "arena",
        "GRU",
        "TransformerEncoder( heads = 4 )",
        "--data",
        str(path),
        "--set",
        "horizon=2",
        *flags,
    ]
    assert main([*command, "--target", "other", "--plot", str(picture)]) == 0
    title, header, *rows = capsys.readouterr().out.splitlines()
    assert title.startswith("a<b>&.csv · 6 steps of 8") and "squared error" in header
    names = ["GRU", "TransformerEncoder(heads=4)", "last value", "linear"]
    assert sorted(row.split("  ")[0].removesuffix(" (baseline)") for row in rows) == names
    assert {title, *names} <= {each.text for each in ElementTree.parse(picture).iter()}
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    qualities = [each["quality"] for each in report["results"]]
    assert (
        report["device"] == "cpu"
        and report["plan"] == ArenaConfig(**TINY).to_dict()
        and qualities == sorted(qualities)
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["TransformerEncodr"], "Did you mean 'TransformerEncoder'"),
        (["Zzz"], "arena --list"),
        (["GRU(3)"], "a layer is written as"),
        (["GRU(hidden_size=len('ab'))"], "a layer is written as"),
        (["GRU(repeat=2)"], "no argument 'repeat'"),
        (["TransformerEncoder(heads=0)"], "heads must be"),
        (["LearnedQueryPooling"], "LearnedQueryPooling cannot enter"),
        (["--data", "moons"], "is for classification"),
        (["--steps", "0"], "steps must be from 1"),
        (["--plot", "nowhere/arena.svg"], "--plot takes"),
        (["--target", "x"], "target does not apply"),
    ],
)
def test_mistakes_are_named_before_any_training(arguments, words, capsys):
    assert main(["arena", *arguments, "--set", "size=50"]) == 2
    assert words in capsys.readouterr().err
