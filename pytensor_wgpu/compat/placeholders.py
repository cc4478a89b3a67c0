"""Lets a package be imported although it names parts of PyTorch that this library lacks.

A large package imports, subclasses and annotates with many things that one program never uses. At a module's
top level such a name gives a placeholder, and the error comes when that is used. The script itself gets the
error at once, and so does code that is ready for it: an `except` that fits, a `with`, `hasattr` or `getattr`.
Inside a package's functions, only an import and the classes of an `isinstance` count as such mentions.
"""

from __future__ import annotations

import builtins
import dis
import inspect
import re
import sys
from abc import ABCMeta
from functools import cache
from types import CodeType, FrameType
from typing import Any, NoReturn

from .missing import MissingModuleError, MissingNameError, UnsupportedError, message

_IMPORTS = ("IMPORT_NAME", "IMPORT_FROM")
_MENTIONS = (*_IMPORTS, "LOAD_ATTR", "LOAD_METHOD")
_BASES = re.compile(r"torch\.(nn\.modules|distributions|utils\.data)\.\w+\._\w+|.*TensorBase")


def _caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and (
        str(frame.f_globals.get("__package__")).startswith(__package__)
        or "<frozen " in frame.f_code.co_filename
    ):
        frame = frame.f_back
    return frame


def _is_guarded(frame: FrameType, error: type[Exception]) -> bool:
    """Whether a handler around the current instruction may catch the error."""
    code = dis.Bytecode(frame.f_code)
    offset: int | None = frame.f_lasti
    while offset is not None:
        around = [x for x in code.exception_entries if x.start <= offset < x.end]  # type: ignore[attr-defined]
        if not around:
            return False
        offset = _passed_on_at(code, around[0].target, error)
    return True


def _passed_on_at(code: dis.Bytecode, handler: int, error: type[Exception]) -> int | None:
    """Where the handler raises the error again. None unless its clauses name only other built-in classes."""
    clause = handler
    for each in code:
        if each.offset < clause or each.opname in ("EXTENDED_ARG", "BUILD_TUPLE", "CHECK_EXC_MATCH"):
            continue
        if each.opname == "RERAISE" or (each.offset == handler and each.opname != "PUSH_EXC_INFO"):
            return each.offset  # no clause fits, or it only cleans up after another handler
        if each.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            named = getattr(builtins, each.argval, None)
            if not isinstance(named, type) or issubclass(error, named):
                return None
        elif each.opname.startswith("POP_JUMP"):
            clause = each.argval
        elif each.opname != "PUSH_EXC_INFO":
            return None
    return None


def _is_unguarded_top_level(frame: FrameType | None, error: type[Exception]) -> bool:
    """Whether the frame is a module being imported, or a class body in one, that would not catch `error`."""
    while frame and not frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # a function has that flag
        if _is_guarded(frame, error):
            return False
        if frame.f_code.co_name == "<module>":
            return getattr(frame.f_globals.get("__spec__"), "_initializing", False)
        frame = frame.f_back
    return False


@cache
def _is_tested_for(code: CodeType, offset: int) -> bool:
    """Whether the instruction names a class for `isinstance`: only more names follow, and then that call."""
    listed = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    naming = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_FAST", "BINARY_OP", "BUILD_TUPLE", "PRECALL")
    call = next(each for each in listed if each.offset >= offset and each.opname not in naming)
    starts = {x.positions[::2] for x in listed if x.argval in ("isinstance", "issubclass") and x.positions}
    return call.opname == "CALL" and call.positions is not None and call.positions[::2] in starts


def is_only_mentioned() -> bool:
    """Whether the missing name that is being looked up gets a placeholder."""
    frame = _caller()
    if frame is None or (instruction := dis.opname[frame.f_code.co_code[frame.f_lasti]]) not in _MENTIONS:
        return False
    error = MissingModuleError if instruction in _IMPORTS else MissingNameError
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return _is_unguarded_top_level(frame, error)
    if frame.f_globals.get("__name__") == "__main__":
        return False
    if instruction in _IMPORTS:
        return not _is_guarded(frame, error)
    return _is_tested_for(frame.f_code, frame.f_lasti)


def _keeps_result(frame: FrameType) -> bool:
    later = (dis.opname[each] for each in frame.f_code.co_code[frame.f_lasti + 2 :: 2])
    return next(name for name in later if name not in ("CACHE", "CALL")) != "POP_TOP"


class Placeholder(ABCMeta):
    """The type of a missing name. It can be subclassed, and named in annotations and in `isinstance`."""

    missing_name: str

    def _refuse(cls, *args: Any) -> NoReturn:
        raise UnsupportedError(message(cls.missing_name))

    __iter__ = __len__ = __int__ = __float__ = __enter__ = __exit__ = _refuse

    def __bool__(cls) -> bool:
        return "missing_name" not in vars(cls) or cls._refuse()  # a subclass is a class like any other

    def __instancecheck__(cls, thing: object) -> bool:
        """Nothing is an instance of a missing class, unless that is a base of classes that we have."""
        if _BASES.fullmatch(vars(cls).get("missing_name", "")):
            cls._refuse()
        return super().__instancecheck__(thing)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        """As a decorator, it makes the function a placeholder. A call for its effect alone is an error."""
        frame = _caller()
        is_mention = frame and _is_unguarded_top_level(frame, UnsupportedError) and _keeps_result(frame)
        return cls if is_mention and "missing_name" in vars(cls) else cls._refuse()

    def __getattr__(cls, name: str) -> Any:
        if not name.startswith("__") and is_only_mentioned():
            return placeholder(f"{cls.missing_name}.{name}")
        raise MissingNameError(message(f"{cls.missing_name}.{name}"))

    def __getitem__(cls, parameters: Any) -> Any:
        return cls

    def __repr__(cls) -> str:
        return f"<{cls.missing_name}, which pytensor-wgpu lacks>"


@cache
def placeholder(name: str) -> Placeholder:
    return Placeholder(name.rpartition(".")[2], (), {"missing_name": name})
