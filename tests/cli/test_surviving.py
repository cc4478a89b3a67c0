"""Whatever ends a run, `train --resume` finishes it with the weights of an unbroken one."""

import errno
import itertools
import os
import re
import signal
from pathlib import Path

import pytest

from pytensor_wgpu.training import Run, session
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
    resumed, unbroken = Run.open(out), Run.open("unbroken")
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


def test_a_lost_device_is_a_message_and_the_run_goes_on(cli, webgpu, monkeypatch):
    monkeypatch.delenv("PYTENSOR_WGPU_DEVICE")
    train = session.Session.train

    def until_lost(self, turns):
        if holds_run("run") and Run.open("run").step >= 2:
            self.scope.backend.device.destroy()
        return train(self, turns)

    with monkeypatch.context() as patch:
        patch.setattr(session.Session, "train", until_lost)
        status, _, err = cli(f"{TRAIN} --steps 30 --out run --device webgpu")
    assert status == 2 and "lost" in err and "train --resume run" in err
    assert_resumes_like_an_unbroken_run(cli, "run", "--device webgpu", steps=30)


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
