"""The samplers that PyTorch keeps private, and that packages call all the same."""

from __future__ import annotations

from collections.abc import Sequence

from ...core import Tensor
from ...core.ops.random import randn
from ...core.ops.sampling import log_standard_gamma
from ...core.ops.sampling import standard_gamma as _standard_gamma
from ...ir.dtypes import DType

__all__ = ["_standard_gamma", "_sample_dirichlet"]


def _standard_normal(shape: Sequence[int], dtype: DType, device: str) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


def _sample_dirichlet(input: Tensor) -> Tensor:
    return log_standard_gamma(input.detach()).softmax(-1)
