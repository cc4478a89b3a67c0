"""Counts the instructions in the main loop of a matmul and of a convolution's three products, on five GPUs.

A count is what one thread runs for one slab of 16 terms, if it takes every branch. No-ops are left out.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from drivers import DRIVERS, CompiledShader, survey
from drivers.loops import loops

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.backends.webgpu.kernels.matmul import SLAB_TERMS


class Counts(NamedTuple):
    instructions: int
    multiply_adds: int

    @property
    def per_multiply_add(self) -> float:
        return self.instructions / self.multiply_adds


def main_loop(shader: CompiledShader) -> Counts:
    """The loop with the barriers. Any loop that the driver left inside it counts for each of its turns."""
    found = loops(shader.gpu, shader.code)
    (outer,) = [each for each in found if each.has_barrier and each.multiply_adds]
    inner = [each for each in found if each.lines < outer.lines and each.multiply_adds]
    if not inner:
        return Counts(outer.instructions, outer.multiply_adds)
    (body,) = inner
    more_turns = SLAB_TERMS * 4 * shader.source.count("var sum") // body.multiply_adds - 1
    return Counts(
        outer.instructions + more_turns * body.instructions,
        outer.multiply_adds + more_turns * body.multiply_adds,
    )


def stored(*shape: int, dtype: type = np.float32) -> pw.Tensor:
    """`pw.zeros` would become a constant in the shader, which then loads nothing."""
    return pw.tensor(np.zeros(shape, dtype))


def matmul(dtype: type) -> None:
    (stored(4096, 384, dtype=dtype) @ stored(1536, 384, dtype=dtype).T).numpy()


def convolution(gradient_of: int | None) -> None:
    arguments = [stored(32, 128, 32, 32), stored(128, 128, 3, 3)]
    if gradient_of is not None:
        arguments[gradient_of].requires_grad_()
    result = F.conv2d(*arguments, padding=1)
    if gradient_of is not None:
        (result,) = pw.autograd.grad(result, arguments[gradient_of], stored(*result.shape))
    result.numpy()


WORKLOADS: dict[str, Callable[[], None]] = {
    "matmul": partial(matmul, np.float32),
    "convolution": partial(convolution, None),
    "input gradient": partial(convolution, 0),
    "filter gradient": partial(convolution, 1),
    "matmul in float16": partial(matmul, np.float16),
}


def counts_on(gpu: str) -> dict[str, Counts]:
    # A survey lists each shader once, and a gradient may have the convolution's.
    gradients = [name for name in WORKLOADS if "gradient" in name]
    groups = [name for name in WORKLOADS if name not in gradients], gradients
    shaders = [each for names in groups for each in survey(gpu, __file__, names, code=True)]
    return {each.workload: main_loop(each) for each in shaders if each.name.startswith("matmul_workgroup")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"of {', '.join(DRIVERS)}; all by default")
    options = parser.parse_args()
    if not set(options.gpus) <= set(DRIVERS):
        parser.error(f"the GPUs are {', '.join(DRIVERS)}")
    print(f"| GPU | multiply-adds | {' | '.join(WORKLOADS)} |\n|{' --- |' * (2 + len(WORKLOADS))}")
    for gpu in options.gpus or DRIVERS:
        counts = counts_on(gpu)
        first, *others = (counts[name] for name in WORKLOADS)
        cells = [DRIVERS[gpu].title, f"{first.multiply_adds:,}", f"{first.instructions:,}"]
        cells += (f"{x.instructions:,} ({x.per_multiply_add / first.per_multiply_add:.2f}×)" for x in others)
        print(f"| {' | '.join(cells)} |")
