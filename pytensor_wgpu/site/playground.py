"""Imports the playground's modules. In a checkout they lie beside the package, where no import would look."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from types import ModuleType

from ..resources import resource_folder

PACKAGE = "pytensor_wgpu.app"


def app_module(name: str) -> ModuleType:
    if PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(PACKAGE, resource_folder("app") / "__init__.py")
        assert spec and spec.loader
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[PACKAGE])
    return importlib.import_module(f"{PACKAGE}.{name}")
