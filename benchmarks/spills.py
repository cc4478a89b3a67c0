"""Compiles the shaders of ordinary work for five GPUs, and lists those that spill registers to memory."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from attention_counts import WORKLOADS as ATTENTION
from drivers import DRIVERS, survey
from inner_loops import stored

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn
from pytensor_wgpu.core.ops.sorting import keep_top


def train(model: nn.Module, x: pw.Tensor, loss: Callable[[pw.Tensor], pw.Tensor] = pw.mean) -> None:
    optimizer = pw.optim.AdamW(model.parameters())
    loss(model(x)).backward()
    optimizer.step()


def gpt(head: int) -> None:
    ids = stored(8, 256, dtype=np.int64)
    model = pw.models.GPT(65, 256, 1, 4, 4 * head)
    train(model, ids, lambda logits: F.cross_entropy(logits.flatten(0, 1), ids.flatten()))


def cnn() -> None:
    first = nn.Conv2d(3, 64, 3, 1, 1), nn.BatchNorm2d(64), nn.ReLU()
    train(nn.Sequential(*first, nn.Conv2d(64, 128, 3, 2, 1), nn.MaxPool2d(2)), stored(32, 3, 32, 32))


def norms_and_pools() -> None:
    """Once with channels last, after a convolution, and once with channels first."""
    x = stored(32, 64, 32, 32).requires_grad_()
    pools = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 1, 1), nn.AdaptiveMaxPool2d(7), nn.AdaptiveAvgPool2d(3)
    train(nn.Sequential(nn.Conv2d(64, 64, 1), nn.BatchNorm2d(64), nn.ReLU(), *pools), x)
    train(nn.Sequential(nn.BatchNorm2d(64), nn.MaxPool2d(5, 2, 2)), x)


def products() -> None:
    """Those that come nearest to spilling. Their layers start on NumPy, which saves a few shaders."""
    (stored(2047, 127) @ stored(513, 127).T).numpy()
    (stored(12288, 128) @ stored(32, 128).T).numpy()
    hidden = F.gelu(stored(2048, 128) @ stored(128, 512) + stored(512))
    (F.dropout(hidden, 0.1) + stored(2048, 512)).numpy()
    nn.Linear(128, 12288, device="cpu", storage="texture").to("webgpu")(stored(64, 128)).detach().numpy()
    for layer, x in [
        (nn.Linear(1024, 2048, bias=False, device="cpu"), stored(64, 1024)),
        (nn.Conv2d(64, 128, 3, 1, 1, bias=False, device="cpu"), stored(16, 64, 32, 32)),
    ]:
        train(layer.to("webgpu"), x, lambda y: y.square().sum())
    quantized = pw.models.quantize(nn.Linear(256, 512, device="cpu"), "int4").requires_grad_(False)
    for rows in (1, 4, 2048):
        quantized.to("webgpu")(stored(rows, 256)).numpy()


def rows() -> list[pw.Tensor]:
    x = stored(512, 4096)
    kept = keep_top(stored(1, 50257), stored(1, 50257), stored())
    return [x.sum(0), x.amax(1), x.square().sum(), x.cumsum(1), x.sort(1).values, kept]


WORKLOADS: dict[str, Callable[[], object]] = {
    **{f"gpt, head {head}": partial(gpt, head) for head in (32, 64, 128)},
    # Those with the most to hold. attention_counts.py has every head.
    **{x: ATTENTION[x] for x in ("bfloat16, dropout, learned bias, head 64", "generation, head 256")},
    "cnn": cnn,
    "norms and pools": norms_and_pools,
    "products": products,
    "rows": rows,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"of {', '.join(DRIVERS)}; all by default")
    parser.add_argument("--only", default="", help="the workloads whose names contain this")
    parser.add_argument("--all", action="store_true", help="list every shader")
    options = parser.parse_args()
    names = [name for name in WORKLOADS if options.only in name]
    if not names or not set(options.gpus) <= set(DRIVERS):
        parser.error(f"the GPUs are {', '.join(DRIVERS)}; the workloads are {'; '.join(WORKLOADS)}")
    spilling = 0
    for gpu in options.gpus or DRIVERS:
        shaders = survey(gpu, __file__, names)
        count = sum(bool(each.spills) for each in shaders)
        spilling += count
        print(f"{DRIVERS[gpu].title}: {count} of {len(shaders)} shaders spill")
        for each in shaders:
            if each.spills or options.all:
                counts = f"{each.spills} spills, {each.registers} registers, {each.instructions} instructions"
                print(f"  {each.workload}: {each.name}: {counts}")
    sys.exit(bool(spilling))
