"""Questions about dtypes, and ops on the bits of elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError, DTypeError, ShapeError
from ...ir.dtypes import DType, bool_, category, int8, int16, int32, int64, promoted
from ..dispatch import composed_form, emit, is_tensor, wrap
from ..storage import after_write
from .arithmetic import where
from .checks import as_dtype
from .joining import stack
from .mutation import in_place
from .pointwise import Operand, cast, common_dtype, promote

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = [
    "promote_types", "result_type", "can_cast", "is_floating_point", "bitwise_left_shift",
    "bitwise_right_shift",
]  # fmt: skip


def _given(op: str, dtype: Any) -> DType:
    if dtype is None:
        raise DTypeError(f"{op}: expected a dtype, got None")
    return as_dtype(op, dtype, bool_)


def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype of an op on tensors of `type1` and `type2`."""
    return promoted(_given("promote_types", type1), _given("promote_types", type2))


def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype of `tensor1 + tensor2`. Either may be a number."""
    return common_dtype("result_type", [tensor1, tensor2])


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of the dtype `from_` may be written to a tensor of the dtype `to`, as by `+=`."""
    return category(_given("can_cast", from_)) <= category(_given("can_cast", to))


def is_floating_point(input: Tensor) -> bool:
    """Whether `input` holds floats."""
    return input.dtype.is_floating_point


def _shift_operands(op: str, input: Operand, other: Operand) -> tuple[Tensor, Tensor, DType]:
    """Both as tensors of at least 32 bits, and the result's dtype."""
    operands, dtype = promote(op, [input, other])
    tensors = [each for each in operands if is_tensor(each)]
    if not (dtype.is_integer and tensors):
        raise DTypeError(f"{op}: expected a tensor of integers, got {dtype if tensors else 'two numbers'}")
    wide = promoted(dtype, int32)
    x, count = (cast(x, wide) if is_tensor(x) else tensors[0].new_full((), x, dtype=wide) for x in operands)
    return x, count, dtype


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`, for integers. A count that is negative, or beyond the dtype's bits, gives 0."""
    x, count, dtype = _shift_operands("bitwise_left_shift", input, other)
    is_zero = (count < 0) | (count >= 8 * dtype.itemsize) | (x == 0)
    return cast(where(is_zero, 0, x) * 2 ** where(is_zero, 0, count), dtype)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`, for integers. The sign fills the freed bits, and all for a negative count."""
    x, count, dtype = _shift_operands("bitwise_right_shift", input, other)
    most = 62 if x.dtype is not int32 and x._storage.backend.has_int64 else 30  # for which 2 ** count fits
    shifted = x // 2 ** count.clamp(0, most)
    return cast(where((count < 0) | (count > most), -cast(x < 0, x.dtype), shifted), dtype)


_INTEGERS = {each.itemsize: each for each in (int8, int16, int32, int64)}


def _regrouped(input: Tensor, dtype: DType) -> Tensor:
    """Splits or joins the integers of the last dimension, with the low bytes first."""
    old, new = 8 * input.dtype.itemsize, 8 * dtype.itemsize
    if new < old:
        parts = [bitwise_right_shift(input, low) for low in range(0, old, new)]
        return cast(stack(parts, -1), dtype).flatten(-2)
    *lower, joined = cast(input, dtype).unflatten(-1, (input.shape[-1] * old // new, new // old)).unbind(-1)
    for part in reversed(lower):
        joined = joined * 2**old + (part & (2**old - 1))
    return joined


def _bitcast(input: Tensor, dtype: DType) -> Tensor:
    if dtype.itemsize != input.dtype.itemsize:
        bits = _bitcast(input, _INTEGERS[input.dtype.itemsize])
        input = _regrouped(bits, _INTEGERS[dtype.itemsize])
    if not (input.dtype.is_floating_point or dtype.is_floating_point):
        return cast(input, dtype)  # which wraps
    if input.dtype.is_half and dtype.is_half:
        input = _bitcast(input, int16)
    return emit("bitcast", [input], input._layout.shape, dtype)


@composed_form("bitcast")
def _bitcast_in_a_file(input: Tensor) -> Tensor:
    """Both backends have a kernel, so only an export asks for this."""
    raise ArgumentError("view: an exported model cannot read a tensor's bits as another dtype")


def viewed_as(input: Tensor, dtype: Any, *others: Any) -> Tensor:
    """`input.view(dtype)`. A storage has one dtype, so this is a copy that passes writes on to `input`."""
    if others or not isinstance(dtype, DType):
        raise DTypeError(f"view: expected either sizes or one dtype, got {(dtype, *others)}")
    if dtype is input.dtype:
        return input.view_as(input)
    if dtype.is_complex or input.dtype.is_complex:
        raise DTypeError(f"view: {input.dtype} cannot be viewed as {dtype}; see view_as_complex")
    old, new = input.dtype.itemsize, dtype.itemsize
    if old != new and (not input.ndim or input.shape[-1] * old % new):
        raise ShapeError(
            f"view: the last dimension of {input.dtype} in the shape {input.shape} makes no whole number of "
            f"{dtype}; to convert the values, use .to(dtype)"
        )
    source, version = input.detach(), input._storage.version

    def pass_on(written: Tensor) -> None:
        nonlocal version
        if source._storage.version != version:
            raise ArgumentError(f"this view as {dtype} is a copy, and its source has changed; view it again")
        source.copy_(_bitcast(wrap(written._storage), source.dtype))
        version = source._storage.version

    made = _bitcast(source, dtype)
    after_write[made._storage] = pass_on
    return made


class Methods:
    _viewed_as = viewed_as  # for `view`, whose module this one imports
    bitwise_left_shift = __lshift__ = bitwise_left_shift
    bitwise_right_shift = __rshift__ = bitwise_right_shift
    bitwise_left_shift_ = __ilshift__ = in_place(bitwise_left_shift)
    bitwise_right_shift_ = __irshift__ = in_place(bitwise_right_shift)

    def __rlshift__(self: Any, other: int) -> Tensor:
        return bitwise_left_shift(other, self)

    def __rrshift__(self: Any, other: int) -> Tensor:
        return bitwise_right_shift(other, self)
