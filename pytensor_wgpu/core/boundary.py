"""What every public op does around its own work: check types by its annotations, and own up to errors.

The ops check shapes, dtypes and ranges themselves, and may take the annotated types for granted.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from ..errors import DTypeError, Error, OutOfRangeError, ShapeError
from .generator import Generator
from .tensor import Tensor

_NUMBERS = (int, float, np.integer, np.floating, np.bool_, Tensor)
_ANNOTATIONS: dict[str, tuple[tuple[type, ...], str]] = {
    "Tensor": ((Tensor,), "a tensor (see pw.tensor)"),
    "Operand": (_NUMBERS, "a tensor or a number"),
    "float": (_NUMBERS, "a number"),
    "int": ((int, np.integer, Tensor), "an integer"),
    "bool": ((int, np.integer, np.bool_, Tensor, type(None)), "True or False"),
    "str": ((str,), "a string"),
    "Generator": ((Generator,), "a pw.Generator"),
    "None": ((type(None),), "None"),
}
_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}  # PyTorch takes these too
_OP_MODULES = ("pytensor_wgpu.core.ops.", "pytensor_wgpu.functional.", "pytensor_wgpu.linalg")


def guard_ops(namespace: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The ops among `names`, each behind the checks."""
    found = {name: namespace[name] for name in names if name in namespace and not name.startswith("_")}
    return {
        name: _guarded(each)
        for name, each in found.items()
        if inspect.isfunction(each) and each.__module__.startswith(_OP_MODULES)
    }


def _types(annotation: Any) -> tuple[type, ...]:
    choices = str(annotation).split(" | ")
    if not _ANNOTATIONS.keys() >= set(choices):
        return (object,)
    return tuple(each for choice in choices for each in _ANNOTATIONS[choice][0])


@functools.cache
def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    op, parameters = function.__name__, inspect.signature(function).parameters
    allowed = {name: _types(each.annotation) for name, each in parameters.items()}
    positional = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    spellings = {other: name for other, name in _NUMPY_SPELLINGS.items() if name in parameters}

    checked = [(n, name) for n, name in enumerate(positional) if allowed[name] != (object,)]

    def refuse(name: str, value: Any) -> NoReturn:
        wanted = " or ".join(_ANNOTATIONS[x][1] for x in parameters[name].annotation.split(" | "))
        raise DTypeError(f"{op}: {name} must be {wanted}, got {type(value).__name__}")

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        for n, name in checked:
            if n >= len(args):
                break
            if not isinstance(args[n], allowed[name]):
                refuse(name, args[n])
        if kwargs:
            kwargs = {spellings.get(name, name): value for name, value in kwargs.items()}
            for name, value in kwargs.items():
                if not isinstance(value, allowed.get(name, object)):
                    refuse(name, value)
        try:
            return function(*args, **kwargs)
        except (ShapeError, DTypeError, OutOfRangeError) as error:
            _attribute(error, op, [*args, *kwargs.values()])
            raise

    return guarded


def _attribute(error: Error, op: str, arguments: list[Any]) -> None:
    """Names the op that the user called, where the error came from one of its parts."""
    message = vars(error).setdefault("_first_message", str(error))
    if not message.startswith(f"{op}:"):
        tensors = " and ".join(f"{x.dtype} {x.shape}" for x in arguments if isinstance(x, Tensor))
        message = f"{op}{f', given {tensors},' if tensors else ''} failed in {message}"
    error.args = (message,)
