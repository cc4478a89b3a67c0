"""Transforms that apply another one to each part of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from ..core import Tensor
from ..core.ops.joining import cat
from ..errors import ArgumentError
from . import constraints
from .transform import Transform
from .utils import sum_rightmost


class CatTransform(Transform):
    """Each transform of `tseq` on its part along `dim`. The parts have `lengths`, or else 1 each.

    `cache_size` is as in `Transform`.
    """

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise ArgumentError(f"CatTransform: got {len(self.transforms)} transforms and lengths {lengths}")
        self.bijective = all(each.bijective for each in self.transforms)
        self.domain = constraints.cat([each.domain for each in self.transforms], dim, self.lengths)
        self.codomain = constraints.cat([each.codomain for each in self.transforms], dim, self.lengths)

    def _parts(self, whole: Tensor) -> Sequence[Tensor]:
        return self.domain.parts(whole)

    def _call(self, x: Tensor) -> Tensor:
        return self.domain.join([f(part) for f, part in zip(self.transforms, self._parts(x), strict=True)])

    def _inverse(self, y: Tensor) -> Tensor:
        return self.domain.join(
            [f.inv(part) for f, part in zip(self.transforms, self._parts(y), strict=True)]
        )

    def _stretches(self, x: Tensor, y: Tensor) -> list[Tensor]:
        return [
            sum_rightmost(f.log_abs_det_jacobian(a, b), self.event_dim - f.event_dim)
            for f, a, b in zip(self.transforms, self._parts(x), self._parts(y), strict=True)
        ]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        parts, dim = self._stretches(x, y), self.dim % x.ndim
        return cat(parts, dim) if dim < x.ndim - self.event_dim else sum(parts[1:], parts[0])


class StackTransform(CatTransform):
    """Each transform of `tseq` on one slice along `dim`. `cache_size` is as in `Transform`."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, None, cache_size)
        self.domain = constraints.stack(self.domain.cseq, dim)
        self.codomain = constraints.stack(self.codomain.cseq, dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        triples = zip(self.transforms, self._parts(x), self._parts(y), strict=True)
        return self.domain.join([f.log_abs_det_jacobian(a, b) for f, a, b in triples])
