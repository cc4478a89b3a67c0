"""Milliseconds a token, with the K/V cache and without. Prints a JSON line for each way to sample.

The model is "gpt-small" or "gpt-10m" with random weights, or whatever `load_pretrained` takes.
"""

import argparse
import json
import statistics
import time
from itertools import pairwise
from typing import Any

import pytensor_wgpu as pw
from pytensor_wgpu import models

SIZES = {"gpt-small": (65, 64, 4, 4, 128), "gpt-10m": (65, 256, 6, 6, 384)}
WAYS: dict[str, tuple[bool, dict[str, Any]]] = {
    "greedy": (True, {"temperature": 0}),
    "sampled": (True, {"temperature": 0.8}),
    "top-k and top-p": (True, {"temperature": 0.8, "top_k": 40, "top_p": 0.95}),
    "greedy, no cache": (False, {"temperature": 0}),
}


def timed(model: models.GPT, way: str, tokens: int) -> dict[str, Any]:
    use_cache, sampling = WAYS[way]
    times, counts = [time.perf_counter()], []
    for _ in models.Sampler(model, use_cache=use_cache).generate(range(1, 9), tokens, seed=0, **sampling):
        times.append(time.perf_counter())
        counts.append(pw.stats().dispatches)
    spans = [1e3 * (end - start) for start, end in pairwise(times)]
    return {
        "way": way,
        "first_two_ms": round(sum(spans[:2])),
        "ms_per_token": round(statistics.median(spans[2:]), 2),
        "dispatches": counts[-1] - counts[-2],
        "adapter": pw.get_default_device().adapter,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--device", default="webgpu")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    options = parser.parse_args()
    pw.set_device(options.device)
    pw.manual_seed(0)
    name = options.model
    gpt = models.GPT(*SIZES[name]) if name in SIZES else models.load_pretrained(name)
    for each in options.ways:
        print(json.dumps({"model": name} | timed(gpt, each, max(options.tokens, 3))), flush=True)
