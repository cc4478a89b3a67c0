"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.grad_mode import no_grad
from ...core.ops.joining import cat
from ...errors import ShapeError


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([each.flatten() for each in parameters])


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copies in place, so that compiled functions see the new values."""
    params = list(parameters)
    expect_tensors("vector_to_parameters", vec, *params)
    sizes = [each.numel() for each in params]
    if vec.shape != (sum(sizes),):
        raise ShapeError(f"vector_to_parameters: expected the shape ({sum(sizes)},), got {vec.shape}")
    for param, part in zip(params, vec.split(sizes), strict=True):
        param.copy_(part.reshape(param.shape))
