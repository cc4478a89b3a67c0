"""Runs the GPU family against NumPy with its threads renumbered, in a process of its own.

Usage: python -m tests.webgpu.thread_orders ORDER [--emulate SIZE] [--all-cases]. It prints JSON.
LP_NATIVE_VECTOR_WIDTH, from 128 to 512, gives lavapipe subgroups of 4 to 16. Larger ones are emulated.
"""

import argparse
import asyncio
import json
import re

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.backends.webgpu.native import NativeDevice

from ..browser import op_cases_in_page as page
from ..ops.case import case, index, real

# A thread's new index, from its old one `n` and the workgroup's size, a multiple of 8.
ORDERS = {
    "usual": "n",
    "reversed": "{size} - 1u - n",
    "scattered": "n % 8u * ({size} / 8u) + n / 8u",
    "partly scattered": "select(n, n % 4u * ({size} / 8u) + n / 4u, n < {size} / 2u)",
}
_MAIN = re.compile(
    r"@workgroup_size\((\w+)\)\nfn main\(thread: Thread, @builtin\(local_invocation_index\) (\w+): u32\) \{"
)
_SHUFFLE = re.compile(r"(fn (\w+)\(local: u32, value: (.+)\) -> .*\n  let pooled = (?:.*\n)*?\}\n)")


def renumbered(source, order):
    """Any order but the usual one also runs the workgroups from last to first."""
    assert source.count("@builtin(") == 3, "a builtin that is not renumbered"
    main = _MAIN.search(source)
    size, name = f"u32({main[1]})", main[2]
    workgroup = "given.workgroup" if order == "usual" else "given.grid - 1u - given.workgroup"
    new = main[0].replace(f" {name}: u32", " n: u32").replace("main(thread:", "main(given:")
    new += f"\n  real_index = n;\n  let {name} = {ORDERS[order].format(size=size)};"
    new += f"\n  let thread = Thread({workgroup}, given.grid);"
    return source.replace(main[0], re.sub(r"\bn\b", "old_index", new)) + "var<private> real_index: u32;\n"


def _exchange(name, type, result):
    return f"""
var<workgroup> {name}_cells: array<{type}, 128>;
fn {name}(value: {type}, other: u32) -> {type} {{
  {name}_cells[real_index] = value;
  workgroupBarrier();
  {result}
  workgroupBarrier();
  return found;
}}
"""


def with_emulated_subgroups(source, size):
    """The subgroup builtins that our kernels call, through workgroup memory."""
    if "subgroupAdd(" not in source:
        return source
    first = f"real_index / {size}u * {size}u"
    for function, name, type in _SHUFFLE.findall(source):
        source = source.replace(function, function.replace("subgroupShuffleXor", f"{name}_xor"))
        source += _exchange(f"{name}_xor", type, f"let found = {name}_xor_cells[real_index ^ other];")
    words = ", ".join(f"{(2**size - 1) >> 32 * n & 0xFFFFFFFF}u" for n in range(4))
    for builtin, emulation in {
        "subgroupAdd(1u)": f"{size}u",
        "subgroupExclusiveAdd(1u)": f"real_index % {size}u",
        "subgroupBallot(true)": f"vec4({words})",
        "subgroupBroadcastFirst(local)": "first_of(local, 0u)",
        "subgroupAll(": "every(",
    }.items():
        source = source.replace(builtin, emulation)
    source += _exchange("first_of", "u32", f"let found = first_of_cells[{first}];")
    least = f"var found = 1u; for (var n = 0u; n < {size}u; n++) {{ found &= least_cells[{first} + n]; }}"
    source += (
        _exchange("least", "u32", least) + "fn every(x: bool) -> bool { return least(u32(x), 0u) == 1u; }\n"
    )
    assert not re.search(r"subgroup[A-Z]", source), "a builtin that is not emulated"
    return source


def rewrite_shaders(rewrite):
    create = NativeDevice.create_pipeline
    NativeDevice.create_pipeline = lambda self, source, *rest: create(self, rewrite(source), *rest)


def subgroup_size():
    source = "fn element(index: u32) -> f32 { return x(index) * f32(subgroupAdd(1u)); }"
    return int(pw.custom_op("size", source, lambda x: x.shape)(pw.ones(4096)).max())


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def block(x, filters, depthwise, weight, bias):
    normed = F.batch_norm(F.conv2d(x, filters, padding=1), None, None, weight, bias, training=True)
    return F.avg_pool2d(F.conv2d(normed.tanh(), depthwise, groups=8), 2)


# At sizes where threads work together, which most op cases are too small for.
COOPERATIVE = [
    case("sums", lambda x: (x.sum(0), x.amax(1), x.sum()), real(150, 1100)),
    case("layer norm", lambda x, w: F.layer_norm(x, (132,), w), real(70, 132), real(132)),
    case("softmax", lambda x: x.softmax(1), real(5, 1030)),
    case("matmul", pw.matmul, real(70, 1100), real(1100, 36)),
    case("matvec", F.linear, real(1, 520).fixed, real(24, 520).fixed),
    case("attention", causal, real(2, 70, 64), real(2, 70, 64), real(2, 70, 64)),
    case("images", block, real(4, 4, 12, 12), real(8, 4, 3, 3), real(8, 1, 3, 3), real(8), real(8)),
    case("embedding", F.embedding, index(9, 300), real(9, 8)),
    *(each for each in page.OURS_ALONE if each.name in ("long cache", "top-k")),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("order", choices=ORDERS)
    parser.add_argument("--emulate", type=int)
    parser.add_argument("--all-cases", action="store_true")
    parser.add_argument("--assume-neighbours", action="store_true", help="a fault, which must be noticed")
    options = parser.parse_args()

    def rewrite(source):
        if options.assume_neighbours:
            source = source.replace("return select(1u, min(size, LANES),", "return select(size, size,")
        source = renumbered(source, options.order)
        return with_emulated_subgroups(source, options.emulate) if options.emulate else source

    rewrite_shaders(rewrite)
    page.CASES |= {each.name: each for each in COOPERATIVE}
    names = page.CASES if options.all_cases else [each.name for each in COOPERATIVE]
    names = ["softmax"] if options.assume_neighbours else names
    failures = asyncio.run(page.failures("gpu", [(name, "eager") for name in names]))
    print(json.dumps({"failures": failures, "templates": page.templates_used(), "size": subgroup_size()}))
