"""Times training steps on a hardware GPU, beside PyTorch on the same GPU, and prints a Markdown table.

    python benchmarks/gpu.py                       # whole steps
    python benchmarks/gpu.py --layers              # single layers, forward and backward
    python benchmarks/gpu.py --kernels gpt-10m     # where one step's time goes

Both libraries compute in float32, so PyTorch's TF32 is off. The contenders take turns, and each figure is the
median of its samples. A sample is as many steps as fill its time, and then one read.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from tables import markdown, milliseconds, parser, publish

import pytensor_wgpu as pw
from pytensor_wgpu.bench import suite, workloads
from pytensor_wgpu.bench.workloads import Step
from pytensor_wgpu.core.devices import inside, new_scope

Builder = Callable[[Any, str | None, bool], Step]  # from a library, its device, and whether to compile
SAMPLES = 5


def _normal(lib: Any, device: str | None, *shape: int) -> Any:
    return lib.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32), device=device)


def _below(lib: Any, device: str | None, limit: int, *shape: int) -> Any:
    return lib.tensor(np.random.default_rng(shape).integers(limit, size=shape), device=device)


def _training(lib: Any, model: Any, x: Any, y: Any, compiled: bool) -> Step:
    return workloads.training(lib, compiled, model, lib.nn.functional.cross_entropy, lib.optim.AdamW, x, y)


def gpt(sizes: Sequence[int], lib: Any, device: str | None, compiled: bool) -> Step:
    vocabulary, context, batch, *others = sizes
    ids = _below(lib, device, vocabulary, batch, context)
    labels = _below(lib, device, vocabulary, batch * context)
    return _training(lib, workloads.gpt(lib.nn, vocabulary, context, *others), ids, labels, compiled)


def resnet(lib: Any, device: str | None, compiled: bool) -> Step:
    """On 128 images of 32 × 32."""
    images, labels = _normal(lib, device, 128, 3, 32, 32), _below(lib, device, 10, 128)
    return _training(lib, workloads.resnet(lib.nn), images, labels, compiled)


def layer(function: Callable[..., Any], *shapes: Sequence[int]) -> Builder:
    """Both passes of `function(F, *tensors)`."""

    def build(lib: Any, device: str | None, compiled: bool) -> Step:
        leaves = [_normal(lib, device, *shape).requires_grad_() for shape in shapes]
        upstream = _normal(lib, device, *function(lib.nn.functional, *leaves).shape)

        def step() -> Any:
            result = function(lib.nn.functional, *leaves)
            return result.detach(), *lib.autograd.grad(result, leaves, upstream)

        run = lib.compile(step) if compiled else step
        return lambda: run()[-1]

    return build


def _attention(batch: int, heads: int, length: int, width: int) -> Builder:
    def causal(F: Any, *qkv: Any) -> Any:
        return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in qkv), is_causal=True)

    return layer(causal, *[(batch, length, heads, width)] * 3)


def _linear(rows: int, inputs: int, outputs: int) -> Builder:
    return layer(lambda F, x, w: F.linear(x, w), (rows, inputs), (outputs, inputs))


def _convolution(images: int, side: int, inputs: int, outputs: int, stride: int = 1) -> Builder:
    shapes = (images, inputs, side, side), (outputs, inputs, 3, 3)
    return layer(lambda F, x, w: F.conv2d(x, w, None, stride, 1), *shapes)


STEPS: dict[str, Builder] = {
    **{
        name: partial(workloads.build, name)
        for name in ("W1-512", "W1-1024", "W1-4096", "W4", "W2", "CNN", "W3", "W3-large")
    },
    "gpt-10m": partial(gpt, (65, 256, 16, 6, 6, 384)),
    "GPT-2": partial(gpt, (50257, 1024, 2, 12, 12, 768)),
    "ResNet": resnet,
}
LAYERS: dict[str, Builder] = {
    "linear 1024 × 128 → 512": _linear(1024, 128, 512),
    "linear 4096 × 384 → 384": _linear(4096, 384, 384),
    "linear 4096 × 384 → 1536": _linear(4096, 384, 1536),
    "attention, 64 of head 32": _attention(16, 4, 64, 32),
    "attention, 256 of head 64": _attention(16, 6, 256, 64),
    "attention, 1024 of head 64": _attention(2, 12, 1024, 64),
    "attention, 1024 of head 128": _attention(2, 8, 1024, 128),
    "convolution 64 → 64 at 32²": _convolution(128, 32, 64, 64),
    "convolution 64 → 128, stride 2": _convolution(128, 32, 64, 128, 2),
    "convolution 256 → 256 at 8²": _convolution(128, 8, 256, 256),
    "layer norm 4096 × 384": layer(
        lambda F, x, w, b: F.layer_norm(x, (384,), w, b), (4096, 384), (384,), (384,)
    ),
    "batch norm 64 at 32²": layer(
        lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True), (128, 64, 32, 32), (64,), (64,)
    ),
    "max pooling 64 at 32²": layer(lambda F, x: F.max_pool2d(x, 2), (128, 64, 32, 32)),
}


def _sample(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        result = step()
    if not np.isfinite(result.flatten()[-1].item()):
        raise ArithmeticError("the result is not finite")
    return time.perf_counter() - start


def in_turns(steps: Sequence[Step], seconds: float) -> list[float]:
    """Milliseconds for each step."""
    counts = []
    for step in steps:
        _sample(step, 3)
        count = 1
        while _sample(step, count) < seconds / SAMPLES / 2:
            count *= 2
        counts.append(count)
    turns = [[1e3 * _sample(x, n) / n for x, n in zip(steps, counts, strict=True)] for _ in range(SAMPLES)]
    return [statistics.median(samples) for samples in zip(*turns, strict=True)]


def profiled(step: Step) -> pw.profiler.Profile:
    _sample(step, 3)
    with pw.profile() as profile:
        _sample(step, 1)
    return profile


def pytorch_kernels_ms(torch: Any, step: Step, repeats: int = 5) -> float:
    _sample(step, 3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _sample(step, repeats)
    return sum(each.self_device_time_total for each in profile.key_averages()) / repeats / 1e3


def step_row(build: Builder, torch: Any, seconds: float) -> list[str]:
    steps = [build(pw, None, False), build(pw, None, True), build(torch, suite.pytorch_device(torch), False)]
    plain, compiled, theirs = in_turns(steps, seconds)
    return [*map(milliseconds, (plain, compiled, theirs)), f"{theirs / plain:.2f}, {theirs / compiled:.2f}"]


def layer_row(build: Builder, torch: Any) -> list[str]:
    step = build(pw, None, True)
    ours = statistics.median(sum(x.ms for x in profiled(step).kernels()) for _ in range(SAMPLES))
    theirs = pytorch_kernels_ms(torch, build(torch, "cuda", False))
    return [milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("names", nargs="*", help="only the work whose name starts with one of these")
    options.add_argument("--layers", action="store_true", help="the time in kernels alone; needs CUDA")
    options.add_argument("--kernels", action="store_true", help="profile our compiled step")
    options.add_argument("--seconds", type=float, default=0.5, help="for each contender at each work")
    arguments = options.parse_args()
    every = LAYERS if arguments.layers else STEPS
    chosen = {name: x for name, x in every.items() if name.startswith(tuple(arguments.names) or "")}
    pw.set_device("webgpu")
    print(suite.describe(pw.get_default_device()), flush=True)
    if arguments.kernels:
        for name, build in chosen.items():
            with inside(new_scope()):
                print(f"\n{name}\n{profiled(build(pw, None, True)).table('kernel')}", flush=True)
        return

    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    rows = []
    for name, build in chosen.items():
        with inside(new_scope()):
            row = layer_row(build, torch) if arguments.layers else step_row(build, torch, arguments.seconds)
        rows.append([name, *row])
        print(*rows[-1], file=sys.stderr, flush=True)
    ours = ["our kernels (ms)"] if arguments.layers else ["plain loop (ms)", "`compile` (ms)"]
    publish(markdown(["work", *ours, "PyTorch (ms)", "times as fast as PyTorch"], rows), arguments.write)


if __name__ == "__main__":
    main()
