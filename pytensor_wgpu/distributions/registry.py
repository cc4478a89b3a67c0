"""Finds the transform from all real numbers onto a set."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..errors import DTypeError
from . import constraints as sets
from . import transforms as maps
from .utils import NoFormulaError


class ConstraintRegistry:
    """A table of transforms, by the class of the constraint that they map onto."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], maps.Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], maps.Transform] | None = None) -> Any:
        """`factory` makes the transform for each set of the class of `constraint`. Also a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, sets.Constraint):
            raise DTypeError(f"register: expected a constraint or its class, got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: sets.Constraint) -> maps.Transform:
        if type(constraint) not in self._registry:
            raise NoFormulaError(f"there is no such transform onto {constraint}")
        return self._registry[type(constraint)](constraint)


def _above(constraint: Any) -> maps.Transform:
    if constraint is sets.positive or constraint is sets.nonnegative:
        return maps.ExpTransform()
    return maps.ComposeTransform([maps.ExpTransform(), maps.AffineTransform(constraint.lower_bound, 1)])


def _below(constraint: Any) -> maps.Transform:
    return maps.ComposeTransform([maps.ExpTransform(), maps.AffineTransform(constraint.upper_bound, -1)])


def _between(constraint: Any) -> maps.Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    return maps.ComposeTransform([maps.SigmoidTransform(), maps.AffineTransform(low, high - low)])


def _with_common_sets(doc: str) -> ConstraintRegistry:
    onto = ConstraintRegistry()
    onto.__doc__ = doc
    factories: dict[Any, Callable[[Any], maps.Transform]] = {
        sets.real: lambda _: maps.identity_transform,
        sets.greater_than: _above,
        sets.greater_than_eq: _above,
        sets.less_than: _below,
        sets.interval: _between,
        sets.half_open_interval: _between,
        sets.corr_cholesky: lambda _: maps.CorrCholeskyTransform(),
        sets.independent: lambda x: maps.IndependentTransform(
            onto(x.base_constraint), x.reinterpreted_batch_ndims
        ),
        sets.cat: lambda x: maps.CatTransform([onto(each) for each in x.cseq], x.dim, x.lengths),
        sets.stack: lambda x: maps.StackTransform([onto(each) for each in x.cseq], x.dim),
    }
    for constraint, factory in factories.items():
        onto.register(constraint, factory)
    return onto


biject_to = _with_common_sets("A one-to-one transform from all real numbers onto the set `constraint`.")
biject_to.register(sets.simplex, lambda _: maps.StickBreakingTransform())

transform_to = _with_common_sets(
    "A cheap transform from all real numbers onto the set `constraint`, for parameters to be optimized."
)
transform_to.register(sets.simplex, lambda _: maps.SoftmaxTransform())
transform_to.register(sets.lower_cholesky, lambda _: maps.LowerCholeskyTransform())
transform_to.register(sets.positive_definite, lambda _: maps.PositiveDefiniteTransform())
transform_to.register(sets.positive_semidefinite, lambda _: maps.PositiveDefiniteTransform())
