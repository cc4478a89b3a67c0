"""Check and time this machine's device, beside PyTorch if it is installed."""

from __future__ import annotations

import argparse
import asyncio
import importlib
from contextlib import suppress
from typing import Any

from ..bench import suite
from ..core.devices import get_default_device
from ..errors import ArgumentError, DeviceError
from . import arguments
from .terminal import say, show, show_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_device(parser)
    parser.add_argument(
        "--only", nargs="+", choices=suite.TITLES, metavar="WORK", help=", ".join(suite.TITLES)
    )
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing, for each workload")
    parser.add_argument(
        "--tune", action="store_true", help="first time each style of kernels, and keep the fastest"
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 < args.seconds <= 600:
        raise ArgumentError(f"--seconds must lie between 0 and 600, got {args.seconds}")
    arguments.use_device(args.device, args.adapter)
    asyncio.run(_bench(args))


async def _bench(args: argparse.Namespace) -> None:
    tell, tuning = say if args.json else show, None
    if args.tune:
        tuning = await suite.tune(args.seconds, args.only[0] if args.only else "W3")
        tell("\n".join(f"{kernels:22} {ms:10.3f} ms" for kernels, ms in tuning.items()) + "\n")
    pytorch: Any = None
    with suppress(ImportError):
        pytorch = importlib.import_module("torch")
    device, theirs = get_default_device(), pytorch and suite.pytorch_device(pytorch)
    beside = f"; PyTorch {pytorch.__version__} on {theirs}" if pytorch else ""
    tell(f"{suite.describe(device)}{beside}\n\n{suite.heading(bool(pytorch))}")
    rows = []
    async for row in suite.rows(args.only or list(suite.TITLES), args.seconds, pytorch):
        tell(row.line())
        rows.append(row)
    if args.json:
        about = {"device": str(device), "adapter": device.adapter, "kernels": device.kernels}
        show_json(
            about | {"pytorch_device": theirs, "tuning": tuning, "rows": [row._asdict() for row in rows]}
        )
    if wrong := [row.work for row in rows if not row.is_right]:
        raise DeviceError(f"{device.adapter} gave wrong results for {', '.join(wrong)}; update its driver")
