"""`train`, and using its run, as typed."""

import contextlib
import csv
import io
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.cli.terminal import for_shell
from pytensor_wgpu.training import Run


def rows_of(result):
    assert result.status == 0, result.err
    return list(csv.DictReader(io.StringIO(result.out)))


@pytest.fixture
def houses(own_folder):
    draw = np.random.default_rng(0)
    areas, towns = draw.uniform(40, 200, 200).round(1), draw.choice(["=cheap", "dear"], 200)
    prices = areas * np.where(towns == "dear", 3000, 1000)
    lines = [
        f"{n},{area},{town},{price:.0f}\n"
        for n, (area, town, price) in enumerate(np.c_[areas.astype(object), towns, prices])
    ]
    Path("houses.csv").write_text("id,area,town,price\n" + "".join(lines))
    Path("new.csv").write_text("Town;Area;ID;price\nDEAR;100,5;a;301500\n=cheap;150,0;b;150000\n")


def test_a_table_is_learned_and_new_rows_are_predicted_in_its_own_units(cli, houses):
    trained = cli("train --data houses.csv --target price --json")
    report = trained.json
    assert {"device", "adapter", "steps", "train_loss", "val_loss", "ms_per_step"} <= report.keys()
    assert (report["device"], report["run"]) == ("cpu", os.path.join("runs", "houses"))
    assert report["val_r2"] > 0.99 > 0.1 > report["baseline"]["r2"]
    assert "'id' looks like an id" in trained.err and "ms/step" in trained.err
    predicted = rows_of(cli("predict runs/houses new.csv"))
    assert [row["ID"] for row in predicted] == ["a", "b"]
    assert [float(row["price"]) for row in predicted] == pytest.approx([301_500, 150_000], rel=0.05)
    scores = cli("evaluate runs/houses new.csv --json").json
    assert scores["examples"] == 2 and scores["r2"] > 0.95


def test_a_predicted_label_is_never_a_formula(cli, houses):
    cli("train --data houses.csv --target town --steps 200 --out run.zip")
    assert cli("predict run.zip new.csv --out towns.csv")[:2] == (0, "")
    assert [row["town"] for row in csv.DictReader(Path("towns.csv").read_text().splitlines())] == [
        "dear",
        "'=cheap",
    ]
    assert "would replace" in cli("predict run.zip new.csv --out new.csv").err


def test_inspect_shows_a_table_and_a_run(cli, houses):
    table = cli("inspect new.csv --json").json
    assert table["rows"] == 2
    assert (
        table["columns"][1].items()
        >= {"name": "Area", "type": "number", "missing": 0, "mean": 125.25}.items()
    )
    assert "looks like an id" in cli("inspect houses.csv").out
    cli("train --data houses.csv --steps 2 --out run")
    assert cli("inspect run --json").json["steps"] == 2
    assert "hidden1.weight" in cli("inspect run").out


def test_text_is_learned_continued_and_scored(cli):
    Path("count.txt").write_text("one two three four\n" * 60)
    small = "--set n_layer=1 --set n_embd=16 --set context=8 --lr 0.02"
    assert cli(f"train --data count.txt --preset gpt-tiny --steps 120 {small} --out run").status == 0
    assert cli("generate run --tokens 14 --temperature 0 --prompt", "one tw").out == "one two three four\no\n"
    sampled = [cli(f"generate run --temperature 5 --top-k 9 --top-p 0.99 --seed {n}").out for n in (1, 1, 2)]
    assert sampled[0] == sampled[1] != sampled[2]
    assert cli("evaluate run count.txt --json").json["bits_per_byte"] < 0.5
    assert "'Z' (U+005A)" in cli("generate run --prompt Z").err
    assert "use generate" in cli("predict run count.txt").err


def test_text_of_any_length_is_scored(cli):
    def chats(*prompts):
        return "".join(json.dumps({"prompt": each, "completion": "hello"}) + "\n" for each in prompts)

    files = {"a.txt": "one two\n" * 20, "b.txt": "two one", "sums.txt": "1+2=3\n"}
    files |= {"a.jsonl": chats("hi", "hi hi"), "short.jsonl": chats("i"), "long.jsonl": chats("hi hi hi hi")}
    for name, text in files.items():
        Path(name).write_text(text)
    small = "--steps 1 --set n_layer=1 --set n_embd=8 --out run --overwrite"
    for data, news in [
        ("a.txt", "b.txt"),
        ("a.jsonl", "short.jsonl long.jsonl"),
        ("add --set size=20", "sums.txt"),
    ]:
        assert cli(f"train --data {data} {small} --json").json["val_loss"] > 0
        assert {cli(f"evaluate run {new} --json").json["examples"] for new in news.split()} == {1}


def test_an_example_with_a_target_at_each_step_is_predicted_on_one_row(cli):
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    np.savez("steps.npz", x=inputs, y=(inputs > 0).astype(int))
    cli("train --data steps.npz --steps 60 --lr 0.02 --out run")
    rows = rows_of(cli("predict run steps.npz"))
    labels = np.array([[int(row["label[0]"]), int(row["label[1]"])] for row in rows])
    assert (labels == (inputs > 0)).mean() > 0.9


