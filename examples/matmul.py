"""Times matrix products of growing size, and checks them against NumPy: python examples/matmul.py"""

import asyncio
import time

import numpy as np

import pytensor_wgpu as pw

SIZES = [128, 256, 512, 1024, 2048, 4096]
SECONDS = 0.4  # of work for each size; it stops at the size where one product takes that long


async def seconds_for(a, b, repeats):
    began = time.perf_counter()
    for _ in range(repeats):
        product = a @ b
        pw.stats()  # starts it: a result that is dropped before it starts is never computed
    await product[0].numpy_async()  # the work is only queued until something reads it
    return time.perf_counter() - began


async def main():
    print(f"float32 on {pw.get_default_device().adapter}\n")
    print(f"{'size':>6} {'ms':>10} {'GFLOP/s':>10} {'error':>10}")
    for size in SIZES:
        a, b = pw.randn(size, size), pw.randn(size, size)
        found = await (a @ b)[-1].numpy_async()  # the first product also compiles the kernel
        expected = await a[-1].numpy_async() @ (await b.numpy_async()).astype(np.float64)
        error = np.abs(found - expected).max() / np.abs(expected).max()

        repeats = 1
        while (seconds := await seconds_for(a, b, repeats)) < SECONDS / 2:
            repeats *= 2
        each = seconds / repeats
        print(f"{size:6} {1e3 * each:10.2f} {2 * size**3 / each / 1e9:10.1f} {error:10.1e}")
        if each > SECONDS:
            break


asyncio.run(main())
