"""Wraps each public op: checks its arguments' types by its annotations, and names the op in its errors.

The ops check shapes, dtypes and ranges themselves, and may take the annotated types for granted.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, NoReturn

import numpy as np

from ..errors import DTypeError, Error, OutOfRangeError, ShapeError
from ..typecheck import TypeCheck
from .generator import Generator
from .keywords import call_with_extras, keywords_of, reordered
from .overrides import call_override, overriding
from .pairs import call_complex, complex_class, has_complex, has_complex_tensor
from .tensor import Tensor

_Number = int | float | np.integer | np.floating | np.bool_ | Tensor
# What these annotations mean in an op, as in PyTorch. An argument with any other is not checked here.
_ALIASES = {
    "Tensor": Annotated[Tensor, "a tensor (see pw.tensor)"],
    "Operand": Annotated[_Number, "a tensor or a number"],
    "float": Annotated[_Number, "a number"],
    "int": Annotated[int | np.integer | Tensor, "an integer"],
    "bool": Annotated[int | np.integer | np.bool_ | Tensor | None, "True or False"],
    "str": Annotated[str, "a string"],
    "Generator": Annotated[Generator, "a pw.Generator"],
    "None": Annotated[None, "None"],
}
_OP_MODULES = (
    "pytensor_wgpu.core.ops.", "pytensor_wgpu.functional.", "pytensor_wgpu.core.linalg.", "pytensor_wgpu.fft",
)  # fmt: skip


def guard_ops(namespace: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The ops among `names`, each behind the checks."""
    found = {name: namespace[name] for name in names if name in namespace and not name.startswith("_")}
    return {
        name: _guarded(each)
        for name, each in found.items()
        if inspect.isfunction(each) and each.__module__.startswith(_OP_MODULES)
    }


@functools.cache
def _types(annotation: str) -> tuple[type, ...]:
    """For one `isinstance`, since this is on the path of every call."""
    types = {each: None for rule in TypeCheck(annotation, _ALIASES).rules for each in rule.types}
    return (object,) if object in types else tuple(types)


@functools.cache
def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    op, is_own_form = function.__name__, hasattr(function, "takes_complex")
    parameters: Mapping[str, inspect.Parameter] = {}
    allowed: dict[str, tuple[type, ...]] = {}
    checked: list[tuple[int, str]] = []
    keywords: set[str] = set()
    most = -1  # of positional arguments. The first call has more, and reads the signature.

    def read_signature() -> None:
        """Not at import, which it would slow down for hundreds of ops that a program never calls."""
        nonlocal parameters, allowed, checked, keywords, most
        parameters = inspect.signature(function).parameters
        allowed = {name: _types(str(each.annotation)) for name, each in parameters.items()}
        positional = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        checked = [(n, name) for n, name in enumerate(positional) if allowed[name] != (object,)]
        keywords = keywords_of(parameters)
        takes_any_count = any(each.kind is each.VAR_POSITIONAL for each in parameters.values())
        most = sys.maxsize if takes_any_count else len(positional)  # last, since other threads go by it

    def refuse(name: str, value: Any) -> NoReturn:
        wanted = TypeCheck(parameters[name].annotation, _ALIASES)
        raise DTypeError(f"{op}: {name} must be {wanted}, got {type(value).__name__}")

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if (count := len(args)) > most:
            if most < 0:
                read_signature()
            if count > most:
                args, kwargs = reordered(op, most, args, kwargs)
                count = len(args)
        if kwargs and not keywords.issuperset(kwargs):
            return call_with_extras(op, guarded, parameters, args, kwargs)
        try:
            for n, name in checked:
                if n >= count:
                    break
                if not isinstance(args[n], allowed[name]):
                    refuse(name, args[n])
            if kwargs:
                for name, value in kwargs.items():
                    if not isinstance(value, allowed.get(name, object)):
                        refuse(name, value)
            if complex_class and has_complex_tensor([*args, *kwargs.values()] if kwargs else args):
                return call_complex(function, args, kwargs)
            return function(*args, **kwargs)
        except (ShapeError, DTypeError, OutOfRangeError) as error:
            given = [*args, *kwargs.values()]
            if isinstance(error, DTypeError) and overriding(given):
                return call_override(guarded, given, args, kwargs)
            # Real ops refuse complex numbers and dtypes, so only a refusal needs to look for them.
            if isinstance(error, DTypeError) and has_complex(given, tensors=False) and not is_own_form:
                return call_complex(function, args, kwargs)
            _attribute(error, op, given)
            raise

    return guarded


def _attribute(error: Error, op: str, arguments: list[Any]) -> None:
    """Names the op that the user called, where the error came from one of its parts."""
    message = vars(error).setdefault("_first_message", str(error))
    if not message.startswith(f"{op}:"):
        tensors = " and ".join(f"{x.dtype} {x.shape}" for x in arguments if isinstance(x, Tensor))
        how = "failed in" if re.match(r"\S+:", message) else "failed:"
        message = f"{op}{f', given {tensors},' if tensors else ''} {how} {message}"
    error.args = (message,)
