"""Checks this device against NumPy, and times it: python examples/benchmark.py"""

import asyncio

from pytensor_wgpu import bench

ONLY = None  # or some of "W1-512", "W1-1024", "add", "W4", "W2", "CNN" and "W3"
TUNE = False  # first time each style of kernels, and keep the fastest for this adapter


async def main():
    if TUNE:
        for kernels, ms in (await bench.tune()).items():
            print(f"{kernels}: {ms:.1f} ms for a GPT step")
    await bench.report(only=ONLY)


asyncio.run(main())
