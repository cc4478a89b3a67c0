"""Which weights and which code a run is used with, what is printed, and which files are replaced."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pytest

from pytensor_wgpu.files.csv import as_csv
from pytensor_wgpu.training import Run

NET = """from pytensor_wgpu import nn
from parts.acts import act
class Net(nn.Sequential):
    def __init__(self, in_features, out_features):
        super().__init__(nn.Linear(in_features, 4), act(), nn.Linear(4, out_features))
"""


def write(name, header, *columns):
    Path(name).write_text("\n".join([header, *(",".join(map(str, x)) for x in zip(*columns, strict=True))]))


@pytest.fixture
def noise(own_folder):
    """Nothing can be learned from it, so the best weights are early ones."""
    draws = np.random.default_rng(0)
    write("noise.csv", "a,b,c,y", *draws.normal(size=(4, 60)).round(3))
    write("new.csv", "a,b,c", [1, 0], [0, 1], [1, 1])


def test_the_best_weights_are_used_and_named(cli, noise):
    trained = cli("train --data noise.csv --target y --steps 200 --lr 0.02 --set l1=0 --out run")
    best = Run.open("run").best_step
    assert best < 200 and f"on 12 examples, at step {best} (the best" in trained.out and "MAE" in trained.out
    usual, last = cli("evaluate run noise.csv --json"), cli("evaluate run noise.csv --json --weights last")
    assert (usual.json["step"], last.json["step"]) == (best, 200) and last.json["mae"] < usual.json["mae"]
    assert f"step {best}, the best of 200" in usual.err and f"the best are of step {best}" in last.err
    assert cli("predict run new.csv").out != cli("predict run new.csv --weights last").out


def test_stopping_early_is_told(cli, noise):
    trained = cli("train --data noise.csv --target y --steps 2000 --patience 30 --lr 0.02 --out run")
    run = Run.open("run")
    assert f"Stopped early, at step {run.step}" in trained.err and "Time is up" not in trained.err


def test_many_classes_stay_readable_and_notes_reach_every_command(cli, own_folder):
    labels = [f"kind {n % 30}" for n in range(300)]
    write("kinds.csv", "x,label", [*(np.arange(300) % 7 / 3), 1], [*labels, ""])
    trained = cli("train --data kinds.csv --target label --steps 2 --out run")
    for result in (trained, cli("evaluate run kinds.csv"), cli("inspect run")):
        assert "20 of 30 classes have the lowest recall" in result.out
        assert "never predicts" in result.out + result.err and "Left out 1 row" in result.out + result.err
    for command in ("evaluate run kinds.csv --json", "inspect run --json"):
        assert "Left out 1 row" in str(cli(command).json["warnings"])
    for flag in ("--target x", "--set separator=,"):
        refused = cli(f"inspect run {flag}")
        assert refused.status == 2 and flag.split()[0] in refused.err


def test_only_untouched_predictions_are_replaced_unasked(cli, noise):
    cli("train --data noise.csv --target y --steps 1 --out run")
    out = Path("out.csv")
    out.touch()
    assert cli("predict run new.csv --out out.csv").status == 0
    earlier = out.read_text()
    assert cli("predict run noise.csv --out out.csv").status == 0 and out.read_text() != earlier
    header = earlier.splitlines()[0]
    lookalike = header + "\n" + ",".join("1" * len(header.split(","))) + "\n"
    for mine in (Path("noise.csv").read_text(), lookalike, earlier.replace(header, f"{header},checked")):
        out.write_text(mine)
        refused = cli("predict run new.csv --out out.csv")
        assert refused.status == 2 and "--overwrite" in refused.err and out.read_text() == mine
    assert cli("predict run new.csv --out out.csv --overwrite").status == 0 and out.read_text() == earlier
    assert cli("predict run new.csv --out new.csv --overwrite").status == 2


def test_a_trace_replaces_only_a_trace(cli, noise):
    command, before = "train --data spiral --steps 3 --profile", Path("new.csv").read_text()
    assert cli(command, "new.csv").status == 2 and Path("new.csv").read_text() == before
    assert [cli(command, "trace.json").status for _ in range(2)] == [0, 0]


def test_numbers_stay_as_written_and_formulas_become_text():
    kept = ["007", "1.10", "-1,5", "-1 234,50 €", "-$5", "+2%", "-3 °C", "-1e-5", "-"]
    formulas = ["=1+1", "-1+A1", "-A1", "+SUM(1)", "@x", "-1|x", " =1"]
    cells = [row[0] for row in csv.reader(io.StringIO(as_csv({"x": kept + formulas})))]
    assert cells == ["x", *kept, *(f"'{each}" for each in formulas)]


@pytest.fixture
def python_run(cli, noise, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("parts").mkdir()
    Path("parts/acts.py").write_text("from pytensor_wgpu import nn\nact = nn.ReLU\n")
    Path("net.py").write_text(NET)
    assert cli("train --data noise.csv --target y --model net.py:Net --steps 2 --out run").status == 0


@pytest.mark.parametrize(("file", "old"), [("net.py", "act()"), ("parts/acts.py", "nn.ReLU")])
def test_changed_code_is_refused_until_it_is_named(cli, python_run, file, old):
    Path(file).write_text(Path(file).read_text().replace(old, "nn.Tanh" + "()" * (file == "net.py")))
    for command in (
        "predict run new.csv",
        "evaluate run noise.csv",
        "export run --to onnx --out run.onnx",
        "train --resume run --steps 3",
        "train --init run --data noise.csv --target y --steps 1",
    ):
        refused = cli(command)
        assert refused.status == 2 and f"'{file}'" in refused.err and "--model" in refused.err
    named = cli("train --resume run --steps 3 --model net.py:Net")
    assert named.status == 0 and "has changed" in named.err
    assert cli("predict run new.csv").status == 0


def test_comments_and_layout_are_no_change_and_resuming_keeps_the_checksum(cli, python_run):
    tidied = NET.replace("4), ", "4),  # wide\n  ").replace("Sequential):", 'Sequential):\n    """Mine."""')
    Path("net.py").write_text(tidied + '\nif __name__ == "__main__":\n    print(Net(1, 1))\n')
    assert cli("train --resume run --steps 3").status == 0
    Path("net.py").write_text(NET.replace("act()", "nn.Tanh()"))
    assert cli("predict run new.csv").status == 2
