"""Whatever ends a run, `train --resume` finishes it with the weights of an unbroken one."""

import errno
import itertools
import json
import os
import re
import signal
from pathlib import Path

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.cli import main
from pytensor_wgpu.errors import DeviceError
from pytensor_wgpu.training import Run, recovery, session
from pytensor_wgpu.training.run_files import holds_run

needs_signals = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

DROPPING = '[{"type": "Linear", "out_features": 4}, "Dropout", {"type": "Linear", "out_features": 2}]'
TRAIN = "train --data moons --model dropping.json --checkpoint-every 2 --set schedule=constant"


@pytest.fixture(autouse=True)
def spec(own_folder):
    Path("dropping.json").write_text(DROPPING)


def assert_resumes_like_an_unbroken_run(cli, out, flags="", steps=None):
    """Without `steps`, the run was planned so long that it could not end first, and is cut short."""
    shorter = "" if steps else f"--steps {(steps := Run.open(out).step + 5)}"
    assert cli(f"train --resume {out} {shorter} --json").json["steps"] == steps
    assert cli(f"{TRAIN} --steps {steps} --out unbroken --overwrite {flags}").status == 0
    assert_same_run(out, "unbroken")


def assert_same_run(*paths):
    resumed, unbroken = map(Run.open, paths)
    assert resumed.report["device"] == unbroken.report["device"]
    assert resumed.state["losses"].tobytes() == unbroken.state["losses"].tobytes()
    assert all(x.tobytes() == unbroken.weights[name].tobytes() for name, x in resumed.weights.items())


@needs_signals
@pytest.mark.parametrize(
    ("stop", "out", "device"),
    [
        ("SIGKILL", "run", "cpu"),
        ("SIGINT", "run.zip", "cpu"),
        ("SIGTERM", "run", "cpu"),
        pytest.param("SIGKILL", "run", "webgpu", marks=pytest.mark.long),
    ],
)
def test_a_signal_loses_no_run(cli, spawn, wait_for, monkeypatch, request, stop, out, device):
    if device == "webgpu":
        request.getfixturevalue("webgpu")
    monkeypatch.delenv("PYTENSOR_WGPU_DEVICE")
    process = spawn(f"pytensor_wgpu {TRAIN} --steps 1000000 --out {out} --device {device}")
    wait_for(lambda: holds_run(out) and Run.open(out).step >= 4, process)
    process.send_signal(getattr(signal, stop))
    process.wait(120)
    if stop != "SIGKILL":
        log = process.log.read_text()
        assert process.returncode == 130 and "Traceback" not in log
        assert f"Step {Run.open(out).step} is saved. To go on: pytensor-wgpu train --resume {out}" in log
    assert_resumes_like_an_unbroken_run(cli, out, f"--device {device}")


@needs_signals
@pytest.mark.long
def test_a_run_outlives_being_killed_again_and_again(cli, spawn, wait_for):
    step = -1
    for command in [f"{TRAIN} --steps 1000000 --out run", *["train --resume run"] * 7]:
        process = spawn(f"pytensor_wgpu {command}")
        wait_for(lambda step=step: holds_run("run") and Run.open("run").step > step, process)
        wait_for(lambda: any(name.startswith(".") for name in os.listdir("run")), process)  # inside a write
        process.kill()
        process.wait()
        step = Run.open("run").step
    assert_resumes_like_an_unbroken_run(cli, "run")
    assert len(os.listdir("run")) == 4


@pytest.mark.parametrize(("out", "writes"), [("run", 8), ("run", 10), ("run", 11), ("run.zip", 2)])
def test_a_full_disk_leaves_the_checkpoint_before(cli, monkeypatch, out, writes):
    count, sync = itertools.count(), os.fsync

    def until_full(descriptor):
        if not os.path.isdir(descriptor) and next(count) >= writes:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", until_full)
        status, _, err = cli(f"{TRAIN} --steps 9 --out {out}")
    assert status == 2 and "No space left on device" in err and "Step 2 is saved" in err
    assert not list(Path().rglob(".*"))
    assert_resumes_like_an_unbroken_run(cli, out, steps=9)


