"""bfloat16, the small integers, shifts and bits. Results come as float32 where NumPy lacks their dtype."""

import numpy as np

from .case import case, given, index, ints, real, uint8

# One line a case.
# ruff: noqa: E501
# fmt: off
ROUNDINGS = [0.0, -0.0, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -257.0, 3.39e38, 3.4e38, -3.4e38, 1e-30, float("inf"), float("nan")]


def int8(*shape):
    return ints(*shape, low=-128, high=128, dtype=np.int8)


def int16(*shape):
    return ints(*shape, low=-2**15, high=2**15, dtype=np.int16)


def cases(lib, F):
    is_ours = hasattr(lib, "shards")

    def in_bfloat16(name, function, *inputs):
        """PyTorch computes in float32 from the rounded inputs, and rounds the results."""

        def rounded(*tensors):
            given = [(x.bfloat16() if is_ours else x.bfloat16().float()) if x.is_floating_point() else x for x in tensors]
            results = function(*given)
            assert not is_ours or {each.dtype for each in results} == {lib.bfloat16}
            return [each.bfloat16().float() for each in results]

        return case(f"bfloat16-{name}", rounded, *inputs, rtol=3e-2)

    def assigned(x, y):
        x = x.clone()
        x[1:, 1::2] = y
        x[:, 2] += 100
        return x, lib.cat([x[:2, :1], y, y], 1)

    def shifted(x, n):
        y = x.clone()
        y.bitwise_left_shift_(3).bitwise_right_shift_(n)
        return lib.stack([lib.bitwise_left_shift(x, n), lib.bitwise_right_shift(x, n), y])

    def truncated(x):
        x = x.clone()
        x.view(lib.int32).bitwise_and_(-65536)
        return x

    return [
        case("view-other-size", lambda x: x.view(lib.uint8).view(lib.int16), given([[1.5, -2.3], [1e-3, 7.0]]).fixed),
        case("bfloat16-rounding", lambda x: (x.bfloat16().float(), x[1:].half().bfloat16().float()), given(ROUNDINGS).fixed, rtol=0, atol=0),
        in_bfloat16("layers", lambda n, w, b: (F.linear(F.layer_norm(F.embedding(n, w), (8,)), w, b),), index(5, 7), real(5, 8), real(5)),
        case("int8-wraps", lambda x, y: lib.stack([x + y, x * y, x - 300, -x, x.abs(), x // (y | 1), lib.where(x < y, x, y)]), int8(5, 7), int8(7)),
        case("int16-wraps", lambda x, y: (lib.stack([x + y, x * y, ~x, x.char() + y.byte()]), x.sum(0)), int16(3, 8), int16(8)),
        case("small-casts", lambda x: (x.char(), (x * 200).short(), x.long().char().short()), real(9, low=-127, high=127).fixed),
        case("bytes-that-share-a-word", assigned, uint8(3, 5), uint8(2, 2)),
        case("shifts", shifted, int16(8), ints(8, low=-1, high=18, dtype=np.int16)),
        case("view", lambda x: (truncated(x), x.bfloat16().view(lib.int16), x.half().view(dtype=lib.bfloat16).float()), real(3, 3).fixed, rtol=0, atol=0),
    ]
