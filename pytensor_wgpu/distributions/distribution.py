"""The base class of distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from ..core import Tensor
from ..core.modes import no_grad
from ..core.ops.checks import broadcast_shapes
from ..core.ops.random import rand, randn
from ..errors import ArgumentError, DTypeError, ShapeError
from ..ir.layout import Size
from . import constraints
from .utils import lazy_property, no_formula

Shape = Sequence[int]
Parameter = Tensor | float


class Distribution:
    """The base class. A sample has the shape `sample_shape + batch_shape + event_shape`.

    The members of a batch are independent, and `log_prob` gives one number for each event. With
    `validate_args`, parameters and values are checked against `arg_constraints` and `support`. That reads
    them back, so unlike in PyTorch it is off by default.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}  # noqa: RUF012
    support: Any = None
    _validate_args = False

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                is_unset = isinstance(getattr(type(self), name, None), lazy_property) and name not in vars(
                    self
                )
                if not (is_unset or constraints.is_dependent(constraint)):
                    self._expect(name, getattr(self, name), constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = bool(value)

    def _expect(self, name: str, value: Tensor, constraint: constraints.Constraint) -> None:
        if not constraint.check(value).all():
            raise ArgumentError(f"{type(self).__name__}: {name} must satisfy {constraint}, got {value}")

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise DTypeError(f"{type(self).__name__}: expected a tensor, got {type(value).__name__}")
        if value.shape[value.ndim - len(self.event_shape) :] != self.event_shape:
            raise ShapeError(
                f"{type(self).__name__}: a value's shape must end in {self.event_shape}, got {value.shape}"
            )
        broadcast_shapes(type(self).__name__, [value.shape, self._extended_shape()])
        if self.support is not None:
            self._expect("a value", value, self.support)

    def __repr__(self) -> str:
        own = [(name, vars(self)[name]) for name in self.arg_constraints if name in vars(self)]
        parts = [f"{name}: {value.item() if value.numel() == 1 else value.shape}" for name, value in own]
        return f"{type(self).__name__}({', '.join(parts)})"

    # Shapes

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        if isinstance(sample_shape, int):
            raise DTypeError(f"{type(self).__name__}: sample_shape must be a tuple, got {sample_shape!r}")
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Distribution:
        """The same distribution with a larger batch. Its parameters are views of this one's."""
        raise no_formula(self, "expand")

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise no_formula(self, "expand, which a subclass with an __init__ of its own must define")
        return self.__new__(type(self)) if _instance is None else _instance

    # What a subclass defines

    @property
    def mean(self) -> Tensor:
        raise no_formula(self, "mean")

    @property
    def mode(self) -> Tensor:
        raise no_formula(self, "mode")

    @property
    def variance(self) -> Tensor:
        raise no_formula(self, "variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A draw through which gradients reach the parameters."""
        raise no_formula(self, "rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample(Size((n,)))

    def log_prob(self, value: Tensor) -> Tensor:
        raise no_formula(self, "log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise no_formula(self, "cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise no_formula(self, "icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All values, along a new first dimension. Unless `expand`, the batch's dimensions have size 1."""
        raise no_formula(self, "enumerate_support")

    def entropy(self) -> Tensor:
        raise no_formula(self, "entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()


class BuiltIn(Distribution):
    """What the library's distributions share."""

    _BATCHED: ClassVar[tuple[str, ...]] = ()  # tensors with the batch's dimensions, besides the parameters

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        kind = [each for each in type(self).__mro__ if each.__module__.startswith(__package__)][0]  # noqa: RUF015
        new, depth = self._get_checked_instance(kind, _instance), len(self._batch_shape)
        batched = *self.arg_constraints, *self._BATCHED
        for name, value in vars(self).items():
            if name in vars(new):  # a subclass has set it
                continue
            if isinstance(value, Distribution):
                value = value.expand(Size((*batch_shape, *value.batch_shape[depth:])))
            elif isinstance(value, Tensor) and name in batched:
                value = value.expand((*batch_shape, *value.shape[depth:]))
            vars(new)[name] = value
        new._batch_shape = Size(batch_shape)
        return new

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _uniform(self, sample_shape: Shape, like: Tensor) -> Tensor:
        return rand(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device)

    def _normal(self, sample_shape: Shape, like: Tensor) -> Tensor:
        return randn(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device)

    def _over_batch(self, values: Tensor, expand: bool) -> Tensor:
        """A list of events, as `enumerate_support` gives it."""
        values = values.view((len(values), *[1] * len(self._batch_shape), *self._event_shape))
        return values.expand((len(values), *self._extended_shape())) if expand else values
