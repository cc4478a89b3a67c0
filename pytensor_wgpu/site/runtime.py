"""The part of a site that others wrote: Pyodide, the wheels, and Panel's and Bokeh's front ends."""

from __future__ import annotations

import gzip
import hashlib
import json
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..errors import FileError
from ..files.atomic import write_atomically
from . import archives, bytecode, downloads, pins
from .downloads import Files, Say

SITE_PACKAGES = f"/lib/python{pins.PYTHON}/site-packages/"

_UNUSED = re.compile(
    r"""(^|/)tests?/ | \.(pyi|pxd|a|h|c|ts|map|less|typed)$ | -linux-gnu\.so$ | _tests\.cpython | \.data/
    | dist-info/(RECORD|WHEEL)$ | ^numpy/(f2py|_pyinstaller|random/_examples|_core/include)/
    | ^bokeh/(server/static|sphinxext|sampledata)/
    | ^panel/(package-lock\.json|dist/)
    """,
    re.VERBOSE,
)
_PANEL_FRONT_END = re.compile(
    r"panel/dist/(panel\.min\.js|css/.*\.css|assets/\w+\.svg|bundled/(theme|reactiveesm|notificationarea)/.*)$"
)
_BOKEH_FRONT_END = re.compile(r"bokeh/server/static/js/bokeh(-widgets)?\.min\.js$")

PANEL_FOLDER = f"panel/{pins.PANEL.version}/dist/"


def third_party(folder: Path | None, python: str | None, say: Say) -> Files:
    runtime = downloads.pyodide(folder, say)
    files = _kept("pyodide", [python is None, *runtime.values()], lambda: _pyodide(runtime, python, say))
    for group in pins.GROUPS:
        files |= _kept(group, [python is None, pins.GROUPS[group]], partial(_group, group, python, say))
    return files


def _kept(name: str, inputs: list[object], make: Callable[[], Files]) -> Files:
    """`make()`, from the cache while its inputs and the code that makes it are the same."""
    digest = hashlib.sha256()
    for each in [
        *inputs,
        *(Path(path).read_bytes() for path in (__file__, archives.__file__, bytecode.__file__)),
    ]:
        digest.update(each if isinstance(each, bytes) else repr(each).encode())
    path = downloads.site_cache() / f"built-{name}-{digest.hexdigest()[:16]}.zip"
    with suppress(OSError, zipfile.BadZipFile):
        return archives.read_zip(path)
    files = make()
    write_atomically(path, archives.zipped(files, zipfile.ZIP_STORED))
    return files


def _pyodide(runtime: Files, python: str | None, say: Say) -> Files:
    library = runtime["python_stdlib.zip"]
    if python:
        say("Compiling Python's library")
        place = f"/lib/python{pins.PYTHON.replace('.', '')}.zip/"
        library = archives.zipped(bytecode.in_place_of_sources(archives.read_zip(library), python, place))
    lock = json.loads(runtime["pyodide-lock.json"]) | {"packages": {}}
    return {
        # Some hosts do not know that .mjs is JavaScript, and then a browser refuses it.
        "pyodide/pyodide.js": runtime["pyodide.mjs"],
        "pyodide/pyodide.asm.js": runtime["pyodide.asm.mjs"],
        "pyodide/pyodide.asm.wasm.gz": gzip.compress(runtime["pyodide.asm.wasm"], mtime=0),
        "pyodide/pyodide-lock.json": json.dumps(lock).encode(),
        "pyodide/python_stdlib.zip": library,
    }


def _is_for_python(name: str) -> bool:
    """Panel links to a library's public address unless it sees its own copy."""
    is_looked_for = _PANEL_FRONT_END.match(name) and not name.endswith("panel.min.js")
    return bool(is_looked_for or not _UNUSED.search(name))


def _group(group: str, python: str | None, say: Say) -> Files:
    modules: Files = {}
    files: Files = {}
    for wheel in downloads.wheels(pins.GROUPS[group], say):
        try:
            modules |= archives.read_zip(wheel, _is_for_python)
            for name, data in archives.read_zip(wheel, _PANEL_FRONT_END.match).items():
                files[name.replace("panel/dist/", PANEL_FOLDER)] = data
            for name, data in archives.read_zip(wheel, _BOKEH_FRONT_END.match).items():
                files[f"bokeh/{Path(name).name}"] = data
        except zipfile.BadZipFile:
            wheel.unlink()
            raise FileError(f"{wheel} was damaged, and has been removed. Try again.") from None
    say(f"{'Compiling' if python else 'Packing'} {group} and what it needs")
    modules = bytecode.in_place_of_sources(modules, python, SITE_PACKAGES)
    xz = group != "numpy"  # a third smaller and slower to unpack, which a demo would notice
    return files | {f"python/{group}.{'txz' if xz else 'tgz'}": archives.tarball(modules, xz)}
