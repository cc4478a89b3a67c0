"""In the worker: runs a script as `python script.py` would, and sends what it prints to assets/demo.js."""

import ast
import asyncio
import contextlib
import gc
import inspect
import io
import json
import linecache
import time
import traceback
from typing import Any

import page

import pytensor_wgpu as pw
from pytensor_wgpu.backends.compile_progress import PROCESS_PROGRESS
from pytensor_wgpu.backends.select import device_notice, find_adapters
from pytensor_wgpu.core.devices import inside, new_scope

MAX_POST_LENGTH, POSTS_A_SECOND = 100_000, 20

_running: asyncio.Task[Any] | None = None


class _Output(io.TextIOBase):
    """Posts at a bounded rate, so that a script that prints in a tight loop cannot drown the page."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._text, self._posts, self._second = "", 0, 0

    def write(self, text: str) -> int:
        self._text += text
        if (second := int(time.monotonic())) != self._second:
            self._second, self._posts = second, 0
        if self._posts < POSTS_A_SECOND:
            self.post()
        elif self._text == text:
            asyncio.get_event_loop().call_later(1 / POSTS_A_SECOND, self.post)
        return len(text)

    def post(self) -> None:
        if self._text:
            page.post("output", self._text[-MAX_POST_LENGTH:])
        self._text, self._posts = "", self._posts + 1


class _AwaitInsteadOfRun(ast.NodeTransformer):
    """`asyncio.run(main())` has to block, which not every browser allows. `await main()` means the same."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if ast.unparse(node.func) == "asyncio.run" and node.args:
            return ast.copy_location(ast.Await(node.args[0]), node)
        return node

    def _left_alone(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _left_alone


async def start() -> str:
    page.post("stage", "device")
    await find_adapters()
    notice = device_notice()
    device = pw.get_default_device()
    PROCESS_PROGRESS.show = lambda text: page.post("compiling", text)
    return json.dumps(
        {"device": f"WebGPU ({device.adapter})" if device == "webgpu" else "CPU", "notice": notice}
    )


async def _execute(source: str, name: str) -> None:
    await find_adapters()  # again, in case the last run lost the device
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = _AwaitInsteadOfRun().visit(ast.parse(source, name))
    code = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    with inside(new_scope("auto")):
        try:
            if inspect.iscoroutine(pending := eval(code, {"__name__": "__main__", "__file__": name})):
                await pending
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"the script exited with {stop.code!r}") from None


async def run(source: str, name: str) -> str:
    """Gives "finished", "stopped" or "failed"."""
    global _running
    output = _Output()
    _running = asyncio.ensure_future(_execute(source, name))
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            await _running
    except asyncio.CancelledError:
        return "stopped"
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != name:
            frames = frames.tb_next
        output.write("".join(traceback.format_exception(type(error), error, frames)))
        return "failed"
    finally:
        output.post()
        _running = None
        gc.collect()  # a script's functions and globals hold each other, and its tensors
    return "finished"


def stop() -> None:
    if _running:
        _running.cancel()
