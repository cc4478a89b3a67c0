"""Random tensors, drawn on the device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...backends.select import PLACEMENT
from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import INT_MAX, INT_MIN, DType, finfo, float32, get_default_dtype, iinfo, int32, int64
from ...ir.layout import Shape
from ..devices import backend_for
from ..dispatch import is_tensor
from ..generator import Generator, default_generator
from .arithmetic import where
from .checks import as_dtype, as_int, as_shape, broadcast_shapes, expect_floats
from .creation import like, sized
from .pointwise import Operand, cast, require, scalar, widened

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "rand", "randn", "rand_like", "randn_like", "randint", "randperm", "normal", "bernoulli", "multinomial",
    "randint_like",
]  # fmt: skip


def _draw(kind: str, shape: Shape, generator: Generator | None, device: str | None) -> Tensor:
    if not isinstance(generator, Generator | None):
        raise DTypeError(f"generator must be a pw.Generator or None, got {type(generator).__name__}")
    return (generator or default_generator())._draw(kind, shape, backend_for(device))


def _floats(
    op: str,
    kind: str,
    shape: Shape,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    made = cast(_draw(kind, shape, generator, device), as_dtype(op, dtype, get_default_dtype()))
    expect_floats(op, made)
    if made.dtype.is_half and kind == "uniform":  # rounding would reach 1
        made = made.clamp(max=1 - finfo(made.dtype).eps / 2)
    return made.requires_grad_(requires_grad)


def rand(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Uniform numbers on [0, 1), of shape `sizes` or `size`. A seed gives other numbers than in PyTorch.

    The `options` are `generator`, `dtype`, `device` and `requires_grad`.
    """
    return _floats("rand", "uniform", sized("rand", sizes, size), **options)


