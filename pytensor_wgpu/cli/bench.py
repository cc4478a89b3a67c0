"""Check and time this machine's device, beside PyTorch if it is installed, and print a report to paste."""

from __future__ import annotations

import argparse
import asyncio
import importlib
from contextlib import suppress
from typing import Any

from ..backends.select import device_notice
from ..bench import suite, summary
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
        "--tune", action="store_true", help="first find this adapter's fastest kernels, and keep them"
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 < args.seconds <= 600:
        raise ArgumentError(f"--seconds must lie between 0 and 600, got {args.seconds}")
    arguments.use_device(args.device, args.adapter)
    asyncio.run(_bench(args))


def _pytorch() -> Any:
    """If it is installed, and loads."""
    with suppress(ImportError, OSError):
        pytorch = importlib.import_module("torch")
        pytorch.backends.cudnn.allow_tf32 = False  # its convolutions would keep only 10 bits
        return pytorch
    return None


async def _bench(args: argparse.Namespace) -> None:
    tuning = await suite.tune(args.seconds, args.only, say) if args.tune else None
    device = get_default_device()
    notice = device_notice() if device == "cpu" and args.device != "cpu" else ""
    report = await summary.measure(args.seconds, args.only, say, _pytorch(), tuning, notice)
    if args.json:
        show_json(report)
    else:
        say("")
        show(summary.as_text(report))
    wrong = [name for name, fault in report["checks"].items() if fault != "passed"]
    if wrong := wrong + [row["work"] for row in report["rows"] if row["result"] == "WRONG"]:
        raise DeviceError(f"{device.adapter} gave wrong results for {', '.join(wrong)}; update its driver")
    if failed := [*report["failures"], *(row["work"] for row in report["rows"] if row["failure"])]:
        raise DeviceError(f"{', '.join(failed)} could not be measured; the report says why")
