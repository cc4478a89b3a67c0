"""Running maxima and the like, and sums and differences of samples along a dimension."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import bool_, float32, int64
from ..dispatch import is_tensor
from ..modes import in_float32
from .arithmetic import maximum, minimum, where
from .checks import Dims, as_dim, as_ints, expect_choice
from .creation import iota
from .derived import logaddexp, scanned
from .indexing import gathered, spread_along
from .joining import cat
from .pointwise import cast, promote
from .reductions import ValuesAndIndices
from .views import existing_dim

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["cummax", "cummin", "logcumsumexp", "trapezoid", "cumulative_trapezoid", "gradient"]


def positions_along(input: Tensor, dim: int) -> Tensor:
    """Each element's index along `dim`."""
    return spread_along(input, dim, iota(input.shape[dim], input._storage.backend))


def latest_where(mask: Tensor, dim: int) -> Tensor:
    """For each element, the last index up to its own at which the mask is true."""
    return scanned(where(mask, positions_along(mask, dim), 0), dim, maximum)


def _running(op: str, input: Tensor, dim: int, better: Callable[..., Tensor]) -> ValuesAndIndices:
    dim = as_dim(op, input, dim)
    if not input.ndim or not input.numel():
        return ValuesAndIndices(input.clone(), input.new_zeros(input.shape, dtype=int64))
    x = input.detach()
    indices = cast(latest_where((x == scanned(x, dim, better)) | x.isnan(), dim), int64)
    return ValuesAndIndices(gathered(input, dim, indices), indices)


def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The running maximum along `dim`, and where it was last reached."""
    return _running("cummax", input, dim, maximum)


def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The running minimum along `dim`, and where it was last reached."""
    return _running("cummin", input, dim, minimum)


@in_float32
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input), dim))`, without overflow."""
    dim = as_dim("logcumsumexp", input, dim)
    return scanned(promote("logcumsumexp", [input], float32)[0][0], dim, logaddexp)


def _neighbours(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    length = max(input.shape[dim] - 1, 0)
    return input.narrow(dim, 0, length), input.narrow(dim, input.shape[dim] - length, length)


def _areas(op: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, int]:
    """The trapezoids between samples, and their dimension, counted from the end."""
    dim = existing_dim(op, y, dim) - y.ndim
    if y.dtype is bool_ or (x is not None and x.dtype is bool_):
        raise DTypeError(f"{op}: booleans cannot be integrated; use .float()")
    left, right = _neighbours(y, dim)
    if x is None:
        return (left + right) * ((1.0 if dx is None else dx) / 2), dim
    if dx is not None:
        raise ArgumentError(f"{op}: give x or dx, not both")
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise ShapeError(f"{op}: {len(x)} points do not fit dim {dim} of shape {y.shape}")
        x = x.view(len(x), *[1] * (-dim - 1))
    start, end = _neighbours(x[(None,) * (y.ndim - x.ndim)], dim)
    return (left + right) * (end - start) / 2, dim


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral of the samples `y` along `dim`, taken at the points `x`, or else `dx` (1) apart."""
    areas, dim = _areas("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid(y, x, dx=dx, dim=dim)` up to each sample but the first."""
    areas, dim = _areas("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)


def gradient(input: Tensor, *, spacing: Any = 1, dim: Dims = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """The slope of samples along each `dim`, or all, by differences of order 2, and `edge_order` at the ends.

    `spacing` is the distance between samples, or a list with a distance or a vector of points for each dim.
    """
    expect_choice("gradient", "edge_order", edge_order, (1, 2))
    dims = range(input.ndim) if dim is None else as_ints("gradient", [dim], "each dim")
    gaps = spacing if isinstance(spacing, list | tuple) else [spacing] * len(dims)
    if len(gaps) != len(dims):
        raise ArgumentError(f"gradient: {len(gaps)} spacings do not fit {len(dims)} dimensions")
    pairs = zip(dims, gaps, strict=True)
    return tuple(_slope(input, existing_dim("gradient", input, d), gap, edge_order) for d, gap in pairs)


def _slope(input: Tensor, dim: int, spacing: Any, edge_order: int) -> Tensor:
    y, length = input.movedim(dim, -1), input.shape[dim]
    if length <= edge_order:
        raise ShapeError(f"gradient: dim {dim} of shape {input.shape} needs over {edge_order} samples")
    if is_tensor(spacing) and spacing.ndim:
        if spacing.shape != (length,):
            raise ShapeError(f"gradient: points of shape {spacing.shape} do not fit {length} samples")
        gaps = spacing.diff()
    elif not is_tensor(spacing) and not (isinstance(spacing, Real) and spacing):
        raise ArgumentError(f"gradient: a spacing must be a tensor or a nonzero number, got {spacing!r}")
    else:
        gaps = y.new_ones(length - 1) * spacing
    slopes = y.diff() / gaps
    (before, after), (left, right) = _neighbours(slopes, -1), _neighbours(gaps, -1)
    bend = (after - before) / (left + right)  # half the second derivative of the parabola through three
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - bend[..., :1] * gaps[:1], last + bend[..., -1:] * gaps[-1:]
    return cat([first, before + bend * left, last], -1).movedim(-1, dim).contiguous()


class Methods:
    cummax = cummax
    cummin = cummin
    logcumsumexp = logcumsumexp
