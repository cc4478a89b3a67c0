"""Subscripts, assignment, and ops that take positions from a tensor."""

from numpy import s_

from .case import case, flags, given, index, ints, real

# One line a case.
# ruff: noqa: E501
# fmt: off


def assigned(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def increased(x, key, value):
    x = x.clone()
    x[key] += value
    return x


def shifted(x):
    x = x.clone()
    x[1:] = x[:-1].clone()
    return x


def written_through_views(x, y):
    base = x * 2
    row, column = base[1], base.t()[2]
    row.mul_(y)
    column += 1
    return base, row, column


def cases(lib, F):
    return [
        case("integers", lambda x: (x[1], x[-1, 2], x[0, 1, -3]), real(2, 3, 4)),
        case("slices", lambda x: (x[1:], x[:, 1:-1, ::3], x[5:1], x[-9:9, 1::2]), real(3, 5, 7)),
        case("none-and-ellipsis", lambda x: (x[None, ..., 1], x[:, None, 1], x[...], x[..., 1, ...], x[0, 0, 0][None]), real(2, 3, 4)),
        case("slices-6d", lambda x: x[1:, ::2, :, 1, 1:, ::3] * 2, real(3, 3, 2, 2, 3, 4)),
        case("by-tensor", lambda x, i: (x[i], x[:, i], x[..., i[0]]), real(5, 5, 5), ints(2, 3, low=-5, high=5)),
        case("by-list", lambda x: (x[[2, 0, 2]], x[[0, 1], [1, -1]], x[:, []]), real(3, 4)),
        case("by-0d-tensor", lambda x, i: x[i], real(3, 4), index(3)),
        case("by-neighbours", lambda x, i, j: x[:, i, j], real(2, 3, 4, 2), index(3, 5, 1), index(4, 2)),
        case("by-tensors-apart", lambda x, i, j: (x[i, :, j], x[1, :, j], x[i, None, :, 1]), real(3, 2, 4), index(3, 5), index(4, 5)),
        case("by-mask", lambda x, m: (x[m], x[m[:, 0]], x[:, m[0]]), real(4, 5, 2), flags(4, 5), compiles=False),
        case("of-other-dtypes", lambda n, b, i: (n[i], b[i]), ints(6), flags(6), index(6, 7)),
        case("nonzero", lambda m: [m.nonzero(), *m.nonzero(as_tuple=True)], flags(3, 5), compiles=False),
        # Assignment
        case("assign-slice", lambda x, y: assigned(x, s_[1:, ::2], y), real(3, 7), real(4)),
        case("assign-number", lambda x: assigned(x, s_[..., 1], 5), real(3, 4)),
        case("assign-booleans", lambda b, c: assigned(b, s_[1:4], c), flags(7), flags(3)),
        case("assign-cast", lambda n, x: assigned(n, 0, x), ints(2, 3), real(3).fixed),
        case("assign-nothing", lambda x: assigned(x, s_[2:2], 1.0), real(3, 4)),
        case("assign-by-tensor", lambda x, i, y: assigned(x, s_[:, i], y), real(3, 5), given([4, 0, -3]), real(3, 1)),
        case("assign-by-tensors", lambda x, i, y: assigned(x, s_[i, :, i], y), real(3, 2, 3), given([2, 0]), real(2, 2)),
        case("assign-number-by-mask", lambda x, m: assigned(x, m, -1.0), real(3, 5, 2), flags(3, 5)),
        case("assign-by-mask", lambda x, m, y: assigned(x, m, y), real(4, 3), given([True, False, True, True]), real(3, 3), compiles=False),
        case("increase-slice", lambda x, y: increased(x, s_[:, 1:3], y), real(3, 4), real(2)),
        case("increase-by-tensor", lambda x, i: increased(x, i, 2.0), real(5), given([3, 1])),
        case("shift", shifted, real(6, 2)),
        case("write-through-views", written_through_views, real(3, 4), real(4)),
        # Gather and scatter
        case("gather", lambda x, i: x.gather(1, i), real(3, 6, 2), index(6, 3, 9, 2)),
        case("gather-last", lambda x, i: x.gather(-1, i), real(33, 70), index(70, 33, 1)),
        case("gather-part", lambda x, i: x.gather(0, i), real(4, 5), index(4, 6, 3)),
        case("gather-0d", lambda x, i: x.gather(0, i), real(), given(0)),
        case("gather-6d", lambda x, i: x.gather(3, i), real(2, 2, 2, 3, 2, 2), index(3, 2, 2, 2, 4, 2, 2)),
        case("scatter", lambda x, i, y: (x.scatter(1, i, y), x.clone().scatter_(1, i, 9.0)), real(3, 4), given([[3, 0], [1, 2]]), real(2, 2)),
        case("scatter_add", lambda x, i, y: x.scatter_add(1, i, y), real(3, 5, 2), index(5, 3, 11, 2), real(3, 11, 2)),
        case("scatter_add-crowded", lambda x, i, y: x.clone().scatter_add_(0, i, y), real(3), index(3, 5000), real(5000)),
        case("scatter_add-integers", lambda x, i, y: x.scatter_add(0, i, y), ints(300), index(300, 700), ints(700)),
        case("scatter_add-nothing", lambda x, i, y: x.scatter_add(0, i, y), real(3), index(3, 0), real(0).fixed),
        case("index_select", lambda x, i: (x.index_select(0, i), x.index_select(-1, i)), real(4, 3, 4), index(4, 6)),
        case("index_add", lambda x, i, y: (x.index_add(1, i, y, alpha=2), x.clone().index_add_(1, i, y)), real(3, 4), index(4, 7), real(3, 7)),
        case("index_copy", lambda x, i, y: (x.index_copy(1, i, y), x.clone().index_copy_(1, i, y)), real(3, 4), given([3, 1]), real(3, 2)),
        case("take_along_dim", lambda x, i: (x.take_along_dim(i, 1), x.take_along_dim(i)), real(3, 4), index(4, 1, 6)),
        case("masked_select", lib.masked_select, real(3, 5), flags(5), compiles=False),
        case("embedding", F.embedding, index(65, 12, 33), real(65, 32)),
        case("embedding-odd", F.embedding, index(1000, 7), real(1000, 5)),
        case("embedding-padding", lambda i, w: F.embedding(i, w, padding_idx=-1), index(3, 9), real(3, 2)),
        case("embedding-empty", F.embedding, index(3, 2, 0), real(3, 2)),
        case("one_hot", lambda i: F.one_hot(i, 5), index(5, 2, 3)),
        case("one_hot-counted", F.one_hot, given([0, 3, 1]), compiles=False),
    ]