def randn(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
    """Standard normal numbers of shape `sizes` or `size`, with the `options` of `rand`."""
    return _floats("randn", "normal", sized("randn", sizes, size), **options)


def rand_like(input: Tensor, **options: Any) -> Tensor:
    """`rand` in the shape of `input`, and in its dtype and device unless the `options` give others."""
    options = like("rand_like", input, options)
    return rand(input.shape, **options)


def randn_like(input: Tensor, **options: Any) -> Tensor:
    """`randn` in the shape of `input`, and in its dtype and device unless the `options` give others."""
    options = like("randn_like", input, options)
    return randn(input.shape, **options)


def randint(
    low: int = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`: int64 below `high`."""
    if size is None:
        high, size = None, high
    if high is None:
        low, high = 0, low
    low, high = as_int("randint", "low", low), as_int("randint", "high", high)
    if not 0 < (span := high - low) < 2**63:
        raise ArgumentError(f"randint: [{low}, {high}) must hold between 1 and 2⁶³ - 1 values")
    shape, dtype = as_shape("randint", [size]), as_dtype("randint", dtype, int64)
    is_long = low < INT_MIN or high - 1 > INT_MAX
    if is_long and device is None and PLACEMENT.choose:  # a PyTorch program draws its seeds this way
        device = "cpu"
    for each in (low, high - 1):
        scalar("randint", each, dtype, backend_for(device))
    if span > INT_MAX and not is_long:  # 32 bits hold the numbers, but not their offsets from `low`
        return cast(_draw_by_thirds(low, high, shape, generator, device), dtype).requires_grad_(requires_grad)

    def draw() -> Tensor:
        bits = _draw("bits", shape, generator, device)
        if span <= INT_MAX:
            return bits % span
        wider = cast(bits, int64) * 2**31 + _draw("bits", shape, generator, device)
        return (wider * 2 + _draw("bits", shape, generator, device) % 2) % span

    offset = draw()
    if span > 2**16:
        # The remainder of 31 bits favours small values by up to span / 2**31. Adding further draws
        # modulo the span keeps the result in range, and each multiplies that bias by itself again.
        for _ in range(3):
            offset = (offset - span + draw()) % span
    if is_long:
        offset = cast(offset, int64)
    return cast(offset + low if low else offset, dtype).requires_grad_(requires_grad)


def _draw_by_thirds(
    low: int, high: int, shape: Shape, generator: Generator | None, device: str | None
) -> Tensor:
    """For a range of 2³¹ to 2³² values: picks a third of it, and then a number in that."""
    edges = [low + (high - low) * n // 3 for n in range(4)]
    share = _draw("uniform", shape, generator, device)
    first, second, third = (
        randint(start, end, shape, generator=generator, dtype=int32, device=device)
        for start, end in itertools.pairwise(edges)
    )
    return where(share < 1 / 3, first, where(share < 2 / 3, second, third))


def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """`randint(low, high)` in the shape, dtype and device of `input`, unless the `options` give others."""
    low, high = (0, low) if high is None else (low, high)
    return randint(low, high, input.shape, **like("randint_like", input, options))


def randperm(
    n: int, *, generator: Generator | None = None, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    """The integers from 0 to `n - 1` in a random order."""
    order = _draw("bits", as_shape("randperm", [n]), generator, device).argsort()
    return cast(order, as_dtype("randperm", dtype, int64))


def normal(
    mean: Operand = 0.0, std: Operand = 1.0, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """Normal numbers of `mean` and `std`, in their shape or of `size`, with the `options` of `rand`."""
    tensors = [each for each in (mean, std) if is_tensor(each)]
    if not is_tensor(std) and not std >= 0:
        raise ArgumentError(f"normal: std must not be negative, got {std}")
    if size is None and not tensors:
        raise ArgumentError("normal: give a size, or a tensor for mean or std")
    shape = broadcast_shapes("normal", [each.shape for each in tensors]) if size is None else size
    requires_grad = options.pop("requires_grad", False)
    noise = randn(shape, **(like("normal", tensors[0], options) if tensors else options))
    return (noise * std + mean).detach().requires_grad_(requires_grad)


def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability that each element of `input` gives, or else `p`, and otherwise 0."""
    if p is not None:
        return bernoulli_(input.new_zeros(input.shape), p, generator=generator)
    expect_floats("bernoulli", input)
    hits = cast(rand_like(input, generator=generator) < input, int32)
    return cast(
        require((input >= 0) & (input <= 1), hits, "bernoulli: probabilities must lie in [0, 1]"), input.dtype
    )


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Draws `num_samples` indices from each row of weights, with or without `replacement`.

    The weights need not sum to 1.
    """
    expect_floats("multinomial", input)
    count = as_int("multinomial", "num_samples", num_samples, minimum=1)
    if input.ndim not in (1, 2) or input.shape[-1] < (1 if replacement else count):
        manner = "with" if replacement else "without"
        raise ShapeError(
            f"multinomial: cannot draw {count} {manner} replacement from weights of shape {input.shape}"
        )
    weights = widened(input.detach())
    if replacement:
        drawn = _draw_by_bisection(weights, count, generator)
    else:  # each index waits an exponential time with its weight for a rate, and the first to arrive win
        waits = -(1 - rand_like(weights, generator=generator)).log()
        arrivals = where(weights > 0, waits / (weights / weights.amax(-1, keepdim=True)), math.inf)
        drawn = (
            arrivals.argmin(-1, keepdim=True) if count == 1 else arrivals.topk(count, largest=False).indices
        )
    usable = ((weights >= 0) & (weights < math.inf)).all(-1, keepdim=True) & (weights > 0).any(
        -1, keepdim=True
    )
    return require(usable, drawn, "multinomial: weights must be finite, not negative, and not all zero")


def _draw_by_bisection(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    order = weights.argsort()  # zeros first, so that rounding in the running sum can never select one
    totals, length = weights.gather(-1, order).cumsum(-1), weights.shape[-1]
    targets = _draw("uniform", (*weights.shape[:-1], count), generator, weights.device) * totals[..., -1:]
    passed = targets.new_zeros(targets.shape, dtype=int32)
    for bit in reversed(range(length.bit_length())):
        further = (passed + 2**bit).clamp(max=length - 1)
        passed = where(totals.gather(-1, (further - 1).clamp(min=0)) <= targets, further, passed)
    return order.gather(-1, passed)


def uniform_(
    input: Tensor, low: float = 0.0, high: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    if not low <= high:
        raise ArgumentError(f"uniform_: the range from {low} to {high} is empty")
    noise = rand_like(input, generator=generator)
    # Shift, then scale: a device may fuse a product and a following sum, and round otherwise than NumPy.
    return input.copy_((noise + low / (high - low)) * (high - low) if high > low else low)


def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    return input.copy_(normal(mean, std, input.shape, **like("normal_", input, {"generator": generator})))


def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    odds = p if is_tensor(p) else input.new_full((), p, dtype=float32)  # type: ignore[arg-type]
    return input.copy_(bernoulli(odds.expand(input.shape), generator=generator))


def random_(
    input: Tensor, low: int | None = None, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Whole numbers: `random_(high)`, `random_(low, high)`, or all from 0 that its dtype holds, below 2³¹."""
    if high is None:
        if input.dtype.is_floating_point:
            limit = int(2 / finfo(input.dtype).eps) + 1
        else:
            limit = iinfo(input.dtype).max + 1 if input.dtype.is_integer else 2
        low, high = 0, min(limit, INT_MAX) if low is None else low
    return input.copy_(
        randint(low or 0, high, input.shape, **like("random_", input, {"generator": generator}))
    )


def _open_uniform(op: str, input: Tensor, generator: Generator | None) -> Tensor:
    """Uniform float32 numbers in the shape of `input`, none of them 0 or 1."""
    expect_floats(op, input)
    return _draw("uniform", input.shape, generator, input.device).clamp(min=2.0**-24)


def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Exponential waiting times at the rate `lambd`. None is 0."""
    if not lambd > 0:
        raise ArgumentError(f"exponential_: lambd must be positive, got {lambd}")
    return input.copy_((-_open_uniform("exponential_", input, generator)).log1p() / -lambd)


def log_normal_(
    input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Numbers whose logarithms are normal, of `mean` and `std`."""
    expect_floats("log_normal_", input)
    return input.copy_(normal(mean, std, input.shape, generator=generator, device=input.device).exp())


def cauchy_(
    input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Cauchy numbers around `median`, half of them within `sigma` of it."""
    if not sigma > 0:
        raise ArgumentError(f"cauchy_: sigma must be positive, got {sigma}")
    return input.copy_(((_open_uniform("cauchy_", input, generator) - 0.5) * math.pi).tan() * sigma + median)


class Methods:
    random_ = random_
    exponential_ = exponential_
    log_normal_ = log_normal_
    cauchy_ = cauchy_
    uniform_ = uniform_
    normal_ = normal_
    bernoulli_ = bernoulli_
    bernoulli = bernoulli
    multinomial = multinomial
