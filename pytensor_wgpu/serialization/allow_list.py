"""The names that a pickle may use for plain data, each with a builder that checks its arguments.

None of the builders is the real class where that would take a size, an iterable or a function from the file.
"""

from __future__ import annotations

import argparse
import math
import pathlib
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .unpickler import Damage, Global, Unbuilt, check_key, fill

NAMESPACES = (argparse.Namespace, SimpleNamespace)
MAX_DIMENSIONS = 32
_NUMPY_TYPE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,5}")  # no objects, and no records
_OLD_NAMES = {
    "builtins.long": "builtins.int",
    "builtins.unicode": "builtins.str",
    "builtins.xrange": "builtins.range",
}
_OLD_MODULES = {"__builtin__.": "builtins.", "numpy.core.": "numpy._core.", "pathlib._local.": "pathlib."}


def current_name(name: str) -> str:
    """Protocol 2 spells names as Python 2 did, and NumPy and pathlib have moved theirs."""
    for old, new in _OLD_MODULES.items():
        if name.startswith(old):
            name = new + name.removeprefix(old)
    return _OLD_NAMES.get(name, name)


def expect(thing: Any, *kinds: type) -> Any:
    if not isinstance(thing, kinds):
        raise Damage(f"it has a {type(thing).__name__} where a {kinds[0].__name__} belongs")
    return thing


def counts(things: Any) -> tuple[int, ...]:
    """A shape, or strides."""
    if len(expect(things, tuple, list)) > MAX_DIMENSIONS or not all(map(is_count, things)):
        raise Damage("it has an impossible shape or stride")
    return tuple(things)


def is_count(thing: Any) -> bool:
    return type(thing) is int and 0 <= thing < 2**63


def attributes(state: Any) -> dict[str, Any]:
    """Python looks some special methods up on the instance, so those names are refused."""
    if any(expect(name, str).startswith("__") for name in expect(state, dict)):
        raise Damage("it sets a special attribute")
    return state


def _members(kind: type) -> Callable[..., Any]:
    return lambda items=(): kind(map(check_key, expect(items, list, tuple)))


def _bytes(text: Any = "", encoding: Any = "latin1") -> bytes:
    """Protocol 2 has no bytes, and stores them as text."""
    if isinstance(text, bytes | bytearray):
        return bytes(text)
    if encoding not in ("latin1", "latin-1"):
        raise Damage("it stores bytes in an unknown encoding")
    return expect(text, str).encode("latin-1")


def _defaultdict(factory: Any = None) -> Any:
    if factory is not None and expect(factory, Global).kind not in (dict, list, set, int, float, str):
        raise Damage(f"a defaultdict would call {factory.name}")
    return defaultdict(factory and factory.kind)


def _numpy_dtype(code: Any, *flags: Any) -> Unbuilt:
    if not _NUMPY_TYPE.fullmatch(expect(code, str)):
        raise Damage(f"it holds NumPy data of the type {code[:20]!r}; only numbers and strings are read")
    return Unbuilt(lambda state: np.dtype(code).newbyteorder(">" if state[1] == ">" else "<"))


def _numpy_array(content: Any, dtype: Any, shape: Any, order: Any) -> np.ndarray:
    content, shape = _bytes(content), counts(shape)
    if len(content) != math.prod(shape) * expect(dtype, np.dtype).itemsize:
        raise Damage(f"a NumPy array's bytes do not fit its shape {shape}")
    flat = np.frombuffer(content, dtype).astype(dtype.newbyteorder("="))
    return flat.reshape(shape, order="F" if order == "F" else "C")


def _array_from_state(state: Any) -> np.ndarray:
    _, shape, dtype, is_fortran, content = expect(state, tuple)
    return _numpy_array(content, dtype, shape, "F" if is_fortran else "C")


def _path(kind: type) -> Callable[..., Any]:
    return lambda *parts: kind(*(expect(each, str) for each in parts))


_BUILDERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *content: bytearray(_bytes(*content)),
    "builtins.complex": lambda real, imag: complex(expect(real, float), expect(imag, float)),
    "builtins.frozenset": _members(frozenset),
    "builtins.range": lambda *numbers: range(*(expect(each, int) for each in numbers)),
    "builtins.slice": lambda *numbers: slice(*(expect(each, int, type(None)) for each in numbers)),
    "collections.Counter": lambda items: fill(Counter(), expect(items, dict).items()),
    "collections.OrderedDict": lambda pairs=(): fill(OrderedDict(), expect(pairs, list, tuple)),
    "collections.defaultdict": _defaultdict,
    "collections.deque": lambda items=(), maxlen=None: deque(expect(items, list, tuple), maxlen),
    "numpy.dtype": _numpy_dtype,
    "numpy._core.multiarray._reconstruct": lambda *_: Unbuilt(_array_from_state),
    "numpy._core.multiarray.scalar": lambda dtype, content: _numpy_array(content, dtype, (), "C")[()],
    "numpy._core.numeric._frombuffer": _numpy_array,
    "pathlib.PosixPath": _path(pathlib.Path),
    "pathlib.WindowsPath": _path(pathlib.Path),
    "pathlib.PurePosixPath": _path(pathlib.PurePosixPath),
    "pathlib.PureWindowsPath": _path(pathlib.PureWindowsPath),
}

PLAIN_GLOBALS = {
    each.name: each
    for each in (
        *(Global(name, build) for name, build in _BUILDERS.items()),
        *(Global(f"builtins.{kind.__name__}", None, kind) for kind in (dict, list, int, float, str)),
        Global("argparse.Namespace", None, argparse.Namespace),
        Global("types.SimpleNamespace", lambda: SimpleNamespace()),  # which takes nothing from the file
        Global("builtins.set", _members(set), set),
        Global("numpy.ndarray", None),
    )
}