def test_no_result_replaces_a_run_or_its_data(cli, houses):
    for out in ("run", "run.zip"):
        cli(f"train --data houses.csv --steps 1 --out {out}")
    assert "would replace" in cli("predict run.zip new.csv --out run.zip").err
    assert "part of a run" in cli("predict run new.csv --out run/run.json").err
    assert "would replace" in cli("train --data houses.csv --steps 1 --profile houses.csv").err
    assert Run.open("run").step == Run.open("run.zip").step == 1


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(cli, houses, own_folder, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(own_folder))
    Path("run.toml").write_text('data = "~/houses.csv"\nsteps = 1\nout = "~/run"')
    assert cli("train --config ~/run.toml").status == cli("train --resume ~/run --steps 2").status == 0
    assert cli("inspect ~/run --json").json["steps"] == 2
    assert cli("predict ~/run ~/new.csv --out ~/prices.csv").status == 0
    Run.open("run").save("~/copy.zip")
    assert Path("prices.csv").exists() and Path("copy.zip").exists()
    assert "no tokenizer" in cli("train --data stories --set size=10 --tokenizer ~nobody-here").err
    assert cli("sweep ~no-such-user/search.toml").status == 2


def test_redirected_results_are_utf8_whatever_the_systems_encoding(cli, monkeypatch):
    Path("pets.csv").write_text("size,pet\n" + "1,猫\n9,犬\n" * 5, "utf-8")
    cli("train --data pets.csv --steps 1 --out run")
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    with open("out.csv", "w", encoding="cp1252") as out, contextlib.redirect_stdout(out):
        cli("predict run pets.csv")
    assert Path("out.csv").read_text("utf-8").startswith("row,size,pet_in_file,pet,p(犬),p(猫)")


@pytest.mark.parametrize(
    ("platform", "path", "typed"),
    [("win32", r"runs\a", r"runs\a"), ("win32", "my run", '"my run"'), ("linux", "my run", "'my run'")],
)
def test_a_suggested_command_is_quoted_for_the_systems_shell(monkeypatch, platform, path, typed):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert for_shell(path) == typed


@pytest.mark.parametrize(
    ("name", "model", "score", "least"),
    [
        ("moons", "mlp", "accuracy", 0.97),
        ("wine", "mlp", "accuracy", 0.9),
        ("digits", "cnn", "accuracy", 0.85),
        ("waves", "forecaster", "r2", 0.7),
    ],
)
def test_the_data_alone_picks_a_model_that_learns(cli, name, model, score, least):
    report = cli(f"train --data {name} --steps 150 --json").json
    assert report["model"] == model
    assert report[f"val_{score}"] > least > report["baseline"][score]


@pytest.mark.parametrize("target", ["a", "c,a", "a,b,c"])
def test_a_forecast_follows_the_level_of_its_own_columns(cli, target):
    def write(name, shift):
        rows = [f"{np.sin(n) + shift:.4f},{np.cos(n):.4f},{n % 5 - 2 * shift}\n" for n in range(100)]
        Path(name).write_text("a,b,c\n" + "".join(rows))

    write("usual.csv", 0)
    write("shifted.csv", 50)
    cli(f"train --data usual.csv --target {target} --set window=8 --set horizon=2 --steps 2 --out run")
    usual, shifted = (rows_of(cli(f"predict run {name}.csv"))[1] for name in ("usual", "shifted"))
    for name in target.split(","):
        assert float(shifted[name]) - float(usual[name]) == pytest.approx(
            {"a": 50, "b": 0, "c": -100}[name], abs=0.01
        )


def test_a_flag_wins_over_set_and_that_over_the_config(cli):
    config = (
        'data = "xor"\nsteps = 9\nlr = 0.5\nbatch-size = 3\nnoise = 0.3\nmodel.hidden1.out_features = 5\n'
    )
    Path("run.toml").write_bytes(config.replace("\n", "\r\n").encode("utf-16"))
    cli("train --config run.toml --set steps=8 --set lr=0.25 --steps 2 --out run")
    run = Run.open("run")
    assert (run.step, run.settings.lr, run.settings.batch_size) == (2, 0.25, 3)
    assert run.data["origin"]["options"] == {"noise": 0.3}
    assert run.weights["hidden1.weight"].shape == (5, 2)


def test_a_spec_and_a_separate_validation_file(cli, houses):
    Path("line.json").write_text(json.dumps([{"type": "Linear", "out_features": "$outputs"}]))
    report = cli("train --data houses.csv --val new.csv --model line.json --steps 2 --json").json
    assert (report["model"], report["parameters"], report["val_examples"]) == ("line.json", 4, 2)


NET = """
from pytensor_wgpu import nn
print("loading")
class Net(nn.Sequential):
    def __init__(self, in_features, out_features, width):
        print(1 / width)
        super().__init__(nn.Linear(in_features, width), nn.Linear(width, out_features))
"""


