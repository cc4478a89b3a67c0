"""Build the playground and the demos as a static site, which trains on each visitor's own GPU."""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ..errors import ArgumentError
from ..site import pins
from . import arguments
from .terminal import say

# Python asks Windows' registry for types, and that often calls .js plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".wasm": "application/wasm"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", metavar="OUT", type=arguments.path, help="a new or empty folder, or an earlier build")
    add("--serve", action="store_true", help="then preview it on this machine, until Ctrl-C")
    add("--port", type=int, default=8000, help="for --serve (default: %(default)s; 0 takes a free one)")
    add("--zip", action="store_true", help="also pack it as OUT.zip, for upload")
    add(
        "--include",
        metavar="PATH",
        type=arguments.path,
        action="append",
        default=[],
        help="data, a pretrained model's folder or a download such as mnist, for the page; may be repeated",
    )
    add("--lessons", metavar="DIR", type=arguments.path, help="a folder of your own lessons")
    add(
        "--encoder",
        metavar="FOLDER",
        help="the default image encoder, in place of getting it from the hub; none leaves it out",
    )
    add(
        "--pyodide",
        metavar="FOLDER",
        type=arguments.path,
        help=f"Pyodide {pins.PYODIDE}, in place of getting it by npm",
    )
    add("--python", metavar="PROGRAM", help=f"a Python {pins.PYTHON} to byte-compile in, in place of Node.js")


def run(args: argparse.Namespace) -> None:
    from ..site.build import build, pack

    with ExitStack() as stack:
        # First, so that a port in use is found out before the build.
        server = stack.enter_context(Server(args.out, args.port)) if args.serve else None
        build(
            args.out,
            include=args.include,
            lessons=args.lessons,
            encoder=True if args.encoder is None else args.encoder != "none" and arguments.path(args.encoder),
            pyodide=args.pyodide,
            python=args.python,
            say=say,
        )
        say(f"Built {args.out}. Put it on any static host that has HTTPS, which WebGPU needs.")
        if args.zip:
            say(f"Packed {pack(args.out)}")
        if server:
            say(f"Serving it at {server.url} until Ctrl-C")
            with suppress(KeyboardInterrupt):
                server.serve_forever()


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def guess_type(self, path: Any) -> str:
        return _TYPES.get(Path(path).suffix) or super().guess_type(path)

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")  # a rebuild shows at once
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Serves a folder on this machine alone, as plainly as any static host would."""

    request_queue_size = 64

    def __init__(self, folder: Path, port: int, handler: type[Handler] = Handler) -> None:
        try:
            super().__init__(("127.0.0.1", port), partial(handler, directory=str(folder)))
        except (OSError, OverflowError) as error:
            raise ArgumentError(
                f"cannot serve on port {port} ({error}); choose another with --port"
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab was closed
            super().handle_error(request, client_address)
