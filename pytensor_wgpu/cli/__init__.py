"""The `pytensor-wgpu` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from .. import __version__
from ..backends.compile_progress import PROCESS_PROGRESS
from ..errors import Error
from .python_models import blame
from .terminal import StatusText, printable, redirect_as_utf8, say

COMMANDS = [
    "train",
    "run",
    "generate",
    "chat",
    "predict",
    "evaluate",
    "export",
    "inspect",
    "serve",
    "site",
    "sweep",
    "arena",
    "bench",
    "devices",
]
MISTAKE, INTERRUPTED, CLOSED_PIPE = 2, 130, 141  # exit statuses


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: {printable(message)}\nSee `{self.prog} --help`.\n")


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    about = "Train and use neural networks on WebGPU. Try: pytensor-wgpu train --data spiral"
    parser = _Parser("pytensor-wgpu", description=about, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"pytensor-wgpu {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = importlib.import_module(f".{name}", __name__)
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            allow_abbrev=False,  # an abbreviation that worked once would have to work for ever
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit status. A user's mistake is a message and 2; only a fault of ours is a traceback."""
    argv = sys.argv[1:] if argv is None else argv
    if list(argv[:1]) != ["run"]:
        redirect_as_utf8()
    PROCESS_PROGRESS.show = StatusText() if sys.stderr and sys.stderr.isatty() else None
    parser = _parser(argv[:1] if argv and argv[0] in COMMANDS else COMMANDS)  # loading them all takes a while
    try:
        if not argv:
            parser.print_help(sys.stderr)
            return MISTAKE
        args = parser.parse_args(argv)
        with warnings.catch_warnings(), _sigterm_as_interrupt():
            warnings.showwarning = lambda message, *where, **others: say(f"warning: {message}")
            script = args.command(args)
            sys.stdout.flush()
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt as interrupt:
        say("\n".join(["pytensor-wgpu: interrupted.", *getattr(interrupt, "__notes__", [])]))
        return INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return CLOSED_PIPE
    except Exception as error:
        place = blame(error)
        if not (place or isinstance(error, Error | OSError | MemoryError)):
            raise
        if isinstance(error, OSError) and not isinstance(error, Error):
            _drop_output()  # which may be what failed
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        say("\n".join([f"pytensor-wgpu: {place}{cause}", *getattr(error, "__notes__", [])]))
        return MISTAKE
    if script is not None:  # its errors, signals and exit status are its own
        script()
    return 0


def _drop_output() -> None:
    """Discards standard output, or Python would flush it again at exit and print that failure."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Treats SIGTERM as Ctrl-C, so that `kill` or a job scheduler still leaves a last checkpoint."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
