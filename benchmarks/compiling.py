"""Times a first step with no shader cached, on a GPU's driver that compiles but executes nothing.

    python benchmarks/compiling.py rtx3060 W3 CNN
    python benchmarks/compiling.py rtx3060 W3 --beside ../older-checkout

This checkout runs with one compiler thread and with its default number. Each figure is a median.
"""

import json
import statistics
import subprocess
from pathlib import Path

from drivers import DRIVERS, python_on
from tables import markdown, parser, publish

FIRST_STEP = """
import json, os, sys, time
import pytensor_wgpu as pw
from pytensor_wgpu.bench.workloads import build
if sys.argv[2] == "one":
    from pytensor_wgpu.backends.webgpu import workers
    workers.MAX_THREADS = 1
pw.set_device("webgpu")
wall, cpu = time.perf_counter(), time.process_time()
build(sys.argv[1], pw)().item()
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]), flush=True)
os._exit(0)  # some stubs cannot close a device
"""


def first_step(gpu: str, workload: str, checkout: Path, threads: str) -> list[float]:
    """Seconds by the clock, and seconds of CPU."""
    command, environment = python_on(gpu)
    words = [*command, "-c", FIRST_STEP, workload, threads]
    return json.loads(subprocess.check_output(words, cwd=checkout, env=environment))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("gpu", choices=DRIVERS)
    options.add_argument("workloads", nargs="+")
    options.add_argument("--beside", type=Path, help="another checkout of the project")
    options.add_argument("--rounds", type=int, default=3)
    arguments = options.parse_args()
    here = Path(__file__).parents[1]
    contenders = {"one thread": (here, "one"), "side by side": (here, "all")}
    if arguments.beside:
        contenders["the other checkout"] = arguments.beside, "all"
    rows = []
    for workload in arguments.workloads:
        rounds = [
            [first_step(arguments.gpu, workload, *each) for each in contenders.values()]
            for _ in range(arguments.rounds)
        ]
        for name, samples in zip(contenders, zip(*rounds, strict=True), strict=True):
            rows.append(
                [workload, name, *(f"{statistics.median(x):.2f}" for x in zip(*samples, strict=True))]
            )
    publish(markdown(["work", "compiled", "first step (s)", "CPU (s)"], rows), arguments.write)


if __name__ == "__main__":
    main()
