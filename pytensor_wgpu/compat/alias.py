"""The import hook. It builds each `torch` module from `layout.MODULES`, on its first import."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..errors import Error
from .layout import MODULES
from .missing import MissingModuleError, MissingNameError, message
from .pytorch.tensor_extras import extend_tensor

_LIBRARY = __name__.partition(".")[0]
PACKAGES = ("torch", "torchvision")


def names_of(module: str) -> dict[str, Any]:
    """What an alias module holds, without its submodules."""
    found: dict[str, Any] = {}
    for source in MODULES[module]:
        path, _, chosen = source.partition(":")
        home = importlib.import_module(f"{_LIBRARY}.{path}".rstrip("."))
        names = chosen.split() or home.__all__
        found |= {name: getattr(home, name) for name in names if f"{module}.{name}" not in MODULES}
    return {name: each for name, each in found.items() if not _is_ours(each)}


def _is_ours(thing: object) -> bool:
    return isinstance(thing, ModuleType) and thing.__name__.startswith(_LIBRARY)


def children_of(module: str) -> list[str]:
    return [name for parent, _, name in (each.rpartition(".") for each in MODULES) if parent == module]


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name in MODULES:
            return ModuleSpec(name, self, origin=_LIBRARY, is_package=True)  # type: ignore[arg-type]
        if name.partition(".")[0] not in PACKAGES or _is_probe():
            return None
        parent = sys.modules.get(name.rpartition(".")[0])
        # With no `name`, `from torch import x` lets this error through instead of Python's own.
        raise MissingModuleError(message(name, dir(parent)))

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own, children = module.__name__, children_of(module.__name__)
        names = names_of(own)

        def __getattr__(name: str) -> Any:
            if name in children:
                return importlib.import_module(f"{own}.{name}")
            if name.startswith("__"):
                raise AttributeError(f"module {own!r} has no attribute {name!r}")
            raise MissingNameError(message(f"{own}.{name}", dir(module)))

        vars(module).update(
            names,
            __all__=[name for name in [*names, *children] if name[0] != "_"],
            __getattr__=__getattr__,
            __dir__=lambda: sorted({*vars(module), *children}),
        )


def _is_probe() -> bool:
    """Whether `importlib.util.find_spec` asks, whose callers expect None for a missing module."""
    return sys._getframe(3).f_code.co_name == "find_spec"


_FINDER = _Finder()


def install_as_torch() -> None:
    """From here on, `import torch` and `import torchvision` give this library, whatever is installed."""
    if _FINDER in sys.meta_path:
        return
    if loaded := [name for name in PACKAGES if sys.modules.get(name)]:
        raise Error(
            f"install_as_torch: the real {loaded[0]} is imported already. Call this before anything imports "
            "it, or start the program with `pytensor-wgpu run`."
        )
    extend_tensor()
    sys.meta_path.insert(0, _FINDER)
