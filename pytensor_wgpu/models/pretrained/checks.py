"""The checks that all families share: of a config, of a layer's arguments, and of weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar, get_type_hints

import numpy as np

from ...errors import ArgumentError
from ...files import hub
from ...schema import SchemaError, structure
from ...typecheck import TypeCheck, shown, suggestion

T = TypeVar("T")
Weights = dict[str, np.ndarray]
Shapes = Iterable[tuple[str, tuple[int, ...]]]


def read_config(name: str, content: Mapping[str, Any], kind: type[T], file: str = hub.CONFIG) -> T:
    """The entries of a model's JSON file that the dataclass `kind` has. A null counts as left out."""
    try:
        return structure({key: x for key, x in content.items() if x is not None}, kind, extra_keys=True)
    except SchemaError as error:
        raise ArgumentError(f"{file} of {name} cannot be used: {error}") from None


@cache
def _argument_checks(layer: type) -> dict[str, TypeCheck]:
    hints = get_type_hints(layer.__init__, include_extras=True)  # type: ignore[misc]
    return {name: TypeCheck(hint) for name, hint in hints.items() if name != "return"}


def check_arguments(layer: type, arguments: Mapping[str, Any]) -> None:
    """Holds `arguments` to the annotations of the layer's constructor, with their limits.

    A constructor calls `check_arguments(ItsClass, locals())` first, so that no spec can make it huge.
    """
    checks = _argument_checks(layer)
    for name, value in arguments.items():
        if name in ("self", "__class__") and isinstance(value, layer | type):
            continue
        if name not in checks:
            raise ArgumentError(f"{layer.__name__} has no argument {shown(name)}. {suggestion(name, checks)}")
        if not checks[name].accepts(value):
            raise ArgumentError(f"{layer.__name__}: {name} must be {checks[name]}, not {shown(value)}")


def check_weights(name: str, shapes: Shapes, weights: Weights) -> Weights:
    """`weights`, if they are finite floats and just those of `shapes`. Call it before the model is made.

    BatchNorm's counts of batches change no result, and start again from 0.
    """
    unseen, checked = dict(weights), {}
    for key, shape in shapes:
        found = unseen.pop(key, None)
        if key.endswith(".num_batches_tracked"):
            checked[key] = np.zeros((), np.int64)
            continue
        if found is None or found.shape != shape or found.dtype.kind != "f":
            fault = "is missing" if found is None else f"is {found.dtype} of shape {found.shape}"
            raise ArgumentError(
                f"the weights of {name} do not fit its {hub.CONFIG}: {key} {fault}, where floats of "
                f"shape {shape} are needed"
            )
        checked[key] = found
    if unseen:
        raise ArgumentError(f"the weights of {name} do not fit its {hub.CONFIG}: {min(unseen)} is left over")
    largest = float(np.finfo(np.float32).max)
    for key, array in checked.items():
        low, high = float(array.min(initial=0)), float(array.max(initial=0))  # without a copy
        if not -largest <= low <= high <= largest:
            raise ArgumentError(f"the weights of {name} are damaged: {key} holds NaN or infinity")
        if low < 0 and key.endswith(".running_var"):
            raise ArgumentError(f"the weights of {name} are damaged: {key} holds a negative variance")
    return checked
