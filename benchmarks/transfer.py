"""The default run's scores on unseen examples, with the encoder frozen, fine-tuned, or left out.

Each run is the `train` command in a new process, so its time includes reading the data and computing the
features. The recipes alternate, and each seed holds out other examples. Download the encoder beforehand.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

RECIPES = {
    "frozen": [],
    "unfreeze-2": ["--unfreeze", "2"],
    "unfreeze-all": ["--unfreeze", "all"],
    "lora": ["--lora-rank", "8"],
    "none": ["--set", "encoder=none"],
}


def command(*words: str) -> dict:
    done = subprocess.run(
        [sys.executable, "-m", "pytensor_wgpu", *words, "--json"], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def measure(args: argparse.Namespace, recipe: str, seed: int) -> list[float]:
    """Accuracy or R², the loss, and the seconds of training on the clock and on the processor."""
    init = ["--init", args.init] if args.init and recipe != "none" else []
    with tempfile.TemporaryDirectory() as folder:
        run, device, before = str(Path(folder, "run")), ["--device", args.device], os.times()
        command(
            "train", "--data", args.known, "--seed", str(seed), "--out", run, *device, *init, *RECIPES[recipe]
        )
        spent = np.subtract(os.times(), before)
        scores = command("evaluate", run, args.new, *device)
    return [scores.get("accuracy", scores.get("r2")), scores["loss"], spent[4], spent[2] + spent[3]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("known", help="photos or a table, to train on")
    parser.add_argument("new", help="others, to score on")
    parser.add_argument("--init", help="an encoder other than the default")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=["frozen", "none"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    results = np.array([[measure(args, each, seed) for each in args.recipes] for seed in range(args.seeds)])
    print("| recipe | accuracy or R² | loss | seconds | processor seconds |\n" + "| --- " * 5 + "|")
    for recipe, runs in zip(args.recipes, results.swapaxes(0, 1), strict=True):
        cells = [f"{x.mean():.3g} ({x.min():.3g} to {x.max():.3g})" for x in runs.T]
        print(f"| {' | '.join([recipe, *cells])} |")


if __name__ == "__main__":
    main()
