"""Times us beside peers on one adapter, in alternating runs, and prints a Markdown table.

    python benchmarks/compare.py --peers tinygrad,jax-js W1-512 W1-1024 W2 W3 W4 CNN
    python benchmarks/compare.py W3

We run as a plain loop and with `compile`, in turns. Without peers, the table sets those two side by side,
with their dispatches and peak memory. Each figure is the median over the rounds of a run's median. Run
nothing else meanwhile. Peers are installed under benchmarks/peers/.installed on first use. On Linux,
VK_ICD_FILENAMES chooses the driver for all.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import javascript
from tables import markdown, milliseconds, parser, publish
from timing import OURS, STEPS_PER_SAMPLE

HERE = Path(__file__).parent
INSTALLED = HERE / "peers" / ".installed"
Commands = dict[str, list[str]]
Runs = dict[tuple[str, str], list[dict[str, Any]]]  # by contender and workload


def tinygrad() -> Commands:
    python = INSTALLED / "tinygrad" / "bin" / "python"
    if not python.exists():
        venv.create(INSTALLED / "tinygrad", with_pip=True)
    packages = ["tinygrad==0.14.0", "dawn-python==0.3.0", "numpy"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True, capture_output=True)
    run = [str(python), str(HERE / "peers" / "run_tinygrad.py")]
    return {"tinygrad": run, "tinygrad, pipelines kept": [*run, "--keep"]}


def tinygrad_kept() -> Commands:
    """Without tinygrad as it comes, which makes every pipeline anew for each dispatch and takes minutes."""
    return {name: command for name, command in tinygrad().items() if "--keep" in command}


def jax_js() -> Commands:
    """Under Node.js, on Dawn. That refuses Debian 12's lavapipe, and takes Mesa 26's."""
    return {"jax-js": [javascript.node(), str(javascript.bundle("run_node", "node"))]}


def pytorch() -> Commands:
    return {"PyTorch on the CPU": [sys.executable, str(HERE / "workloads.py"), "--pytorch"]}


PEERS = {"tinygrad": tinygrad, "tinygrad-kept": tinygrad_kept, "jax-js": jax_js, "pytorch": pytorch}
COLD_CACHES = {"MESA_SHADER_CACHE_DISABLE": "true", "CACHELEVEL": "0"}


def race(commands: Commands, workloads: list[str], rounds: int, seconds: float, cold: bool) -> Runs:
    runs = defaultdict(list)
    environment = {"XDG_RUNTIME_DIR": tempfile.gettempdir(), **os.environ, **(COLD_CACHES if cold else {})}
    for _ in range(rounds):
        for name, command in commands.items():
            arguments = [*command, "--seconds", str(seconds), *workloads]
            output = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, env=environment)
            for row in map(json.loads, output.stdout.splitlines()):
                print(name, row, file=sys.stderr)
                runs[row.get("contender", name), row["workload"]].append(row)
    return runs


def table(runs: Runs, peers: list[str], workloads: list[str], time: str = "ms") -> str:
    def medians(names: Sequence[str], workload: str, figure: str) -> list[float]:
        return [statistics.median(row[figure] for row in runs[name, workload]) for name in names]

    rows = []
    if peers:
        for workload in workloads:
            ours, theirs = (medians(names, workload, time) for names in (OURS, peers))
            ratios = ", ".join(f"{min(theirs) / ms:.2g}" for ms in ours)
            rows.append([workload, *map(milliseconds, ours + theirs), ratios])
        names = (f"{name} (ms)" for name in (*OURS, *peers))
        return markdown(["work", *names, "times as fast as the best peer"], rows)
    figures = {time: "ms", "dispatches": "dispatches", "peak_mb": "MB at the peak"}
    for workload, figure in product(workloads, figures):
        plain, compiled = medians(OURS, workload, figure)
        rows.append([workload, figures[figure], f"{plain:.4g}", f"{compiled:.4g}", f"{plain / compiled:.2f}"])
    return markdown(["work", "figure", *OURS, "ratio"], rows)


def add_options(arguments: argparse.ArgumentParser, peers: Iterable[str]) -> None:
    arguments.add_argument("workloads", nargs="+", choices=STEPS_PER_SAMPLE)
    arguments.add_argument("--peers", default="", help=f"any of {', '.join(peers)}, with commas")
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument(
        "--seconds", type=float, default=1.5, help="of samples, for each workload in a run"
    )


if __name__ == "__main__":
    arguments = parser(__doc__)
    add_options(arguments, PEERS)
    arguments.add_argument("--device", default="webgpu", help="ours")
    arguments.add_argument("--cold", action="store_true", help="time the first step, with shader caches off")
    options = arguments.parse_args()
    ours = [sys.executable, str(HERE / "workloads.py"), "--device", options.device]
    peers: Commands = {}
    for peer in filter(None, options.peers.split(",")):
        peers |= PEERS[peer]()
    # A first step needs a process of its own.
    contenders = (
        {loop: [*ours, "--only", loop] for loop in OURS} if options.cold else {"ours": ours}
    ) | peers
    found = race(contenders, options.workloads, options.rounds, options.seconds, options.cold)
    publish(table(found, list(peers), options.workloads, "first_ms" if options.cold else "ms"), options.write)
