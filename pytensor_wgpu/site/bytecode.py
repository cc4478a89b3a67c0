"""Compiles Python ahead of time, which halves the time that a page takes to load."""

from __future__ import annotations

import marshal
import shutil
import subprocess
import sys
from pathlib import Path

from ..errors import ArgumentError, FileError
from ..resources import cache_folder
from . import pins
from .downloads import Files

# The other Python's whole job. Its .pyc files are of the kind that is never checked against a source.
_COMPILER = """
import importlib.util, marshal, sys, warnings
warnings.simplefilter("ignore")
compiled = {}
for name, source in marshal.load(sys.stdin.buffer).items():
    try:
        code = compile(source, sys.argv[1] + name, "exec", dont_inherit=True)
    except SyntaxError:  # it stays a source, and fails if it is ever imported
        continue
    header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + importlib.util.source_hash(source)
    compiled[name] = header + marshal.dumps(code)
marshal.dump(compiled, sys.stdout.buffer, 4)
"""
_PROBE = "import sys; v = sys.version_info; print(sys.implementation.name, f'{v[0]}.{v[1]}', v.releaselevel)"


def private_python() -> Path:
    """Where tools/install_system.py puts one."""
    return cache_folder() / f"python{pins.PYTHON}" / "bin" / "python"


def find_python(named: str | None) -> str | None:
    """A Python that writes Pyodide's bytecode."""
    if named is not None:
        if not _fits(named):
            raise ArgumentError(f"{named} is not a Python {pins.PYTHON}, which Pyodide's bytecode needs")
        return named
    candidates = (shutil.which(f"python{pins.PYTHON}"), str(private_python()), sys.executable)
    return next((each for each in candidates if each and _fits(each)), None)


def _fits(python: str) -> bool:
    try:
        answer = subprocess.run([python, "-I", "-c", _PROBE], capture_output=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.split() == [b"cpython", pins.PYTHON.encode(), b"final"]


def _compiled(files: Files, python: str, folder: str) -> Files:
    sources = marshal.dumps({name: data for name, data in files.items() if name.endswith(".py")}, 4)
    finished = subprocess.run([python, "-I", "-c", _COMPILER, folder], input=sources, capture_output=True)
    if finished.returncode:
        raise FileError(f"{python} could not compile: {finished.stderr.decode(errors='replace')[-500:]}")
    return marshal.loads(finished.stdout)


def in_place_of_sources(files: Files, python: str | None, folder: str) -> Files:
    """`folder` is where the files will lie in the page, for tracebacks."""
    compiled = _compiled(files, python, folder) if python else {}
    kept = {name: data for name, data in files.items() if name not in compiled}
    return kept | {f"{name}c": data for name, data in compiled.items()}


def beside_sources(files: Files, python: str | None, folder: str) -> Files:
    """For our own code, whose sources the page shows and exports."""
    compiled = _compiled(files, python, folder) if python else {}
    tag = f"cpython-{pins.PYTHON.replace('.', '')}"
    return files | {
        (Path(name).parent / "__pycache__" / f"{Path(name).stem}.{tag}.pyc").as_posix(): data
        for name, data in compiled.items()
    }
