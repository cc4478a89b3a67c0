"""`Layer`: the base of the zoo's modules. It checks their arguments and the shapes of their inputs."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar

import numpy as np

from .. import nn
from ..core import Tensor
from ..core.ops.checks import expect_dtype, expect_floats, expect_integers
from ..errors import ArgumentError, DTypeError, ShapeError
from ..ir.dtypes import bool_, int32, int64
from ..typecheck import Range, TypeCheck

ZeroOrMore = Annotated[int, Range(0), "an integer of at least 0"]
TwoOrMore = Annotated[int, Range(2), "an integer of at least 2"]
Weight = Annotated[float, Range(0), "a number of at least 0"]  # of an auxiliary loss

_ALIASES = {
    int: Annotated[int, Range(1), "an integer of at least 1"],
    float: Annotated[float, Range()],
    bool: Annotated[bool, "True or False"],
    type(None): Annotated[None, "None"],
}
_DTYPES = {"int": int32, "bool": bool_}


class Layout:
    """A tensor's shape in words, as in "B, N, dim" or "int: B". Layouts joined by " | " are alternatives.

    A lower-case name is the layer's attribute. A capital is any size above 0, the same in every input.
    "..." stands for any further axes.
    """

    def __init__(self, text: str) -> None:
        kind, _, axes = text.rpartition(": ")
        self.text, self.dtype = axes, _DTYPES.get(kind)
        self.choices = [each.split(", ") for each in axes.split(" | ")]

    def axes(self, rank: int) -> list[str] | None:
        """A name for each of `rank` axes, if that rank is allowed."""
        for names in self.choices:
            if "..." in names and rank >= len(names) - 1:
                at = names.index("...")
                return [*names[:at], *["..."] * (rank - len(names) + 1), *names[at + 1 :]]
            if len(names) == rank:
                return names
        return None


class Layer(nn.Module):
    """Checks the arguments of `__init__` by their annotations, and the inputs of `forward` by `takes`.

    Each argument becomes an attribute before the body of `__init__` runs.
    """

    takes: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            cls.__init__ = _with_checked_arguments(cls.__init__)  # type: ignore[method-assign]

    def __init__(self) -> None:
        if "_guard_key" not in vars(self):
            super().__init__()

    def require(self, holds: bool, problem: str) -> None:
        """Refuses an argument. `problem` names it, says what it must be, and gives its value."""
        if not holds:
            raise ArgumentError(f"{type(self).__name__}: {problem}")

    def require_divides(self, part: str, whole: str) -> None:
        """Both are names of arguments."""
        small, large = getattr(self, part), getattr(self, whole)
        self.require(large % small == 0, f"{part}={small} must divide {whole}={large}")

    def require_at_most(self, part: str, whole: str) -> None:
        """Both are names of arguments."""
        small, large = getattr(self, part), getattr(self, whole)
        self.require(small <= large, f"{part}={small} must be at most {whole}={large}")

    def require_both(self, first: str, second: str) -> None:
        """Refuses one of two optional arguments without the other."""
        is_paired = (getattr(self, first) is None) == (getattr(self, second) is None)
        self.require(is_paired, f"give both {first} and {second}, or neither")

    def require_together(self, argument: str, name: str, given: Tensor | None) -> None:
        """Refuses an optional input without the argument that makes room for it, and the reverse."""
        problem = f"give both the argument {argument} and the input {name}, or neither"
        self.require((given is None) == (getattr(self, argument) is None), problem)

    def require_shape(self, holds: bool, problem: str) -> None:
        """Refuses an input for a reason that `takes` cannot express."""
        if not holds:
            raise ShapeError(f"{type(self).__name__}: {problem}")

    def _run_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.check_inputs(**dict(zip(inputs_of(type(self)), args, strict=False)) | kwargs)
        return super()._run_with_hooks(args, kwargs)

    def check_inputs(self, **given: Any) -> None:
        """Against `takes`, by the names that `forward` has for them."""
        sizes: dict[str, int] = {}
        for name, text in self.takes.items():
            if name in given and not (given[name] is None and inputs_of(type(self))[name].default is None):
                self._check_input(name, given[name], _layout_of(text), sizes)

    def _check_input(self, name: str, value: Any, layout: Layout, sizes: dict[str, int]) -> None:
        owner = type(self).__name__
        if not isinstance(value, Tensor):
            raise DTypeError(f"{owner}: {name} must be a tensor (see pw.tensor), got {type(value).__name__}")
        if layout.dtype is int32:
            expect_integers(owner, name, value)
            if value.dtype.is_small_integer:  # which would wrap, or index as a mask
                expect_dtype(owner, name, value, int64)
        elif layout.dtype:
            expect_dtype(owner, name, value, layout.dtype)
        else:
            expect_floats(owner, value)
        axes = layout.axes(value.ndim)
        known = {axis: self.size_of(axis, sizes) for axis in axes or layout.choices[0]}
        fits = axes is not None and 0 not in value.shape
        for axis, size in zip(axes or (), value.shape, strict=False):
            if axis != "...":
                fits = fits and size == (known[axis] or sizes.setdefault(axis, size))
        if axes and "variables" in layout.text and "variables" not in axes:  # which stands for one variable
            known["variables"] = self.size_of("variables", sizes)
            fits = fits and known["variables"] in (None, 1)
        if not fits:
            facts = ", ".join(f"{axis}={size}" for axis, size in known.items() if size and not axis.isdigit())
            wanted = f"({layout.text.replace(' | ', ') or (')}){f' with {facts}' if facts else ''}"
            raise ShapeError(f"{owner}: {name} must have shape {wanted}, got {tuple(value.shape)}")

    def size_of(self, axis: str, sizes: Mapping[str, int]) -> int | None:
        if axis.isdigit():
            return int(axis)
        return (getattr(self, axis) if axis[0].islower() else None) or sizes.get(axis)


def inputs_of(layer: type[Layer]) -> dict[str, inspect.Parameter]:
    """The parameters of `forward`, without `self`."""
    return _parameters_of(layer.forward)


@functools.cache
def _parameters_of(method: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(method).parameters.items())[1:])


_layout_of = functools.cache(Layout)


def _with_checked_arguments(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)
    annotations = functools.cache(lambda: typing.get_type_hints(init, include_extras=True))

    @functools.wraps(init)
    def checked(self: Layer, *args: Any, **kwargs: Any) -> None:
        owner = type(self).__name__
        try:
            bound = signature.bind(self, *args, **kwargs)
        except TypeError as error:
            raise DTypeError(
                f"{owner}: {error}; it takes {', '.join(list(signature.parameters)[1:])}"
            ) from None
        bound.apply_defaults()
        Layer.__init__(self)
        for name, value in list(bound.arguments.items())[1:]:
            check, bound.arguments[name] = TypeCheck(annotations().get(name, Any), _ALIASES), _plain(value)
            if not check.accepts(bound.arguments[name]) or (type(value) in (list, tuple) and not value):
                raise ArgumentError(f"{owner}: {name} must be {check}, got {value!r}")
            setattr(self, name, bound.arguments[name])
        init(*bound.args, **bound.kwargs)

    return checked


def _plain(value: Any) -> Any:
    """Lists as tuples, and NumPy's numbers as Python's, so that a module counts them among its settings."""
    if type(value) in (list, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