def test_a_python_model_runs_only_for_a_user_who_named_it(cli, houses, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("net.py").write_text(NET)
    train = "train --data houses.csv --model net.py:Net --steps 2 --out run --json"
    assert "--set model.NAME=VALUE" in cli(train).err
    assert "net.py, line 6: ZeroDivisionError" in cli(train, "--set=model.width=0").err
    assert cli(train, "--set=model.width=2").json["parameters"] == 11
    assert cli("train --resume run --steps 4 --json").json["steps"] == 4
    monkeypatch.setenv("PYTENSOR_WGPU_CACHE", "someone-else")
    refused = cli("predict run new.csv")
    assert "runs only if you name it" in refused.err and "loading" not in refused.err
    assert len(rows_of(cli("predict run new.csv --model net.py:Net"))) == 2


def test_no_run_is_overwritten_unasked(cli):
    assert [cli("train --data xor --steps 1 --json").json["run"][5:] for _ in range(2)] == ["xor", "xor-2"]
    assert "holds a run already" in cli("train --data xor --steps 2 --out runs/xor").err
    assert cli("train --data xor --steps 3 --out runs/xor --overwrite").status == 0
    assert Run.open("runs/xor").step == 3


def test_metrics_reach_tensorboard_across_sittings(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("train --data xor --steps 6 --set validate_every=3 --out run --tensorboard logs")
    report = cli("train --resume run --steps 9 --tensorboard logs --json").json
    logs = EventAccumulator("logs").Reload()
    assert [each.value for each in logs.Scalars("train/loss")] == Run.open("run").state["losses"].tolist()
    assert [each.step for each in logs.Scalars("val/accuracy")] == [3, 6, 9]
    assert logs.Scalars("val/loss")[-1].value == pytest.approx(report["val_loss"])


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_with_loss_speed_and_time_left(cli, monkeypatch):
    screen, keyboard = os.openpty()
    with open(keyboard, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        cli("train --data xor --steps 4 --set validate_every=2")
        print("the end", file=terminal, flush=True)
        shown = b""
        while b"the end" not in shown:
            shown += os.read(screen, 2**16)
    os.close(screen)
    assert re.search(r"%\|.*\| step \d/4 · loss [\d.]+ · [\d.]+ ms/step · [\d:]+ left", shown.decode())


def test_a_profile_names_each_layer_and_changes_no_result(cli):
    plain, profiled = (cli(f"train --data xor --steps 4 --json {flag}") for flag in ("", "--profile"))
    assert plain.json["val_loss"] == profiled.json["val_loss"]
    assert {"hidden1", "hidden2", "output"} <= {each["layer"] for each in profiled.json["profile"]}
    assert "hidden1" in profiled.err
    events = json.loads(Path("runs/xor-2/trace.json").read_text())["traceEvents"]
    assert len(events) == len(profiled.json["profile"])


def test_devices_lists_what_adapter_can_choose(cli, webgpu):
    name = cli("devices --json").json["adapters"][0]["name"]
    assert name in cli("devices").out
    report = cli("train --data xor --steps 2 --json --adapter #1").json
    assert (report["device"], report["adapter"]) == ("webgpu", name)
    assert "no adapter's name contains 'Voodoo'" in cli("train --data xor --adapter Voodoo").err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trian", "invalid choice"),
        ("train", "say what to train on"),
        ("train --data spirall", "Did you mean 'spiral'"),
        ("train --data gone.csv", "no file or folder 'gone.csv'"),
        ("train --data houses.csv --target prize", "Did you mean 'price'"),
        ("train --data xor --steps many", "steps must be a whole number"),
        ("train --data xor --lr nan", "lr must be a number"),
        ("train --data xor --optimizer lion", "optimizer must be one of"),
        ("train --data xor --set lr", "KEY=VALUE"),
        ("train --data xor --set warmpu=3", "Did you mean 'warmup'"),
        ("train --data xor --set model.out_features=3", "fits 3 layers"),
        ("train --data xor --set model.output.out_features=3", "size of its last layer"),
        ("train --data xor --preset gpt-tiny", "is for text"),
        ("train --data xor --preset gpt-tiny --model a.json", "not both"),
        ("train --data xor --model houses.csv", "not JSON"),
        ("train --data xor --config houses.csv", "not valid TOML"),
        ("train --data xor --out houses.csv", "is in the way"),
        ("train --data xor --out houses.csv/run", "cannot make the folder"),
        ("train --data xor --tensorboard houses.csv", "cannot make the folder"),
        ("train --data xor --device cpu --adapter a", "does not go with"),
        ("train --data stories --set size=20 --preset gpt-124m --tokenizer char", "memory budget"),
        ("train --resume gone", "there is no run gone"),
        ("train --resume houses.csv", "is not a run"),
        ("predict . houses.csv", "is not a run"),
        ("inspect \x1b[2Jgone.csv", r"\x1b[2Jgone.csv"),
    ],
)
def test_a_mistake_is_a_message_and_leaves_no_run(cli, houses, command, cause):
    pw.set_device("cpu", memory_budget=2**28)
    status, out, err = cli(command)
    assert (status, out) == (2, "")
    assert cause in err and "\x1b" not in err
    assert not list(Path().glob("runs/*"))
