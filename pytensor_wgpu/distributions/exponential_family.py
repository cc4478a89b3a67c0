"""The base class of the distributions whose log density is linear in their natural parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..autograd import grad
from ..core import Tensor
from ..core.modes import enable_grad
from .distribution import Distribution
from .utils import no_formula


class ExponentialFamily(Distribution):
    """A density `exp(t(x) . theta - A(theta) + k(x))`.

    A subclass gets its entropy by defining `_natural_params` for theta, `_log_normalizer` for A, and
    `_mean_carrier_measure` for the mean of k.
    """

    @property
    def _natural_params(self) -> Sequence[Tensor]:
        raise no_formula(self, "_natural_params")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise no_formula(self, "_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Any:
        raise no_formula(self, "entropy")

    def entropy(self) -> Tensor:
        carrier = self._mean_carrier_measure
        with enable_grad():
            thetas = [
                x.clone() if x.requires_grad else x.detach().requires_grad_() for x in self._natural_params
            ]
            total = self._log_normalizer(*thetas)
            means = grad(total.sum(), thetas, create_graph=True)
        for theta, mean in zip(thetas, means, strict=True):
            total = total - (theta * mean).reshape((*self._batch_shape, -1)).sum(-1)
        return total - carrier
