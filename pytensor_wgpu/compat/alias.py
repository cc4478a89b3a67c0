"""The import hook. It builds each `torch` module from `layout.MODULES`, on its first import."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import functional
from ..core.tensor import Tensor
from ..errors import Error
from . import placement, tracebacks
from .class_names import rename_classes
from .layout import MODULES
from .missing import ADVICE, MissingMethod, MissingModuleError, MissingNameError, message
from .placeholders import is_only_mentioned, placeholder
from .pytorch.tensor_extras import extend_tensor

_LIBRARY = __name__.partition(".")[0]
PACKAGES = ("torch", "torchvision")
# PyTorch imports these, so packages get by with an import of their parents alone.
_ALSO_IMPORTED = ("multiprocessing.connection", "urllib.request")


def names_of(module: str) -> dict[str, Any]:
    """What an alias module holds, without its submodules."""
    found: dict[str, Any] = {}
    for source in MODULES.get(module, ()):
        path, _, chosen = source.partition(":")
        home = importlib.import_module(f"{_LIBRARY}.{path}".rstrip("."))
        names = chosen.split() or [name for name in home.__all__ if f"{module}.{name}" not in MODULES]
        found |= {name: getattr(home, name) for name in names}
    return {name: each for name, each in found.items() if not _is_ours(each)}


def _is_ours(thing: object) -> bool:
    return isinstance(thing, ModuleType) and thing.__name__.startswith(_LIBRARY)


def children_of(module: str) -> list[str]:
    return [name for parent, _, name in (each.rpartition(".") for each in MODULES) if parent == module]


class _Selective(ModuleType):
    """Python makes each imported submodule an attribute of its parent. Two kinds must not become one.

    One is empty, and was imported only for its placeholders. The other has the name of a function, as
    `nn.utils.weight_norm` has.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        is_submodule = isinstance(value, ModuleType) and value.__name__ == f"{self.__name__}.{name}"
        if not is_submodule or (value.__name__ in MODULES and name not in vars(self)):
            super().__setattr__(name, value)


class _Functional(_Selective):
    """PyTorch's layers call these functions, so a program that replaces one changes the layers too."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and vars(self)[name] is vars(functional).get(name):
            setattr(functional, name, value)
        super().__setattr__(name, value)


class _Installed(Distribution):
    """What `importlib.metadata` finds. Packages ask it for PyTorch's version before they import it."""

    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        version = importlib.import_module(self._package).__version__
        return f"Name: {self._package}\nVersion: {version}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder:
    def find_distributions(self, context: DistributionFinder.Context) -> list[Distribution]:
        return [_Installed(name) for name in PACKAGES if name == context.name]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name not in MODULES:
            if name.partition(".")[0] not in PACKAGES or _is_probe():
                return None
            parent = sys.modules[name.rpartition(".")[0]]
            if not is_only_mentioned():
                # With no `name`, `from torch import x` lets this error through instead of Python's own.
                raise MissingModuleError(message(name, dir(parent)))
            parent.__class__ = _Selective if type(parent) is ModuleType else type(parent)
        return ModuleSpec(name, self, origin=_LIBRARY, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own, children = module.__name__, children_of(module.__name__)
        names = names_of(own)
        if not names.keys().isdisjoint(children):
            module.__class__ = _Selective
        elif own == "torch.nn.functional":
            module.__class__ = _Functional

        def __getattr__(name: str) -> Any:
            if name in children:
                return importlib.import_module(f"{own}.{name}")
            if name.startswith("__"):  # tools probe for these, so none gets a placeholder
                raise MissingNameError(message(f"{own}.{name}"))
            if is_only_mentioned():
                return placeholder(f"{own}.{name}")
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
    for name in PACKAGES:
        sys.modules.pop(name, None)  # a None there would block the import
    sys.meta_path.insert(0, _FINDER)
    placement.install()
    extend_tensor()
    rename_classes()
    for owner, _, name in (each.rpartition(".") for each in ADVICE):
        if owner == "torch.Tensor" and not hasattr(Tensor, name):
            setattr(Tensor, name, MissingMethod(f"{owner}.{name}"))
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = tracebacks.print_error
    if sys.platform != "emscripten":
        _install_in_new_processes()
        for name in _ALSO_IMPORTED:
            importlib.import_module(name)


class _InstallsWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return install_as_torch, ()


def _install_in_new_processes() -> None:
    """On Windows and macOS, a worker of `multiprocessing` imports the script again, in a new Python."""
    from multiprocessing import spawn

    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**prepare(name), _LIBRARY: _InstallsWhenUnpickled()}