@pytest.fixture
def lose_at(webgpu, monkeypatch):
    """Takes a list of steps. The device is lost when training has reached each in turn."""
    monkeypatch.delenv("PYTENSOR_WGPU_DEVICE")
    monkeypatch.setattr(recovery, "WAITS", (0,))
    pw.set_device("webgpu", limits={"max-texture-dimension-2d": 4092})  # a device that no other test uses
    train, steps = session.Session.train, []

    def until_lost(self, turns):
        if steps and self.submitted >= steps[0]:
            del steps[0]
            self.scope.backend.device.destroy()
        return train(self, turns)

    monkeypatch.setattr(session.Session, "train", until_lost)
    return steps.extend


def test_training_goes_on_by_itself_after_a_lost_device(cli, lose_at):
    lose_at([0, 6])
    result = cli(f"{TRAIN} --steps 12 --out run --json")
    assert result.json["steps"] == 12
    assert re.search(r"(?s)GPU was lost.* from the start.*GPU was lost.* from step [2-6]\.", result.err)
    assert cli(f"{TRAIN} --steps 12 --out unbroken").status == 0
    assert_same_run("run", "unbroken")


@pytest.mark.long
def test_a_python_model_goes_on_with_the_code_and_the_settings_that_it_began_with(cli, lose_at, monkeypatch):
    Path("net.py").write_text("from pytensor_wgpu import nn\ndef Net():\n    return nn.Linear(2, 2)\n")
    command = "train --data moons --model net.py:Net --checkpoint-every 2 --set schedule=constant"
    assert cli(f"{command} --steps 4 --out run").status == 0
    assert cli(f"{command} --steps 12 --out unbroken").status == 0
    monkeypatch.setattr("pytensor_wgpu.cli.recovery.say", lambda _: Path("net.py").write_text("1 / 0"))
    lose_at([4, 4, 8])
    assert cli("train --resume run --steps 12 --json").json["steps"] == 12
    assert Path("net.py").read_text() == "1 / 0"
    assert_same_run("run", "unbroken")


@pytest.mark.long
def test_a_step_that_always_loses_the_device_ends_the_run(cli, lose_at):
    lose_at([4] * 20)
    status, out, err = cli(f"{TRAIN} --steps 12 --out run --json")
    assert (status, out) == (2, "") and "lost 4 times in a row" in err and "train --resume run" in err
    assert 3 <= err.count("The GPU was lost") <= 6  # the checkpoint of step 4 may come only at a later try


@pytest.mark.long
@pytest.mark.parametrize("step", [0, 6])
def test_a_new_process_takes_over_if_this_one_cannot_open_the_gpu(
    own_folder, lose_at, monkeypatch, capfd, step
):
    def refuse(backend):
        raise DeviceError("it is gone")

    monkeypatch.setattr(recovery, "reopen_backend", refuse)
    lose_at([step])
    status = main(f"{TRAIN} --steps 12 --out run --json".split())
    out, err = capfd.readouterr()
    if step:
        assert status == 0 and json.loads(out)["steps"] == 12 and "a new one takes over" in err
    else:  # or processes could follow one another for ever
        assert status == 2 and "has not come back: it is gone" in err


def test_a_rate_that_blows_up_stops_the_run_and_a_lower_one_finishes_it(cli):
    noisy = "train --data hills --set noise=1 --optimizer sgd --batch-size 1 --steps 300 --out run"
    status, _, err = cli(f"{noisy} --lr 1")
    assert status == 2
    assert re.search(r"diverged at step \d+: .*layer '(hidden\d|output)'.* Lower the learning rate", err)
    assert all(abs(array).max() < 100 for array in Run.open("run").weights.values())
    assert cli("train --resume run --lr 0.001 --json").json["val_loss"] < 2


def test_what_a_run_began_with_cannot_change(cli):
    Path("a.csv").write_text("x,y\n" + "".join(f"{n / 2},{'ab'[n % 2]}\n" for n in range(20)))
    cli("train --data a.csv --steps 2 --out run")
    for flags in ("--seed 1", "--optimizer sgd", "--target x", "--preset gpt-tiny"):
        assert "cannot change when a run goes on" in cli(f"train --resume run {flags}").err
    Path("a.csv").rename("moved.csv")
    assert "is no longer at" in cli("train --resume run").err
    assert cli("train --resume run --data moved.csv --steps 3").status == 0
    Path("moved.csv").write_text(Path("moved.csv").read_text() + "7,a\n")
    assert "content has changed" in cli("train --resume run --steps 4").err
