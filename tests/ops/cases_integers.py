"""The three integer dtypes: which one a result has, and where it wraps."""

import numpy as np

from .case import case, flags, given, index, ints, real, uint8

TOP = 2**31 - 1


def int32(*shape, low=-9, high=10):
    return ints(*shape, low=low, high=high, dtype=np.int32)


# ruff: noqa: E501
# fmt: off
def cases(lib, F):
    def in_place(u, i, n):
        u, i = u.clone(), i.clone()
        u += i
        u *= 3
        i -= n
        return u, i

    def masked_write(x, mask, values):
        x = x.clone()
        x[mask] = values[mask]
        return x

    return [
        case("casts", lambda n, x, m: (n.int(), n.byte(), n.int().long(), n.byte().long(), n.byte().float(), x.byte(), x.int(), x.long(), m.byte(), n.byte().bool()), ints(9, low=-600, high=600), real(9, low=-300, high=600).fixed, flags(9)),
        case("classes", lambda x: (x.type(lib.ByteTensor), x.type(lib.IntTensor), lib.ByteTensor([1, 255]), lib.LongTensor([1]), lib.IntTensor([1])), index(99, 4)),
        case("creation", lambda: (lib.tensor([1]), lib.full((2,), 7), lib.arange(3), lib.arange(9, -3, -4), lib.arange(5, dtype=lib.int32), lib.arange(250, 256, dtype=lib.uint8), lib.full((2,), -1, dtype=lib.uint8), lib.arange(-TOP, TOP, 2**30))),
        case("promotion", lambda u, i, n, m: (u + i, u + n, i * n, m + 1, m + u, u + n[0], i + n[0], u[0] + n[0], m * i[0], lib.where(m, u, i), lib.where(m, 1, 2), lib.cat([u, i]), lib.add(n, u, alpha=9), u / 255, u * 0.5), uint8(6), int32(6), ints(6), flags(6)),
        case("bytes-wrap", lambda a, b: (a + b, a - b, a * b, -a, ~a, a**3, a * a.sign(), 1 - a, a + 300, a * -1, a // b, a % b, a & b, a.diff(), a.abs()), uint8(12), uint8(12, low=1)),
        case("bytes-compare", lambda a, b: (a < b, a == -1, a.maximum(b), a.clamp(9, 99), a.amax(), *a.min(0), *a.sort(stable=True), a.any(), a.all(0)), uint8(12), uint8(12)),
        case("byte-totals", lambda u, at: (u.sum(), u.sum(0, dtype=lib.uint8), u.prod(0), u.cumsum(1), u.cumsum(1, dtype=lib.uint8), u.cumprod(0), u @ u.T, u.scatter_add(1, at, u), u.trace()), uint8(3, 5), index(5, 3, 5)),
        case("byte-images", lambda u: (F.max_pool2d(u, 2, padding=1), F.pad(u, (1, 1), value=9), u.flip(-1), u.permute(1, 2, 0).float() / 255), uint8(2, 4, 4)),
        case("byte-labels", lambda x, y: F.cross_entropy(x, y), real(5, 3), uint8(5, high=3)),
        case("byte-conditions", lambda x, m: lib.where(m, x, 0.0), real(9), uint8(9, high=3)),
        case("byte-masks", lambda x, m: (x[m], x[:, m[0]], masked_write(x, m, -x), m.nonzero(), m.flatten().bincount()), real(3, 4), uint8(3, 4, high=3), compiles=False),
        case("in-place", in_place, uint8(6), int32(6), ints(6)),
        case("int32-wraps", lambda i: (i + TOP, i * 65537, i**3, i @ i, i.cumsum(0, dtype=lib.int32)), int32(8, low=2**29, high=2**30)),
        case("int32-totals", lambda i, m: (i.sum(), i.prod(0), i.cumsum(1), i.cumprod(0), m.sum(), m.cumsum(0), m.count_nonzero()), int32(3, 4), flags(3, 4)),
        case("int32-indices", lambda x, at: (x[at], x.index_select(0, at), F.embedding(at, x), x.index_add(0, at, x)), real(4, 3), int32(4, low=0, high=4)),
        case("to-the-brim", lambda n: (n[0] + 1, n[1] - 1, -n[1], n[1].abs(), n[1] // -1, n[2] * n[2], n[3] ** 31, n[:2].sum(), n[:2].cumsum(0), n[:2].float().mul(0.5).long()), given([TOP - 1, -TOP, 46340, -2])),
        case("cancelling-totals", lambda n: (lib.cat([n, 1 - n]).sum(), n @ lib.where(lib.arange(600) == 7, 1, 0)), ints(600, low=2**29, high=2**30)),
        case("long-totals", lambda n, at: (n.sum(), n.cumsum(0), n[:5].index_add(0, at, n)), ints(5000, low=-10**6, high=10**6), index(5, 5000)),
        case("ranges", lambda: (lib.linspace(0, 10**9, 7, dtype=lib.long), lib.linspace(2.7, -9.9, 6, dtype=lib.int32), lib.linspace(3, 9, 1, dtype=lib.long), lib.arange(0.5, 3, dtype=lib.long))),
        case("formulas", lambda u, n: (u.asin(), u.acos(), (u % 9).sinh(), (u % 9).cosh(), n.isclose(n + 1, 0, 0), n.isclose(n + 1, 0, 1), u.addcmul(u, u, value=2.0)), uint8(9), ints(3, low=2**29, high=2**30)),
        case("indices-of-no-shape", lambda x, i, v: (x[i, :, v], x[:, i, None, v], x[v, i, v], x[:, v, i], x[i, :, i], x[:, i]), real(3, 3, 3), index(3), index(3, 2)),
        case("lists-of-indices", lambda x, a, b: (x[[a, b]], x[[[0, 1], [1, 0]]], x[[a[0], b[0]]], x[[slice(None), b]], x[[a]], x[[0, 2]]), real(3, 4), index(3, 5), index(4, 5)),
    ]
