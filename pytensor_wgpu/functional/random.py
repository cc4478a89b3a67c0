"""Functions that draw random numbers: dropout, the randomised ReLU and the Gumbel softmax."""

from __future__ import annotations

from ..core import Tensor
from ..core.ops.arithmetic import where
from ..core.ops.checks import expect_floats
from ..core.ops.pointwise import pointwise
from ..core.ops.random import rand
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import DType, float32, summed_as

__all__ = [
    "dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout", "rrelu",
    "gumbel_softmax",
]  # fmt: skip


def expect_probability(op: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ArgumentError(f"{op}: the probability must lie between 0 and 1, got {p}")


def dropout_factors(uniform: Tensor, p: float, dtype: DType) -> Tensor:
    """From uniform draws: 0 with probability `p`, and otherwise `1 / (1 - p)`."""
    return pointwise("where", [uniform >= p, 1 / (1 - p) if p < 1 else 0.0, 0.0], dtype)


def _drop(op: str, input: Tensor, p: float, training: bool, inplace: bool, shared_dims: int) -> Tensor:
    expect_probability(op, p)
    if not training or p == 0:
        return input
    expect_floats(op, input)
    shape = (*input.shape[: input.ndim - shared_dims], *[1] * shared_dims)
    uniform = rand(shape, dtype=float32, device=input.device)
    factors = dropout_factors(uniform, p, summed_as(input.dtype)).to(input.dtype)
    return input.mul_(factors) if inplace else input * factors


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """If `training`, zeroes each element with probability `p`, and divides the rest by `1 - p`."""
    return _drop("dropout", input, p, training, inplace, shared_dims=0)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of `(N, C, L)`."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d: expected (N, C, L), got shape {input.shape}")
    return _drop("dropout1d", input, p, training, inplace, shared_dims=1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of `(N, C, H, W)`."""
    expect_floats("dropout2d", input)
    if input.ndim < 2:
        raise ShapeError(f"dropout2d: expected (N, C, H, W), got shape {input.shape}")
    return _drop("dropout2d", input, p, training, inplace, shared_dims=input.ndim - 2)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of `(N, C, D, H, W)`."""
    if input.ndim not in (4, 5):
        raise ShapeError(f"dropout3d: expected (N, C, D, H, W), got shape {input.shape}")
    return _drop("dropout3d", input, p, training, inplace, shared_dims=3)


def _drop_to_saturation(
    op: str, input: Tensor, p: float, training: bool, inplace: bool, own_dims: int
) -> Tensor:
    expect_floats(op, input)
    expect_probability(op, p)
    if not training or p == 0:
        return input
    saturation = -1.7580993408473766  # SELU's value at minus infinity
    gain = ((1 - p) * (1 + p * saturation**2)) ** -0.5 if p < 1 else 0.0
    is_kept = rand((*input.shape[:own_dims], *[1] * (input.ndim - own_dims)), device=input.device) >= p
    out = (where(is_kept, input, saturation) - p * saturation) * gain
    return input.copy_(out) if inplace else out


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for SELU networks: it keeps a mean of 0 and a variance of 1."""
    return _drop_to_saturation("alpha_dropout", input, p, training, inplace, input.ndim)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of `(N, C, ...)`."""
    return _drop_to_saturation("feature_alpha_dropout", input, p, training, inplace, 2)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """A leaky ReLU whose slopes are uniform from `lower` to `upper` if `training`, and else their mean."""
    expect_floats("rrelu", input)
    if not lower <= upper:
        raise ArgumentError(f"rrelu: the range from {lower} to {upper} is empty")
    slopes = (
        rand(input.shape, dtype=input.dtype, device=input.device) * (upper - lower) + lower
        if training
        else (lower + upper) / 2
    )
    out = where(input > 0, input, input * slopes)
    return input.copy_(out) if inplace else out


def gumbel_softmax(
    logits: Tensor, tau: float = 1.0, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable sample: `softmax((logits + Gumbel noise) / tau)` along `dim`.

    If `hard`, the result is one-hot, with the gradient of the soft sample. `eps` is unused, as in PyTorch.
    """
    expect_floats("gumbel_softmax", logits)
    uniform = rand(logits.shape, dtype=summed_as(logits.dtype), device=logits.device)
    noise = -(-uniform.clamp(min=2.0**-25).log()).log()
    soft = ((logits + noise) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    one_hot = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return one_hot + (soft - soft.detach())
