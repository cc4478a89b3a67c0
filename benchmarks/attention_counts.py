"""Attention's shaders on five GPUs' drivers: registers and spills by head, and NVIDIA's inner loops."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from itertools import chain

from drivers import DRIVERS, CompiledShader, survey

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.functional.cached_attention import QKNorm, cached_attention

HEADS = (7, 16, 32, 48, 63, 64, 80, 96, 128, 160, 192, 255, 256)


def stored(*shape: int, dtype: pw.dtype = pw.float32) -> pw.Tensor:
    """Zeros in memory. While they are pending, a kernel would get the number, and load nothing."""
    zeros = pw.zeros(shape, dtype=dtype)
    pw.stats()  # runs the pending ops whose results are held
    return zeros


def both_passes(head: int, dtype: pw.dtype = pw.float32, dropout: float = 0.0, bias: str = "") -> None:
    """At gpt-10m's sizes. `bias` is "learned" or "mask"."""
    q, g, kv = (stored(*n, 16, 6, 256, head, dtype=dtype) for n in ((), (), (2,)))
    q, k, v = (x.requires_grad_() for x in (q, *kv))
    added = stored(256, 256).requires_grad_(bias == "learned") if bias else None
    F.scaled_dot_product_attention(q, k, v, added, dropout, is_causal=True).backward(g)
    pw.stats()


def generation(head: int, dtype: pw.dtype = pw.bfloat16) -> None:
    """After a long cache: a prompt, a few tokens, and one."""
    cache, token = stored(2, 2, 4096, head, dtype=dtype), stored(1, 8, head, dtype=dtype)
    place, norm = stored(dtype=pw.int32), QKNorm(stored(head), stored(head), 1e-5)
    queries, turns = stored(2, 64, head, dtype=dtype), None if head % 2 else stored(1, 2, head)
    results = [F.scaled_dot_product_attention(queries[:, :n], *cache.unbind(1)) for n in (64, 3)]
    results.append(cached_attention(token, cache, place, norm, turns))
    pw.stats()


FORMS: dict[str, Callable[[int], object]] = {
    "plain": both_passes,
    "float16, dropout, mask": partial(both_passes, dtype=pw.float16, dropout=0.1, bias="mask"),
    "bfloat16, dropout, learned bias": partial(both_passes, dtype=pw.bfloat16, dropout=0.1, bias="learned"),
    "generation": generation,
}
WORKLOADS = {f"{form}, head {head}": partial(run, head) for head in HEADS for form, run in FORMS.items()}


def summary(shaders: list[CompiledShader]) -> str:
    return f"{max(x.registers for x in shaders)}, {max(x.spills for x in shaders)}"


def multiply_add_share(shaders: list[CompiledShader]) -> str:
    """Of the instructions in the loops of the tiles' products, in NVIDIA's code."""
    code = "".join(x.code for x in shaders if x.name in ("attention_forward", "attention_backward"))
    blocks = re.findall(r"^block.*\n((?: .*\n)*)", code, re.MULTILINE)
    shares = [100 * x.count("= ffma") // x.count("\n") for x in blocks if x.count("= ffma") >= 64]
    return f"{min(shares)}% to {max(shares)}%"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", nargs="+", choices=DRIVERS, default=list(DRIVERS))
    parser.add_argument("--heads", nargs="+", type=int, choices=HEADS, default=HEADS)
    options = parser.parse_args()
    names = {head: [f"{form}, head {head}" for form in FORMS] for head in options.heads}
    columns, spilling = {"Head": list(map(str, names))}, []
    for gpu in options.gpus:
        found = survey(gpu, __file__, chain(*names.values()), code=gpu == "rtx3060")
        shaders = [each for each in found if each.name.startswith("attention")]
        by_head = [[x for x in shaders if x.workload in own] for own in names.values()]
        columns[DRIVERS[gpu].title] = list(map(summary, by_head))
        spilling += [each for each in shaders if each.spills]
        if gpu == "rtx3060":
            columns["Its inner loops"] = list(map(multiply_add_share, by_head))
    for row in [columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)]:
        print("|", " | ".join(row), "|")
    for each in spilling:
        print(f"{each.gpu}: {each.workload}: {each.name} has {each.spills} spills")
    sys.exit(bool(spilling))
