"""`torch._foreach_add_` and its kin: an op on each tensor of a list. The backend fuses them as it can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...core import Tensor
from ...errors import ArgumentError, DTypeError

_METHODS = """
    add sub mul div pow addcmul addcdiv lerp clamp_min clamp_max abs neg sign sqrt rsqrt reciprocal exp expm1
    log log1p log2 log10 sin cos tanh sigmoid erf floor ceil round trunc frac
"""


def _over_lists(name: str, op: Callable[..., Any]) -> Callable[..., Any]:
    def each(*args: Any, **kwargs: Any) -> Any:
        lists = [x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)]
        if not lists or not all(isinstance(x, Tensor) for x in lists[0]):
            raise DTypeError(f"{name}: expected a list of tensors")
        if len(lengths := {len(x) for x in lists}) > 1:
            raise ArgumentError(f"{name}: the lists must have one length, got {sorted(lengths)}")

        def item(given: Any, n: int) -> Any:  # a list has one for each tensor; all else is shared
            return given[n] if isinstance(given, list | tuple) else given

        results = tuple(
            op(*(item(x, n) for x in args), **{key: item(x, n) for key, x in kwargs.items()})
            for n in range(len(lists[0]))
        )
        return lists[0] if name.endswith("_") else results

    each.__name__ = each.__qualname__ = name
    return each


def _with_factor(name: str) -> Callable[..., Any]:
    """Here the factor may come last without its name, and a vector of factors has one for each tensor."""
    each = _over_lists(f"_foreach_{name}", lambda x, a, b, value: getattr(x, name)(a, b, value=value))

    def call(
        tensors: Sequence[Tensor], tensor1: Any, tensor2: Any, value: Any = 1, *, scalars: Any = None
    ) -> Any:
        value = value if scalars is None else scalars
        is_vector = isinstance(value, Tensor) and value.ndim
        return each(tensors, tensor1, tensor2, value.tolist() if is_vector else value)

    return call


def _norm(x: Tensor, ord: float = 2, dtype: Any = None) -> Tensor:
    return x.norm(ord, dtype=dtype)


_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(Tensor, name) for each in _METHODS.split() for name in (each, f"{each}_")},
    "maximum": Tensor.maximum,
    "minimum": Tensor.minimum,
    "maximum_": Tensor.clamp_min_,
    "minimum_": Tensor.clamp_max_,
    "max": Tensor.amax,
    "norm": _norm,
    "copy_": Tensor.copy_,
    "zero_": Tensor.zero_,
}
_FUNCTIONS = {
    f"_foreach_{name}": _with_factor(name) if name.startswith("addc") else _over_lists(f"_foreach_{name}", op)
    for name, op in _OPS.items()
}
globals().update(_FUNCTIONS)
__all__ = list(_FUNCTIONS)
