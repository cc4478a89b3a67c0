"""What real code knows of complex tensors, each of which holds a real tensor of (real, imaginary) pairs.

Backends, graphs and the tape see only the pairs. The rest is in `complex/`, which loads on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..ir.dtypes import DType
from . import tensor as tensor_module  # still loading: the class is looked up on use
from .tape import GradFn, Rule, track_many

if TYPE_CHECKING:
    from .tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# The class of complex tensors, once there may be any. Until then, no op looks for one among its arguments.
complex_class: list[Any] = []


def is_complex(thing: object) -> bool:
    return isinstance(thing, tensor_module.Tensor) and thing._pairs is not None


def is_plain_complex(thing: object) -> bool:
    """Whether `from_pairs` could make it again: it is of no subclass, and has no attributes of its own."""
    return type(thing) in complex_class and len(vars(thing)) == 1


def as_real(thing: Any) -> Any:
    """A complex tensor's pairs. Anything else stays as it is."""
    return thing._pairs if is_complex(thing) else thing


def from_pairs(pairs: Tensor) -> Tensor:
    """The complex tensor that holds this very tensor, of shape `(..., 2)`."""
    if not complex_class:
        from .complex import tensor  # noqa: F401  (it lists its class)
    made = object.__new__(complex_class[0])
    made._pairs = pairs
    return made


def like(model: object, real: Any) -> Any:
    """Undoes `as_real(model)`, for a tensor such as its gradient."""
    return from_pairs(real) if real is not None and is_complex(model) else real


def has_complex_tensor(things: Iterable[Any]) -> bool:
    kind = tuple(complex_class)
    for each in things:
        if isinstance(each, kind) or (type(each) in (list, tuple) and any(isinstance(x, kind) for x in each)):
            return True
    return False


def has_complex(thing: Any, tensors: bool = True, depth: int = 0) -> bool:
    """Whether it is or holds a complex number, array or dtype; or with `tensors`, a complex tensor."""
    if type(thing) is DType:
        return thing.is_complex
    if isinstance(thing, list | tuple):
        return depth < 32 and any(has_complex(each, tensors, depth + 1) for each in thing)
    if isinstance(thing, np.ndarray | np.generic):
        return thing.dtype.kind == "c"
    return thing is complex or isinstance(thing, complex) or (tensors and is_complex(thing))


def call_complex(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Runs the complex form of the real op `function`."""
    from .complex.forms import call

    return call(function, args, kwargs)


def takes_complex(function: Function) -> Function:
    """Marks an op that is its own complex form."""
    function.takes_complex = True  # type: ignore[attr-defined]
    return function


def track_mixed(
    name: str, results: Sequence[Tensor], inputs: Sequence[Any], rule: Rule, *saved: Any
) -> GradFn | None:
    """`track_many` for an op whose results, inputs and saved tensors may be complex."""
    if not complex_class:
        return track_many(name, results, inputs, rule, *saved)
    kinds = [is_complex(each) for each in (*results, *saved)]

    def real_rule(*given: Any) -> list[Tensor | None]:
        pairs = zip(kinds, given, strict=True)
        found = rule(*[from_pairs(x) if was_complex and x is not None else x for was_complex, x in pairs])
        return list(map(as_real, found))

    return track_many(
        name, list(map(as_real, results)), list(map(as_real, inputs)), real_rule, *map(as_real, saved)
    )
