"""What a training step asks of a GPU: dispatches, workgroups, and bytes moved.

The step is planned with the GPU family's kernels but not run, so any adapter gives the same figures.
"""

import argparse
import math
import os
import statistics
from collections import defaultdict
from collections.abc import Callable
from unittest import mock

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn
from pytensor_wgpu.backends.webgpu.lowering.launches import Launch
from pytensor_wgpu.bench import workloads
from pytensor_wgpu.core.replay.compiled_graph import CompiledGraph

VOCABULARY, CONTEXT, BATCH, LAYERS, HEADS, WIDTH = 65, 256, 16, 6, 6, 384
FEW_WORKGROUPS = 192  # too few for a large card
IMAGES = (128, 3, 32, 32)

Step = Callable[[], None]


def gpt() -> Step:
    model = pw.models.GPT(VOCABULARY, CONTEXT, LAYERS, HEADS, WIDTH, bias=False)
    optimizer, ids = pw.optim.AdamW(model.parameters()), pw.zeros(BATCH, CONTEXT).long()

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(ids).flatten(0, 1), ids.flatten()).backward()
        optimizer.step()

    return step


def resnet() -> Step:
    layers = list(workloads.resnet(nn))
    model = nn.Sequential(*layers[:2], nn.MaxPool2d(3, 2, 1), *layers[2:])  # pooled after the stem
    optimizer = pw.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    images, labels = pw.zeros(IMAGES), pw.zeros(IMAGES[0]).long()

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def planned(step: Step) -> list[Launch]:
    compiled = pw.compile(step)
    with mock.patch.object(CompiledGraph, "replay"):  # only the plan is wanted
        compiled()
    return compiled._cache.graphs()[0]._plan._bound.launches


def bytes_outside_products(launches: list[Launch]) -> int:
    return sum(each.nbytes for each in launches if not each.shader.name.startswith("matmul"))


def strided_copies(launches: list[Launch]) -> list[Launch]:
    """Dispatches that only move elements into another order."""
    return [each for each in launches if each.name == "elementwise (copy)" and each.variant.rank > 1]


def share_in_few_workgroups(launches: list[Launch]) -> float:
    """Of the products' arithmetic."""
    products = [each for each in launches if each.shader.name.startswith("matmul")]
    few = (each for each in products if math.prod(each.grid) <= FEW_WORKGROUPS)
    return sum(each.flops for each in few) / sum(each.flops for each in products)


def report(launches: list[Launch]) -> None:
    groups = defaultdict(list)
    for launch in launches:
        groups[launch.shader.name].append(launch)
    print("| kernel | dispatches | workgroups: least, median, most | GFLOP | MB | bytes per FLOP |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, group in [
        *sorted(groups.items(), key=lambda x: -sum(y.flops for y in x[1])),
        ("all", launches),
    ]:
        sizes = [math.prod(each.grid) for each in group]
        flops, nbytes = sum(each.flops for each in group), sum(each.nbytes for each in group)
        spread = f"{min(sizes)}, {statistics.median_low(sizes)}, {max(sizes)}"
        amounts = f"{flops / 1e9:.3g} | {nbytes / 1e6:,.0f} | {nbytes / flops:.3g}"
        print(f"| {name} | {len(group)} | {spread} | {amounts} |")
    copies = strided_copies(launches)
    print(f"\nOutside the products: {bytes_outside_products(launches) / 1e6:,.0f} MB")
    share = share_in_few_workgroups(launches)
    print(f"Products' arithmetic in at most {FEW_WORKGROUPS} workgroups: {share:.1%}")
    print(f"Strided copies: {len(copies)}, of {sum(each.nbytes for each in copies) / 1e6:,.0f} MB")


MODELS = {"gpt-10m": gpt, "resnet": resnet}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="gpt-10m", choices=MODELS)
    options = parser.parse_args()
    os.environ["PYTENSOR_WGPU_KERNELS"] = "gpu/large-tiles"
    pw.set_device("webgpu", limits="spec")
    report(planned(MODELS[options.model]()))
