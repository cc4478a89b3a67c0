"""Objects that stand for a tensor through `__torch_function__`. An op that refuses one hands it the call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ..errors import DTypeError
from .dispatch import is_tensor


def overriding(things: Iterable[Any]) -> list[Any]:
    """Those of `things`, and of the lists among them, that take over ops."""
    flat = [each for thing in things for each in (thing if isinstance(thing, list | tuple) else [thing])]
    return [each for each in flat if hasattr(type(each), "__torch_function__") and not is_tensor(each)]


def call_override(function: Callable[..., Any], things: Iterable[Any], args: Any, kwargs: Any) -> Any:
    by_type = {type(each): each for each in overriding(things)}
    for each in sorted(by_type.values(), key=lambda x: -len(type(x).__mro__)):  # subclasses first
        if (result := each.__torch_function__(function, tuple(by_type), args, kwargs)) is not NotImplemented:
            return result
    raise DTypeError(f"no __torch_function__ of {list(by_type)} takes {function.__name__}")
