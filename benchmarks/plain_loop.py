"""A plain loop on tiny models, with clipping, a scheduler and `loss.item()`: beside `compile` and PyTorch.

    python benchmarks/plain_loop.py
    python benchmarks/plain_loop.py --device cpu

These models give a GPU almost nothing to do, so a step's time is the host's. A software adapter adds its own;
for the host's alone, run this on a driver that executes nothing, such as Mesa's with its drm-shim. That is
why no value is checked. The last column counts what a steady step of the plain loop makes on the device.
"""

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
import torch
from tables import markdown, milliseconds, parser, publish

import pytensor_wgpu as pw
from pytensor_wgpu.backends.select import default_backend
from pytensor_wgpu.bench.workloads import gpt

WORKLOADS = {"mlp": "MLP 32-64-64-10", "transformer": "4 layers of width 32"}
BATCHES = 16
WARM_UP, COUNTED = 20, 2 * BATCHES
MADE = {"create_pipeline": "shaders", "create_bind_group": "bind groups", "create_buffer": "buffers"}
Step = Callable[[], float]


def loop(workload: str, lib: Any, compiled: bool = False) -> Step:
    lib.manual_seed(0)
    nn, random = lib.nn, np.random.default_rng(0)
    if workload == "mlp":
        model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        inputs, labels = (
            random.standard_normal((BATCHES, 32, 32), "f"),
            random.integers(10, size=(BATCHES, 32)),
        )
    else:
        model = gpt(nn, vocabulary=65, context=32, layers=4, heads=4, width=32)
        inputs, labels = (
            random.integers(65, size=(BATCHES, 8, 32)),
            random.integers(65, size=(BATCHES, 8 * 32)),
        )
    inputs, labels, turns = lib.tensor(inputs), lib.tensor(labels), itertools.cycle(range(BATCHES))
    optimizer = lib.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = lib.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100_000)

    def update(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    run = lib.compile(update) if compiled else update

    def step() -> float:
        turn = next(turns)
        loss = run(inputs[turn], labels[turn])
        scheduler.step()
        return loss.item()

    for _ in range(WARM_UP):
        step()
    return step


def median_ms(step: Step, seconds: float) -> float:
    marks = [time.perf_counter()]
    while len(marks) < 6 or marks[-1] - marks[0] < seconds:
        step()
        marks.append(time.perf_counter())
    return 1e3 * statistics.median(np.diff(marks))


def counts(step: Step) -> dict[str, float]:
    """For each step, on average."""
    device, made = getattr(default_backend(), "device", None), Counter[str]()
    with ExitStack() as stack:
        for method, name in MADE.items() if device else ():
            spy = stack.enter_context(mock.patch.object(device, method, wraps=getattr(device, method)))
            stack.callback(lambda spy=spy, name=name: made.update({name: spy.call_count}))
        before = pw.stats().dispatches
        for _ in range(COUNTED):
            step()
        made["dispatches"] = pw.stats().dispatches - before
    return {name: count / COUNTED for name, count in made.items()}


def row(workload: str, rounds: int, seconds: float) -> list[str]:
    steps = loop(workload, pw), loop(workload, pw, compiled=True), loop(workload, torch)
    times = [[median_ms(step, seconds) for step in steps] for _ in range(rounds)]
    plain, compiled, pytorch = map(statistics.median, zip(*times, strict=True))
    ours, replayed = counts(steps[0]), counts(steps[1])
    return [
        WORKLOADS[workload],
        *map(milliseconds, (plain, compiled, pytorch)),
        f"{plain / pytorch:.1f}",
        f"{ours['dispatches']:g}, {replayed['dispatches']:g}",
        ", ".join(f"{ours.get(name, 0):g}" for name in MADE.values()),
    ]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--device", default="webgpu")
    arguments.add_argument("--rounds", type=int, default=5)
    arguments.add_argument("--seconds", type=float, default=0.4, help="for each loop in a round")
    options = arguments.parse_args()
    pw.set_device(options.device)
    print(f"{pw.get_default_device().adapter}; PyTorch on {torch.get_num_threads()} threads\n")
    heading = ["model", "plain loop (ms)", "`compile` (ms)", "PyTorch on the CPU (ms)", "plain / PyTorch"]
    heading += ["dispatches: plain, `compile`", f"new {', '.join(MADE.values())}"]
    publish(markdown(heading, [row(x, options.rounds, options.seconds) for x in WORKLOADS]), options.write)
