import json
import os
import signal
import subprocess
import sys
import time
from typing import NamedTuple

import pytest

from pytensor_wgpu.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTENSOR_WGPU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTENSOR_WGPU_DEVICE", "cpu")
    return tmp_path


@pytest.fixture
def cli(own_folder, capsys):
    """Runs a command in this process. `words` are split at spaces, and `more` are not."""

    def run(words, *more):
        capsys.readouterr()
        status = main([*words.split(), *map(str, more)])
        return Result(status, *capsys.readouterr())

    return run


def hear_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits it as ignored


@pytest.fixture
def spawn(own_folder):
    """Starts `python -m ...`, and ends it with the test. Its output is in the file `process.log`."""
    started = []

    def start(words, *more, cwd=None):
        log = own_folder / f"process-{len(started)}.log"
        with open(log, "wb") as output:
            command = [sys.executable, "-m", *words.split(), *map(str, more)]
            options = {
                "cwd": cwd,
                "env": os.environ,
                "preexec_fn": hear_interrupts if os.name == "posix" else None,
            }
            started.append(subprocess.Popen(command, stdout=output, stderr=output, **options))
        started[-1].log = log
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def wait_for():
    def wait(condition, process):
        deadline = time.monotonic() + 180
        while not (found := condition()):
            assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()
            time.sleep(0.01)
        return found

    return wait
