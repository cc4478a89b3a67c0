"""Run a PyTorch script unchanged, with this library in the place of torch."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from ..backends.select import DEVICE_NAMES
from ..compat import install_as_torch
from ..core.devices import set_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=DEVICE_NAMES)
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)


def run(args: argparse.Namespace) -> None:
    if args.device:
        set_device(args.device)
    install_as_torch()
    sys.argv = [args.script, *args.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(args.script)))
    try:
        runpy.run_path(args.script, run_name="__main__")
    except Exception:
        import traceback

        traceback.print_exc()
        raise SystemExit(1) from None
