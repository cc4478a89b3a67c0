"""What a teacher adds to a site: data sets, models and lessons."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import ArgumentError
from ..resources import resource_folder
from .archives import files_under
from .downloads import Files

_MODEL_SUFFIXES = (
    ".json",
    ".safetensors",
    ".txt",
)  # a model's folder often holds its weights in four formats


def included(paths: Sequence[Path]) -> tuple[dict[str, Path], list[dict[str, Any]]]:
    """The files by their place in the site, and the list that `hosted` reads."""
    files: dict[str, Path] = {}
    entries: dict[str, dict[str, Any]] = {}
    for path in paths:
        name = Path(os.path.abspath(path)).name
        if name.lower() in entries:
            raise ArgumentError(f"two included paths are named {name!r}; rename one")
        if not (path.is_file() or path.is_dir()):
            raise ArgumentError(f"cannot include {path}: there is no such file or folder")
        is_model = (path / "config.json").is_file() and any(path.glob("*.safetensors"))
        own = {name: path} if path.is_file() else {}
        for each in files_under(path):
            if not is_model or (len(each.parts) == 1 and each.suffix in _MODEL_SUFFIXES):
                own[f"{name}/{each.as_posix()}"] = path / each
        if not own:
            raise ArgumentError(f"cannot include {path}: it is empty")
        sizes = {place: source.stat().st_size for place, source in own.items()}
        entries[name.lower()] = {"name": name, "kind": "model" if is_model else "data", "files": sizes}
        files |= {f"included/{place}": source for place, source in own.items()}
    return files, list(entries.values())


def lessons(folder: Path) -> Files:
    """Each is checked now, since the teacher will not be there when a student opens it."""
    found = [path for path in sorted(folder.glob("*.json")) if not path.name.startswith(".")]
    if not found:
        raise ArgumentError(f"{folder} is not a folder with lessons in it (files named *.json)")
    _app_module("lessons.library").read_folder(folder)
    return {path.name: path.read_bytes() for path in found}


def _app_module(name: str) -> Any:
    """In a checkout, the app lies beside the package."""
    package = "pytensor_wgpu.app"
    if package not in sys.modules:
        spec = importlib.util.spec_from_file_location(package, resource_folder("app") / "__init__.py")
        assert spec and spec.loader
        sys.modules[package] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[package])
    return importlib.import_module(f"{package}.{name}")
