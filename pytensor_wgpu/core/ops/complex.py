"""Making complex tensors and taking them apart. The other ops' complex forms are in `core/complex/`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...errors import DTypeError, ShapeError
from ...ir.dtypes import bool_, complex64, complex128, float32, float64
from ..modes import no_grad
from ..pairs import from_pairs, takes_complex
from ..tape import track
from .arithmetic import atan2, maximum, where
from .joining import stack, unbind
from .mutation import in_place
from .views import broadcast_tensors, reshaped

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "complex", "polar", "view_as_real", "view_as_complex", "is_complex", "real", "imag", "conj", "angle",
    "sgn", "resolve_conj", "vdot", "adjoint",
]  # fmt: skip


def joined(real: Tensor, imag: Tensor) -> Tensor:
    """`complex` for parts that are known to fit."""
    return from_pairs(stack([real, imag] if real.shape == imag.shape else broadcast_tensors(real, imag), -1))


def parts(input: Tensor) -> tuple[Tensor, ...]:
    """A complex tensor's real and imaginary parts."""
    return unbind(view_as_real(input), -1)


def expect_wide_floats(op: str, *tensors: Tensor) -> None:
    for each in tensors:
        if each.dtype is not float32 and each.dtype is not float64:
            raise DTypeError(f"{op}: expected float32 or float64, got {each.dtype}; convert it with .float()")


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers `real + 1j * imag`, broadcast."""
    expect_wide_floats("complex", real, imag)
    return joined(real, imag)


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers `abs * exp(1j * angle)`, broadcast."""
    expect_wide_floats("polar", abs, angle)
    return joined(abs * angle.cos(), abs * angle.sin())


def view_as_complex(input: Tensor) -> Tensor:
    """A view of `(..., 2)` as complex numbers `(...)`. Unlike PyTorch's, it takes any strides."""
    expect_wide_floats("view_as_complex", input)
    if input.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex: the last dimension must have size 2, got shape {input.shape}")
    return from_pairs(reshaped(input, input._layout.shape))


@takes_complex
def view_as_real(input: Tensor) -> Tensor:
    """A view of complex numbers `(...)` as their real and imaginary parts, `(..., 2)`."""
    if input._pairs is None:
        raise DTypeError(f"view_as_real: expected a complex tensor, got {input.dtype}")
    return reshaped(input._pairs, input._pairs._layout.shape)


@takes_complex
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return input._pairs is not None


@takes_complex
def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor is returned as it is."""
    return input if input._pairs is None else input._pairs[..., 0]


@takes_complex
def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
    if input._pairs is None:
        raise DTypeError(f"imag: expected a complex tensor, got {input.dtype}")
    return input._pairs[..., 1]


@takes_complex
def conj(input: Tensor) -> Tensor:
    """The complex conjugates: a copy, where PyTorch has a view. A real tensor is returned as it is."""
    if input._pairs is None:
        return input
    a, b = parts(input)
    return joined(a, -b)


@takes_complex
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since `conj` is never put off."""
    return input


@takes_complex
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose over the last two dimensions."""
    if input.ndim < 2:
        raise ShapeError(f"adjoint: expected matrices, got shape {input.shape}")
    return conj(input.transpose(-2, -1))


@takes_complex
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of the vectors `conj(input)` and `other`."""
    return conj(input).dot(other)


def _directions(pairs: Tensor, size: Tensor) -> Tensor:
    size = size.unsqueeze(-1)
    return where(size == 0, 0.0, pairs / where(size == 0, 1.0, size))


def magnitude(input: Tensor) -> Tensor:
    """A complex tensor's `abs`. No square overflows, and the gradient at 0 is 0."""
    pairs = view_as_real(input)
    with no_grad():
        a, b = unbind(pairs.abs(), -1)
        larger = maximum(a, b)
        ratio = where(a == b, 1.0, where(a < b, a, b) / larger)
        out = larger * (1 + ratio * ratio).sqrt()
    return track("abs", out, (pairs, lambda g, z, size: g.unsqueeze(-1) * _directions(z, size), pairs, out))


@takes_complex
def angle(input: Tensor) -> Tensor:
    """Each element's angle in the complex plane, in [-π, π]. For real numbers it is 0 or π."""
    if input._pairs is None:
        return atan2(0.0, where(input == 0, 1, input))
    a, b = parts(input)
    return atan2(b, a)


@takes_complex
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and 0 at 0. For real numbers it is `sign`."""
    if input._pairs is None:
        return input.clone() if input.dtype is bool_ else input.sign()
    return from_pairs(_directions(input._pairs, magnitude(input)))


class Methods:
    is_complex = is_complex
    conj = conj
    resolve_conj = resolve_neg = resolve_conj
    adjoint = adjoint
    vdot = vdot
    angle = angle
    sgn = sgn
    sgn_ = in_place(sgn)

    @property
    def real(self: Any) -> Tensor:
        return real(self)

    @real.setter
    def real(self: Any, values: Tensor) -> None:
        real(self).copy_(values)

    @property
    def imag(self: Any) -> Tensor:
        return imag(self)

    @imag.setter
    def imag(self: Any, values: Tensor) -> None:
        imag(self).copy_(values)

    @property
    def mH(self: Any) -> Tensor:
        return adjoint(self)

    @property
    def H(self: Any) -> Tensor:
        if self.ndim != 2:
            raise ShapeError(f"H: expected a matrix, got shape {self.shape}; for batches, use mH")
        return adjoint(self)

    @takes_complex
    def cfloat(self: Any) -> Tensor:
        return self.to(complex64)

    @takes_complex
    def cdouble(self: Any) -> Tensor:
        return self.to(complex128)
