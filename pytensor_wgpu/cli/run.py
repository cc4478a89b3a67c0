"""Run a PyTorch script unchanged, with this library in the place of torch."""

from __future__ import annotations

import argparse
import builtins
import functools
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from ..backends.scope import current_scope
from ..backends.select import DEVICE_VARIABLE
from ..compat import install_as_torch
from ..core.devices import Device
from ..core.ops.creation import zeros
from ..errors import ArgumentError, FileError
from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--device D] [--adapter NAME] [-m] SCRIPT [ARG ...]"
    arguments.add_device(parser)
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT is a module, as in python -m"
    )
    parser.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARG ...]",
        help="all after SCRIPT goes to the script",
    )


def run(args: argparse.Namespace) -> functools.partial[None]:
    """Gives the script's run, which `main` calls outside its own handling of errors and signals."""
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words:
        raise ArgumentError("name the script to run, as in: pytensor-wgpu run train.py")
    script = (
        words[0]
        if args.is_module
        else str(words[0] if os.path.exists(words[0]) else arguments.path(words[0]))
    )
    if not (args.is_module or os.path.exists(script)):
        raise FileError(f"there is no file {script}")
    if script.endswith(".ipynb"):
        raise FileError(f"{script} is a notebook; call pytensor_wgpu.install_as_torch() in its first cell")
    arguments.use_device(args.device, args.adapter)
    if args.device:  # for the processes that the script starts
        os.environ[DEVICE_VARIABLE] = args.device
    install_as_torch()
    return functools.partial(_run_script, [script, *words[1:]], args.is_module)


def _run_script(argv: list[str], is_module: bool) -> None:
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(argv[0]))
    try:
        if is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            _execute(argv[0])
    except SystemExit as stop:
        if not stop.code:
            _finish_pending_work()
        raise
    _finish_pending_work()


def _execute(script: str) -> None:
    """As Python runs a file: `__file__` is absolute, and `__main__` stays for threads and exit handlers."""
    if os.path.isdir(script):
        runpy.run_path(script, run_name="__main__")
        return
    path = os.path.abspath(script)
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
    vars(main)["__builtins__"] = builtins
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))


def _finish_pending_work() -> None:
    """A bad index on WebGPU is raised at the next read, and the script may end without one."""
    for backend in list(current_scope().pending):
        zeros((), device=Device(backend)).item()
