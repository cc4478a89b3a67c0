"""Classifies code for the tracer: self-guarding library code, traced code, and pure native functions."""

from __future__ import annotations

import os
import sys
import types
from typing import Any

import numpy as np

_PACKAGE = __name__.partition(".")[0]
# These parts tell a recording what they depend on. The rest of the library is traced like a user's code.
_SELF_GUARDING = {
    "amp", "autograd", "backends", "core", "cuda", "custom", "errors", "export", "functional", "inspection",
    "ir", "linalg", "models", "nn", "optim", "tasks", "training", "utils.checkpoint", "zoo",
    "fft", "special", "typecheck", "compat.numpy_sharing", "compat.pytorch.aten", "device_checks",
}  # fmt: skip
ALIASES: set[str] = (
    set()
)  # what the library's classes give as their `__module__`, when it stands in for PyTorch
_LIBRARY_EFFECTS = frozenset(
    {
        "max_memory_allocated",
        "memory_allocated",
        "reset_peak_memory_stats",
        "set_default_dtype",
        "set_device",
        "stats",
        "synchronize",
    }
)
# Their functions act only on their arguments, but keep caches that a guard could not compare.
_MEMOIZING = {"einops.einops", "einops.packing", "einops.parsing", "einops._backends"}
_STDLIB = os.path.dirname(getattr(os, "__file__", ""))

_PURE_MODULES = {
    "_abc", "_bisect", "_collections", "_functools", "_heapq", "_json", "_operator", "_sre", "_statistics",
    "_string", "_struct", "_typing", "builtins", "cmath", "collections", "functools", "itertools", "math",
    "operator", "re", "types", "typing", "unicodedata",
}  # fmt: skip
_IMPURE_NAMES = {
    "__build_class__", "__import__", "attrgetter", "breakpoint", "eval", "exec", "globals", "input", "locals",
    "methodcaller", "open", "print",
}  # fmt: skip
_IMPURE_IN_NUMPY = {
    "fromfile", "fromregex", "genfromtxt", "get_printoptions", "geterr", "load", "loadtxt", "memmap",
    "open_memmap", "save", "savetxt", "savez", "savez_compressed", "set_printoptions", "seterr", "tofile",
    "dump",
}  # fmt: skip
_FINALIZERS = ("__del__", "_remove", "remove", "__call__")
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)


def is_library(module: object) -> bool:
    """Whether the module of this name guards itself."""
    package, _, rest = str(module).partition(".")
    if package != _PACKAGE:
        return str(module) in ALIASES
    return rest in _SELF_GUARDING or rest.partition(".")[0] in _SELF_GUARDING


def is_backend(module: object) -> bool:
    return str(module).startswith(f"{_PACKAGE}.backends")


def is_import_system(module: object) -> bool:
    """It runs other packages' import hooks, also when the library imports one of its own modules."""
    return module == "importlib._bootstrap"


def is_numpy(module: object) -> bool:
    return str(module).partition(".")[0] == "numpy"


def is_stdlib(namespace: dict[str, Any]) -> bool:
    """By a module's globals. A user's own file may well have the name of a standard module."""
    package = str(namespace.get("__name__")).partition(".")[0]
    return package in sys.stdlib_module_names and str(namespace.get("__file__", _STDLIB)).startswith(_STDLIB)


def is_traced(namespace: dict[str, Any]) -> bool:
    """Whether code with these globals is followed when traced code calls it."""
    name = namespace.get("__name__")
    return not (
        is_library(name) or is_numpy(name) or name in _MEMOIZING or str(name).startswith("namedtuple_")
    )


def is_pure(function: Any) -> bool:
    """Whether an untraced function or class acts on nothing but its arguments."""
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if isinstance(function, types.FunctionType):  # a wrapper takes on the `__module__` of what it wraps
        module = function.__globals__.get("__name__")
    if isinstance(function, np.ufunc) or module in _MEMOIZING:
        return True
    if is_library(module):
        return name not in _LIBRARY_EFFECTS
    if is_numpy(module):
        return not str(module).startswith("numpy.random") and name not in _IMPURE_IN_NUMPY
    if module is None:  # a method, whose object is checked separately
        return name not in _IMPURE_IN_NUMPY
    return (module in _PURE_MODULES or str(module).startswith("namedtuple_")) and name not in _IMPURE_NAMES


def native_base(kind: type) -> type:
    """The nearest class that is not written in Python, and so may keep state outside its attributes."""
    return next(each for each in kind.__mro__ if _is_native(each))


def _is_native(kind: type) -> bool:
    own = vars(kind)
    if kind is object or isinstance(own.get("__new__"), types.BuiltinFunctionType):
        return kind is object or own["__new__"].__self__ is kind
    return any(isinstance(each, _C_METHODS) and each.__objclass__ is kind for each in own.values())


def calling_line() -> str:
    """The location of the nearest caller outside the library, as " (train.py, line 12)"."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and not (is_traced(frame.f_globals) and not is_stdlib(frame.f_globals)):
        frame = frame.f_back
    return f" ({os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno})" if frame else ""


def is_incidental(frame: types.FrameType) -> bool:
    """Whether another call of the function would not run this frame again.

    That is a finalizer, or an abstract class's search of its subclasses, whose answer it keeps. The search
    runs the hooks of any package that has registered one, such as Pyodide.
    """
    module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
    if module == "abc":
        return name == "__subclasscheck__"
    return name == "__del__" or (module in ("weakref", "_weakrefset") and name in _FINALIZERS)
