"""Initial values for parameters, like `torch.nn.init`. Each fills a tensor in place and returns it."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from contextvars import ContextVar

import numpy as np

from ..core import Tensor
from ..core.dispatch import expect_tensors
from ..core.generator import Generator
from ..core.modes import no_grad, setting
from ..core.ops.checks import as_int, expect_choice
from ..core.ops.creation import eye
from ..core.ops.random import rand, rand_like, randn
from ..errors import ArgumentError, ShapeError

# fmt: off
__all__ = [
    "calculate_gain", "constant_", "zeros_", "ones_", "eye_", "uniform_", "normal_", "trunc_normal_",
    "xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_", "orthogonal_", "dirac_",
]
# fmt: on

_is_skipped: ContextVar[bool] = ContextVar("initialisation_is_skipped", default=False)


def skip_init() -> AbstractContextManager[None]:
    """Skips random initialisation, for a model whose parameters are all about to be overwritten."""
    return setting(_is_skipped, True)


def is_init_skipped() -> bool:
    """Whether this is inside `skip_init`."""
    return _is_skipped.get()


def _skips_init(tensor: Tensor) -> bool:
    return tensor._is_parameter and _is_skipped.get()


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through an activation. `param` is leaky ReLU's slope."""
    slope = 0.01 if param is None else param
    convolutions = [f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)]
    gains = dict.fromkeys(["linear", *convolutions, "sigmoid"], 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    expect_choice("calculate_gain", "nonlinearity", nonlinearity, gains)
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Private in PyTorch too, but many layers written for it call this."""
    if not hasattr(tensor, "shape"):  # a factorized weight, say, is no tensor but has one
        expect_tensors("init", tensor)
    if len(tensor.shape) < 2:
        raise ShapeError(
            f"init: a weight needs 2 or more dimensions to have a fan-in, got shape {tensor.shape}"
        )
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills the tensor with `val`."""
    expect_tensors("constant_", tensor)
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fills the tensor with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills the tensor with 1."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fills a matrix with 1 on its diagonal and 0 elsewhere."""
    expect_tensors("eye_", tensor)
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: expected a matrix, got shape {tensor.shape}")
    return tensor.copy_(eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with uniform draws between `a` and `b`."""
    expect_tensors("uniform_", tensor)
    return tensor if _skips_init(tensor) else tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with normal draws."""
    expect_tensors("normal_", tensor)
    return tensor if _skips_init(tensor) else tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fills the tensor with normal draws restricted to [a, b]."""
    expect_tensors("trunc_normal_", tensor)
    if not (std > 0 and a < b):
        raise ArgumentError(f"trunc_normal_: needs std > 0 and a < b, got std={std}, a={a}, b={b}")
    if min(mean - a, b - mean) >= 6 * std:  # one draw in 500 million lies beyond
        return normal_(tensor, mean, std, generator).clamp_(a, b)
    if max(a - mean, mean - b) > 4 * std:  # where float32 can hardly tell erf from 1
        near, outward = (a, std) if a > mean else (b, -std)
        beyond = _tail_draws(tensor, (near - mean) / outward, (b - a) / std, generator)
        return tensor.copy_(np.clip(near + outward * beyond, a, b))
    low, high = (min(max((bound - mean) / std, -6.0), 6.0) / math.sqrt(2) for bound in (a, b))
    target = math.erf(low) + rand_like(tensor, generator=generator) * (math.erf(high) - math.erf(low))
    # Inverts erf by bisection: each round gains one of float32's 24 bits, with no read-back.
    found = tensor.new_full(tensor.shape, (low + high) / 2)
    for halving in range(2, 26):
        found += (target - found.erf()).sign() * ((high - low) / 2**halving)
    return tensor.copy_((found * (std * math.sqrt(2)) + mean).clamp(a, b))


def _tail_draws(like: Tensor, start: float, width: float, generator: Generator | None) -> np.ndarray:
    """How far standard normal draws between `start` and `start + width` lie beyond `start`."""
    grid = np.linspace(0, min(width, 20 / start), 8193)  # the density falls by e⁻²⁰ or more
    middles = (grid[1:] + grid[:-1]) / 2
    below = np.cumsum([0, *np.exp(-middles * (start + middles / 2))])
    return np.interp(rand(like.shape, generator=generator, device="cpu").numpy(), below / below[-1], grid)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fills a weight with uniform draws of standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fills a weight with normal draws of standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    expect_choice("kaiming init", "mode", mode := str(mode).lower(), ("fan_in", "fan_out"))
    return _calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fills a weight with uniform draws of standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`.

    `mode` chooses the fan: "fan_in" keeps the variance of activations, and "fan_out" that of gradients.
    """
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """As `kaiming_uniform_`, with normal draws of the same standard deviation."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fills a weight with `gain` times a random matrix whose rows (or columns, if fewer) are orthonormal."""
    fan_in, _ = _calculate_fan_in_and_fan_out(tensor)
    noise = randn(len(tensor), fan_in, generator=generator, device="cpu").numpy()
    is_wide = len(tensor) < fan_in
    q, r = np.linalg.qr(noise.T if is_wide else noise)
    q *= np.sign(np.diag(r))  # else the signs follow the algorithm, and the draw is not uniform
    return tensor.copy_(gain * (q.T if is_wide else q).reshape(tensor.shape))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fills a convolution's weight so that it passes on as many of its input's channels as it can."""
    expect_tensors("dirac_", tensor)
    if tensor.ndim not in (3, 4, 5) or len(tensor) % as_int("dirac_", "groups", groups, 1):
        raise ShapeError(f"dirac_: expected a weight (out * {groups}, in, *kernel), got shape {tensor.shape}")
    centre = eye(len(tensor) // groups, tensor.shape[1], device=tensor.device).repeat(groups, 1)
    tensor.zero_()[(..., *(n // 2 for n in tensor.shape[2:]))] = centre.to(tensor.dtype)
    return tensor


def fan_in_uniform_(fan_in: int, *tensors: Tensor | None) -> None:
    """PyTorch's default for weights and biases: uniform within `±1 / sqrt(fan_in)`."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for tensor in tensors:
        if tensor is not None:
            uniform_(tensor, -bound, bound)
