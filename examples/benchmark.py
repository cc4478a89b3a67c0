"""Checks this device against NumPy, and times it: python examples/benchmark.py"""

import asyncio

from pytensor_wgpu import bench

ONLY = None  # or a list, such as ["W1-1024", "CNN", "attention"]
TUNE = False  # first find this adapter's fastest kernels, and keep them


async def main():
    tuning = await bench.tune(workload=ONLY) if TUNE else None
    await bench.report(only=ONLY, tuning=tuning)


asyncio.run(main())
