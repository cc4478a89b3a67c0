"""`torch.jit`. Scripting and tracing only make Python faster, so here they give back what they got."""

from __future__ import annotations

import builtins
import typing
from collections.abc import Callable
from typing import Any, Final

from ...nn import Module
from .futures import Future

__all__ = [
    "script", "script_method", "script_if_tracing", "_script_if_tracing", "trace", "trace_module", "freeze",
    "optimize_for_inference", "export", "ignore", "unused", "interface", "_overload", "_overload_method",
    "is_scripting", "is_tracing", "annotate", "isinstance", "Attribute", "Final", "fork", "wait", "Future",
    "ScriptModule", "RecursiveScriptModule", "ScriptFunction", "TracerWarning",
]  # fmt: skip


def script(obj: Any, *args: Any, **kwargs: Any) -> Any:
    return obj


script_method = script_if_tracing = _script_if_tracing = export = unused = interface = script
_overload = _overload_method = trace_module = freeze = optimize_for_inference = script


def trace(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    return drop if callable(drop) or builtins.isinstance(drop, property) else script


def is_scripting() -> bool:
    return False


is_tracing = is_scripting


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def Attribute(value: Any, type: Any) -> Any:
    return value


def isinstance(obj: Any, target_type: Any) -> bool:
    """Also looks at the items, for a type such as `List[Tensor]`."""
    if type(target_type) is tuple:
        return any(isinstance(obj, each) for each in target_type)
    kind, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if kind not in (list, tuple, dict):
        return isinstance(obj, parts) if kind else builtins.isinstance(obj, target_type)
    if not builtins.isinstance(obj, kind):
        return False
    if kind is dict:
        return all(isinstance(key, parts[0]) and isinstance(each, parts[1]) for key, each in obj.items())
    if kind is list or parts[-1] is ...:
        return all(isinstance(each, parts[0]) for each in obj)
    return len(obj) == len(parts) and all(map(isinstance, obj, parts))


def fork(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Future:
    future = Future()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: Future) -> Any:
    return future.result()


class ScriptModule(Module):
    """A base class in older programs. `script` never gives one."""


class RecursiveScriptModule(ScriptModule):
    pass


class ScriptFunction:
    pass


class TracerWarning(Warning):
    pass


# torch.jit.annotations
List, Dict, Tuple, Optional = list, dict, tuple, typing.Optional
