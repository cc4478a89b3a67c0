"""Counts how a program, `train` and `serve` end when the kernel reports a fault to a real GPU driver.

    python benchmarks/device_loss.py
    python benchmarks/device_loss.py train --times 3

The driver is Mesa's for an Iris Xe, over a stub of the kernel. `reset` is a GPU that hung, `submit` is one
that refuses work, and `full` has no memory left, for a new buffer or for a submit. Nothing executes, so
no value is checked here. A program meets each fault in four ways, and a reset as it exits. One `train`
and one `serve` meet all the faults in turn.
"""

import argparse
import asyncio
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from app.state import DataChoice, Recipe  # noqa: E402
from app.state.design import Design  # noqa: E402
from benchmarks.drivers import python_on  # noqa: E402
from benchmarks.tables import markdown  # noqa: E402
from pytensor_wgpu.training import Run, Settings  # noqa: E402
from tests.app.remote import Remote  # noqa: E402

FAULTS = ("reset", "submit", "full")
PATIENCE = 120  # seconds

PROGRAM = """
import asyncio, os, sys
from itertools import product
import pytensor_wgpu as pw

def step(x):
    return (pw.ones(2**27) if fault == "full" else x @ x).sum()

def reading(x):
    step(x).item()

def never_reading(x):
    total = step(x)
    pw.stats()

def awaiting(x):
    asyncio.run(step(x).numpy_async())

def profiling(x):
    with pw.profile() as profile:
        total = step(x)
    profile.kernels()

for fault, way in [*product(sys.argv[1:], (reading, never_reading, awaiting, profiling)), ("reset", None)]:
    os.environ["STUB_FAULT"] = ""
    pw.set_device("webgpu")
    x = pw.ones(64, 64)
    (x @ x).sum().item()
    os.environ["STUB_FAULT"] = fault
    try:
        for _ in range(10_000 if way else 0):
            way(x)
    except pw.Error as error:
        print(fault, "out of memory" if isinstance(error, MemoryError) else error)
"""


class Subject(NamedTuple):
    process: subprocess.Popen[bytes]
    folder: Path

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise AssertionError(f"status {self.process.poll()}")
            time.sleep(0.1)

    def stop(self, expected: int) -> None:
        assert "Traceback" not in self.log, "a traceback"
        self.process.terminate()
        assert (status := self.process.wait(PATIENCE)) == expected, f"status {status}"

    @contextmanager
    def fault(self, name: str) -> Iterator[None]:
        (self.folder / "fault").write_text(name)
        yield
        (self.folder / "fault").unlink()


@contextmanager
def started(*arguments: str) -> Iterator[Subject]:
    """A Python on the driver, in a folder of its own."""
    python, environment = python_on("irisxe")
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "wb") as log:
        environment |= {"STUB_FAULT": f"{folder}/fault", "PYTENSOR_WGPU_DEVICE": "webgpu"}
        environment |= {"PYTENSOR_WGPU_CACHE": f"{folder}/cache", "RUST_BACKTRACE": "0"}
        environment |= {"MESA_SHADER_CACHE_DISABLE": "false", "MESA_SHADER_CACHE_DIR": f"{folder}/shaders"}
        process = subprocess.Popen([*python, *arguments], env=environment, cwd=folder, stdout=log, stderr=log)
        subject = Subject(process, Path(folder))
        try:
            yield subject
        except AssertionError as error:
            error.add_note(subject.log[-3000:])
            raise
        finally:
            process.kill()
            process.wait()


def library(times: int, survived: Counter[str]) -> None:
    for _ in range(times):
        with started("-c", PROGRAM, *FAULTS) as program:
            assert (status := program.process.wait(PATIENCE)) == 0, f"status {status}"
            for fault in FAULTS:
                expected = "out of memory" if fault == "full" else "the WebGPU device was lost"
                assert program.log.count(f"{fault} {expected}") == 4, f"no error for {fault}"
                survived[fault] += 1


def train(times: int, survived: Counter[str]) -> None:
    command = "-m pytensor_wgpu train --data moons --steps 1000000 --checkpoint-every 50 --out run.zip"
    with started(*command.split()) as training:
        out = training.folder / "run.zip"

        def saved() -> int:
            return Run.open(out, state=False).step if out.exists() else 0

        training.wait_for(saved)
        for number, fault in enumerate(FAULTS * times, 1):
            with training.fault(fault):
                training.wait_for(lambda n=number: training.log.count("Training goes on from step") >= n)
            before = saved()
            training.wait_for(lambda step=before: saved() > step)
            survived[fault] += 1
        training.stop(130)


def serve(times: int, survived: Counter[str]) -> None:
    with started("-m", "pytensor_wgpu", "serve", "--port", "0") as server:
        server.wait_for(lambda: "until Ctrl-C" in server.log)
        asyncio.run(_visit(server, re.findall(r"is at (\S+)", server.log)[0] + "app", times, survived))
        server.stop(0)


async def _visit(server: Subject, url: str, times: int, survived: Counter[str]) -> None:
    """One visitor trains through every fault, one has paused before them, and one arrives after them."""

    async def arrive() -> Remote:
        design = Design([{"type": "Linear", "out_features": "$outputs"}])
        link = Recipe(DataChoice("spiral"), design, Settings(steps=10**6, validate_every=10)).to_link()
        visitor = await Remote().open(url, link=link)
        await visitor.wait_for(lambda: visitor.find("Stop at step")[1].get("value") in (10**6, "1000000"))
        return visitor

    async def sees_steps(visitor: Remote, count: int) -> None:
        step = visitor.step
        await visitor.wait_for(lambda: visitor.step > step + count)
        assert "WebGPU" in visitor.text("status-line"), "on the CPU"

    async def start(visitor: Remote) -> None:
        visitor.fire("Train", "click")
        await sees_steps(visitor, 30)

    def resumed_at() -> int:
        found = re.search(r"GPU was lost.*? step ([\d,]+)", " ".join(busy.notices))
        return int(found[1].replace(",", "")) if found else 0

    busy, idle = await arrive(), await arrive()
    await start(idle)
    await idle.act("Pause", "click")
    await start(busy)
    for fault in FAULTS * times:
        before = resumed_at()
        with server.fault(fault):
            await busy.wait_for(lambda step=before: resumed_at() > step)
        await sees_steps(busy, 30)  # and so a checkpoint
        survived[fault] += 1
    await busy.act("Pause", "click")
    late, paused_at = await arrive(), idle.step
    await asyncio.gather(start(idle), start(late))
    assert idle.step > paused_at and not any("GPU" in each for each in late.notices), late.notices
    for visitor in (busy, idle, late):
        visitor.close()


SUBJECTS = {"library": library, "train": train, "serve": serve}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "subjects", nargs="*", metavar="SUBJECT", help=f"{', '.join(SUBJECTS)}; by default all"
    )
    parser.add_argument("--times", type=int, default=10, help="for each fault")
    args = parser.parse_args()
    if unknown := set(args.subjects) - set(SUBJECTS):
        parser.error(f"there is no subject {unknown.pop()!r}")
    rows, status = [], 0
    for name in args.subjects or SUBJECTS:
        survived = Counter[str]()
        try:
            SUBJECTS[name](args.times, survived)
        except (AssertionError, subprocess.TimeoutExpired):
            traceback.print_exc()
            name, status = f"{name} (failed)", 1
        rows.append([name, *(f"{survived[fault]} of {args.times}" for fault in FAULTS)])
    print(markdown(["Survived", *FAULTS], rows))
    return status


if __name__ == "__main__":
    sys.exit(main())
