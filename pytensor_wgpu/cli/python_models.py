"""Models given as `file.py:Class`.

A run names its file, but a run may come from anyone. So the file is run again only if this user has named
it on a command line before, and if its code is still what the run was trained with.
"""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from ..data import Dataset
from ..data.options import listing, suggestion
from ..errors import ArgumentError
from ..nn import Module
from ..resources import cache_folder
from ..tasks import TASKS
from ..training import Run
from .terminal import for_shell, say

_files_run: set[str] = set()

_LIBRARY = __name__.partition(".")[0]
_MODULE = "_pytensor_wgpu_model"
_SCRIPT_TEST = "__name__ == '__main__'"


def is_python(source: str) -> bool:
    return source.endswith(".py") or source.rpartition(":")[0].endswith(".py")


def trusted(typed: str) -> str:
    """Notes that the user named this source, and gives it with an absolute path."""
    path, _, name = typed.rpartition(":")
    if not (path.endswith(".py") and name.isidentifier()):
        raise ArgumentError(f"a Python model is named with its class, as in model.py:Net, not as {typed!r}")
    source = f"{os.path.realpath(os.path.expanduser(path))}:{name}"
    with suppress(OSError):  # then it must be named again next time
        _trust_file(source).parent.mkdir(parents=True, exist_ok=True)
        _trust_file(source).touch()
    return source


def named(typed: str) -> dict[str, Any]:
    """What a run keeps of a source that the user names."""
    source = trusted(typed)
    return {"source": source, "checksum": checksums(source.rpartition(":")[0])}


def _trust_file(source: str) -> Path:
    return cache_folder() / "trusted" / hashlib.sha256(source.encode(errors="replace")).hexdigest()


def load_class(source: str) -> Callable[..., Any]:
    path, _, name = source.rpartition(":")
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    if not os.path.isfile(path) or spec is None or spec.loader is None:
        raise ArgumentError(f"there is no file {path}")
    _files_run.add(path)
    sys.path.insert(0, os.path.dirname(path))  # for its own imports, as when it is run as a script
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with redirect_stdout(sys.stderr):
        spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        models = [key for key, x in vars(module).items() if isinstance(x, type) and issubclass(x, Module)]
        raise ArgumentError(f"{path} defines no class {name}. {suggestion(name, models) if models else ''}")
    return getattr(module, name)


def sizes_for(factory: Callable[..., Any], data: Dataset) -> dict[str, Any]:
    """The sizes that the data decides, for those arguments of `factory` that have their names."""
    sizes: dict[str, Any] = {"input_shape": list(data.input_shape), "output_shape": list(data.output_shape)}
    sizes |= TASKS[data.task].sizes(data)
    return {name: size for name, size in sizes.items() if name in inspect.signature(factory).parameters}


def instance(factory: Callable[..., Any], arguments: Mapping[str, Any]) -> Module:
    name = getattr(factory, "__name__", "the model")
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise ArgumentError(
            f"cannot make {name}: {error}. Its arguments go in --set model.NAME=VALUE"
        ) from None
    with redirect_stdout(sys.stderr):
        model = factory(**arguments)
    if not isinstance(model, Module):
        raise ArgumentError(f"{name}() must give a pytensor_wgpu.nn.Module, not a {type(model).__name__}")
    return model


def another_instance(about: Mapping[str, Any]) -> Module:
    """Of the class that was loaded last, as it was then: its file may have been edited since."""
    return instance(getattr(sys.modules[_MODULE], about["source"].rpartition(":")[2]), about["arguments"])


def model_of(run: Run, typed: str | None) -> Module | None:
    """A fresh instance of a run's Python class, or None if the run has a spec."""
    source = run.model["source"] if typed is None else trusted(typed)
    if typed is None and run.model["spec"] is not None:
        return None
    if source is None or not (typed or _trust_file(source).exists()):
        raise ArgumentError(
            f"this run's model is Python code, which runs only if you name it: add --model "
            f"{source or 'FILE.py:' + run.model['name']}, if you trust that file"
        )
    expect_unchanged(run, source, is_named=typed is not None)
    return instance(load_class(source), run.model["arguments"])


def expect_unchanged(run: Run, source: str, is_named: bool) -> None:
    """Refuses code that has changed since training. Older runs have no checksum."""
    path, kept = source.rpartition(":")[0], run.model.get("checksum")
    if not isinstance(kept, dict) or not os.path.isfile(path):
        return
    now = checksums(path)
    changed = [name for name, digest in now.items() if digest not in kept.values()]
    if not (changed := changed or [name for name, digest in kept.items() if digest not in now.values()]):
        return
    news = f"the code of this run's model has changed since it was trained, in {listing(changed)}"
    if not is_named:
        raise ArgumentError(
            f"{news}, so its weights may give wrong results. Restore the code, or train again. If it still "
            f"computes the same, add --model {for_shell(source)}"
        )
    say(f"warning: {news}. It is used as it is now, since --model names it.")


def blame(error: BaseException) -> str:
    """Where in a user's model an error arose, as the start of a message; empty if it did not."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    return next((f"{file}, line {line}: " for file, line in reversed(places) if file in _files_run), "")


def checksums(path: str) -> dict[str, str]:
    """Of a file's code, and of the files in and under its folder that it imports, by their paths from there.

    Comments, docstrings and layout do not count, and nothing is run.
    """
    root, waiting = Path(path).parent, [Path(path)]
    found: dict[str, str] = {}
    while waiting:
        file = waiting.pop()
        if (name := Path(os.path.relpath(file, root)).as_posix()) in found or not file.is_file():
            continue
        try:
            with warnings.catch_warnings(action="ignore"):  # running the file gives them
                tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # running it says where
            found[name] = hashlib.sha256(file.read_bytes()).hexdigest()
            continue
        tree.body = [each for each in tree.body if not _runs_only_as_script(each)]
        found[name] = hashlib.sha256(ascii(_outline(tree)).encode()).hexdigest()
        waiting += _imported(tree, file, root)
    return found


def _runs_only_as_script(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == _SCRIPT_TEST


def _outline(node: Any) -> Any:
    """The syntax tree in a form that, unlike `ast.dump`, is the same on every version of Python."""
    if isinstance(node, list):
        return [_outline(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _outline(value) for name, value in ast.iter_fields(node) if name != "kind"}
    return type(node).__name__, sorted((name, x) for name, x in fields.items() if x is not None and x != [])


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _imported(tree: ast.Module, file: Path, root: Path) -> Iterator[Path]:
    """Where the modules that a file names would be, if they are the user's own."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = file.parents[min(level, len(file.parents)) - 1] if level else root
            parts = [part for part in f"{module}.{alias.name}".split(".") if part.isidentifier()]
            for part in [] if parts[:1] == [_LIBRARY] else parts:
                place /= part
                yield from (place.with_suffix(".py"), place / "__init__.py")
