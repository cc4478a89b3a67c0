"""Times us beside peers on one adapter, in alternating runs, and prints a Markdown table.

    python benchmarks/compare.py --peers tinygrad,jax-js W1-512 W1-1024 W2 W3 W4 CNN

Each figure is the median over the rounds of a run's median. Run nothing else meanwhile. Peers are installed
under benchmarks/peers/.installed on first use. On Linux, VK_ICD_FILENAMES chooses the driver for all.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from pathlib import Path

import javascript
from timing import STEPS_PER_SAMPLE

HERE = Path(__file__).parent
INSTALLED = HERE / "peers" / ".installed"
OURS = "pytensor-wgpu"
Commands = dict[str, list[str]]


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


def race(
    commands: Commands, workloads: list[str], rounds: int, seconds: float, cold: bool
) -> dict[tuple[str, str], float]:
    times = defaultdict(list)
    environment = {"XDG_RUNTIME_DIR": tempfile.gettempdir(), **os.environ, **(COLD_CACHES if cold else {})}
    for _ in range(rounds):
        for name, command in commands.items():
            arguments = [*command, "--seconds", str(seconds), *workloads]
            output = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, env=environment)
            for row in map(json.loads, output.stdout.splitlines()):
                print(name, row, file=sys.stderr)
                times[name, row["workload"]].append(row["first_ms" if cold else "ms"])
    return {key: statistics.median(each) for key, each in times.items()}


def table(times: dict[tuple[str, str], float], names: list[str], workloads: list[str]) -> str:
    rows = [["work", *(f"{name} (ms)" for name in names), "times as fast as the best peer"]]
    rows.append(["---"] * len(rows[0]))
    for workload in workloads:
        ours, *peers = (times[name, workload] for name in names)
        shown = [f"{ms:.3g}" if ms < 100 else f"{ms:.0f}" for ms in (ours, *peers)]
        rows.append([workload, *shown, f"{min(peers) / ours:.2g}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write_into(page: Path, marker: str, text: str) -> None:
    """Replaces the table that follows the line `<!-- marker -->`."""
    pattern = re.compile(rf"(<!-- {re.escape(marker)} -->\n)(?:\|.*\n)*")
    changed, count = pattern.subn(lambda found: f"{found[1]}{text}\n", page.read_text("utf-8"))
    if count != 1:
        sys.exit(f"{page} must have the line <!-- {marker} --> once")
    page.write_text(changed, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=STEPS_PER_SAMPLE)
    parser.add_argument("--peers", default="tinygrad", help=f"any of {', '.join(PEERS)}, with commas")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--seconds", type=float, default=1.5, help="of samples, for each workload in each run"
    )
    parser.add_argument("--device", default="webgpu", help="ours")
    parser.add_argument("--cold", action="store_true", help="time the first step, with shader caches off")
    parser.add_argument(
        "--write", metavar="MARKER", help="put the table under this marker in docs/performance.md"
    )
    options = parser.parse_args()
    contenders = {OURS: [sys.executable, str(HERE / "workloads.py"), "--device", options.device]}
    for peer in options.peers.split(","):
        contenders |= PEERS[peer]()
    medians = race(contenders, options.workloads, options.rounds, options.seconds, options.cold)
    print(result := table(medians, list(contenders), options.workloads))
    if options.write:
        write_into(HERE.parent / "docs" / "performance.md", options.write, result)
