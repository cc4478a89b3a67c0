"""Attention's shaders on five GPUs' drivers: registers and spills by head, and NVIDIA's inner loops."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial

from drivers import DRIVERS, CompiledShader, survey

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.functional.cached_attention import QKNorm, cached_attention, rotary_turns

HEADS = (7, 16, 32, 48, 63, 64, 80, 96, 128, 160, 192, 255, 256)


def both_passes(head: int, dtype: pw.dtype = pw.float32, dropout: float = 0.0, bias: str = "") -> None:
    """At gpt-10m's sizes. `bias` is "learned" or "mask"."""
    q, kv = (pw.zeros(*n, 16, 6, 256, head, dtype=dtype, requires_grad=True) for n in ((), (2,)))
    added = pw.zeros(256, 256, requires_grad=bias == "learned") if bias else None
    out = F.scaled_dot_product_attention(q, *kv, added, dropout, is_causal=True)
    out.backward(pw.zeros_like(out))
    pw.stats()  # runs the pending ops, while their results are still held


def generation(head: int, dtype: pw.dtype = pw.bfloat16) -> None:
    """After a long cache: a prompt, a few tokens, and one."""
    cache, place = pw.zeros(2, 2, 4096, head, dtype=dtype), pw.zeros((), dtype=pw.int32)
    keys, token = cache[:, 0], pw.zeros(1, 8, head, dtype=dtype)
    results = [F.scaled_dot_product_attention(keys[:, :n], keys, cache[:, 1]) for n in (64, 3)]
    turns = None if head % 2 else rotary_turns(token, place, 1e4, None)
    results.append(cached_attention(token, cache, place, QKNorm(pw.ones(head), pw.ones(head), 1e-5), turns))
    pw.stats()


FORMS: dict[str, Callable[[int], object]] = {
    "plain": both_passes,
    "float16, dropout, mask": partial(both_passes, dtype=pw.float16, dropout=0.1, bias="mask"),
    "bfloat16, dropout, learned bias": partial(both_passes, dtype=pw.bfloat16, dropout=0.1, bias="learned"),
    "generation": generation,
}
WORKLOADS = {f"{form}, head {head}": partial(run, head) for head in HEADS for form, run in FORMS.items()}


def inner_loops(code: str) -> Iterator[tuple[int, int, int]]:
    """The instructions, multiply-adds and loads from workgroup memory in each product's loop, on NVIDIA's."""
    for block in re.findall(r"^block.*\n((?: .*\n)*)", code, re.MULTILINE):
        if block.count("= ffma") >= 64:
            yield block.count("\n"), block.count("= ffma"), block.count("= ld.shared")


def summary(shaders: list[CompiledShader]) -> str:
    return f"{max(x.registers for x in shaders)}, {max(x.spills for x in shaders)}"


def loop_columns(shaders: list[CompiledShader]) -> list[str]:
    loops = [loop for each in shaders for loop in inner_loops(each.code)]
    shares = [100 * products // length for length, products, _ in loops]
    served = [products // loads for _, products, loads in loops]
    return [f"{min(shares)}% to {max(shares)}%", " to ".join(map(str, sorted({min(served), max(served)})))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", nargs="+", choices=DRIVERS, default=list(DRIVERS))
    parser.add_argument("--heads", nargs="+", type=int, choices=HEADS, default=HEADS)
    options = parser.parse_args()
    titles = [DRIVERS[gpu].title for gpu in options.gpus]
    titles += ["Multiply-adds in the inner loops", "For each load"] * ("rtx3060" in options.gpus)
    print("| Head |", " | ".join(titles), "|\n" + "| --- " * (1 + len(titles)) + "|")
    spilling = []
    for head in options.heads:
        names = [f"{form}, head {head}" for form in FORMS]
        found = {
            gpu: [x for x in survey(gpu, __file__, names, gpu == "rtx3060") if x.name.startswith("attention")]
            for gpu in options.gpus
        }
        spilling += [x for shaders in found.values() for x in shaders if x.spills]
        tiled = [x for x in found.get("rtx3060", []) if x.name in ("attention_forward", "attention_backward")]
        cells = [*map(summary, found.values()), *(loop_columns(tiled) if tiled else [])]
        print(f"| {head} |", " | ".join(cells), "|", flush=True)
    for each in spilling:
        print(f"{each.gpu}: {each.workload}: {each.name} has {each.spills} spills")
    sys.exit(bool(spilling))
