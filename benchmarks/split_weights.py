"""A linear layer's forward and backward pass with its weight whole and split, in buffers and in textures."""

import argparse
import statistics
import time
from collections.abc import Callable

import pytensor_wgpu as pw
from pytensor_wgpu import nn


def passes(
    storage: str, limits: dict[str, int], rows: int, width: int, batch: int
) -> tuple[int, Callable[[], float]]:
    pw.set_device("webgpu", limits=limits)
    device, layer = pw.get_default_device(), nn.Linear(width, rows, storage=storage)
    x = pw.randn(batch, width).requires_grad_()
    both = pw.compile(lambda: pw.autograd.grad(layer(x).square().sum(), [x, layer.weight]))

    def ms() -> float:
        pw.set_device(device)
        start = time.perf_counter()
        both()[0][0, 0].item()
        return (time.perf_counter() - start) * 1e3

    ms()
    return len(pw.shards(layer.weight)), ms


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args()
    share = options.rows * 2 // 7  # four shards, the last one ragged
    splits = {
        "buffer": {"max-storage-buffer-binding-size": share * options.width * 4},
        "texture": {"max-texture-dimension-2d": share},
    }
    print("| storage | whole (ms) | split (ms) | shards | split / whole |\n| --- | --- | --- | --- | --- |")
    for storage, limits in splits.items():
        sizes = options.rows, options.width, options.batch
        (_, whole), (shards, split) = (passes(storage, each, *sizes) for each in ({}, limits))
        a, b = map(statistics.median, zip(*((whole(), split()) for _ in range(options.rounds)), strict=True))
        print(f"| {storage} | {a:.0f} | {b:.0f} | {shards} | {b / a:.2f} |")
