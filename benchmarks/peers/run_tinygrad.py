"""The workloads on tinygrad's WebGPU backend, under TinyJit. `compare.py` runs this in its own environment.

Stock tinygrad makes and releases a pipeline for every dispatch, which is slow on lavapipe. `--keep` skips the
release, so that Dawn's cache finds the pipeline again.
"""

import argparse
import asyncio
import importlib.resources
import json
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DAWN = importlib.resources.files("pydawn") / "lib" / f"libwebgpu_dawn_{platform.machine()}.so"
os.environ |= {"WEBGPU_PATH": str(DAWN), "WEBGPU_BACKEND": "WGPUBackendType_Vulkan", "DEV": "WEBGPU"}
sys.path.append(str(Path(__file__).parents[1]))

from timing import GPT_SIZES, measure  # noqa: E402
from tinygrad import Context, Device, Tensor, TinyJit, nn  # noqa: E402
from tinygrad.runtime.autogen import webgpu  # noqa: E402

random = np.random.default_rng(0)


def normal(*shape: int) -> Tensor:
    return Tensor(random.standard_normal(shape, np.float32)).realize()


def integers(limit: int, *shape: int) -> Tensor:
    return Tensor(random.integers(0, limit, shape, np.int32)).realize()


def training(layers: Any, loss_of: Any, kind: Any, x: Tensor, y: Tensor) -> Callable[[], Tensor]:
    parameters = nn.state.get_parameters(layers)
    Tensor.realize(*parameters)
    optimizer = kind(parameters, lr=1e-3)

    @TinyJit
    def step(x: Tensor, y: Tensor) -> Tensor:
        with Context(TRAINING=1):
            optimizer.zero_grad()
            return loss_of(x, y).backward().realize(*optimizer.schedule_step())

    return lambda: step(x, y)


def classifying(layers: list[Any], x: Tensor) -> Callable[[], Tensor]:
    def loss(x: Tensor, y: Tensor) -> Tensor:
        return x.sequential(layers).sparse_categorical_crossentropy(y)

    return training(layers, loss, nn.optim.Adam, x, integers(10, x.shape[0]))


def gpt(
    vocabulary: int, context: int, batch: int, depth: int, heads: int, width: int
) -> Callable[[], Tensor]:
    tokens, positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
    norm, head = nn.LayerNorm(width), nn.Linear(width, vocabulary, False)
    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    blocks = [
        [nn.LayerNorm(width), nn.LayerNorm(width), *(nn.Linear(*size, False) for size in sizes)]
        for _ in range(depth)
    ]

    def loss(ids: Tensor, y: Tensor) -> Tensor:
        x = tokens(ids) + positions.weight
        for before_attention, before_mlp, qkv, merge, up, down in blocks:
            parts = qkv(before_attention(x)).chunk(3, -1)
            q, k, v = (part.reshape(batch, context, heads, -1).transpose(1, 2) for part in parts)
            x = x + merge(q.scaled_dot_product_attention(k, v, is_causal=True).transpose(1, 2).flatten(2))
            x = x + down(up(before_mlp(x)).gelu())
        return head(norm(x)).reshape(-1, vocabulary).sparse_categorical_crossentropy(y)

    ids, labels = integers(vocabulary, batch, context), integers(vocabulary, batch * context)
    return training([tokens, positions, norm, head, blocks], loss, nn.optim.AdamW, ids, labels)


def build(workload: str) -> Callable[[], Tensor]:
    if workload.startswith("W1"):
        side = int(workload.removeprefix("W1-"))
        a, b, product = normal(side, side), normal(side, side), TinyJit(lambda a, b: (a @ b).realize())
        return lambda: product(a, b)
    if workload == "W2":
        return classifying([nn.Linear(784, 256), Tensor.relu, nn.Linear(256, 10)], normal(128, 784))
    if workload == "CNN":
        first, second = (
            [nn.Conv2d(i, o, 3, padding=1), Tensor.relu, Tensor.max_pool2d] for i, o in [(1, 16), (16, 32)]
        )
        return classifying(
            [*first, *second, lambda x: x.flatten(1), nn.Linear(1568, 10)], normal(64, 1, 28, 28)
        )
    if workload == "W4":
        mlp = [nn.Linear(2, 8), Tensor.tanh, nn.Linear(8, 8), Tensor.tanh, nn.Linear(8, 1)]
        x = normal(32, 2)
        y = (x[:, :1] * x[:, 1:]).contiguous().realize()
        return training(mlp, lambda x, y: (x.sequential(mlp) - y).square().mean(), nn.optim.Adam, x, y)
    return gpt(*GPT_SIZES[workload])


def read(result: Tensor) -> None:
    if result.ndim:
        Device[result.device].synchronize()
    else:
        result.item()


if __name__ == "__main__":  # tinygrad compiles in spawned processes
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--keep", action="store_true")
    arguments = parser.parse_args()
    if arguments.keep:
        webgpu.wgpuComputePipelineRelease = lambda pipeline: None
    for name in arguments.workloads:
        print(json.dumps(asyncio.run(measure(name, build(name), read, arguments.seconds))), flush=True)
