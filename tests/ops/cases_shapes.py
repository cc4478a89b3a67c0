"""Creation, views, and ops that rearrange elements."""

import numpy as np

from .case import case, flags, ints, real

# One line a case.
# ruff: noqa: E501
# fmt: off


def cases(lib, F):
    return [
        case("tensor", lambda: [lib.tensor(x) for x in (1.5, [[1, 2]], [True, False, True], [], np.arange(3.0))]),
        case("from-arrays", lambda: [lib.from_numpy(np.arange(6).reshape(2, 3).T), lib.as_tensor([1, 2], dtype=lib.float32)]),
        case("constants", lambda: [lib.zeros(2, 3), lib.ones((5,), dtype=lib.bool), lib.full((3,), 7), lib.full((), -2.5)]),
        case("constants-like", lambda x: [lib.zeros_like(x), lib.ones_like(x, dtype=lib.long), lib.full_like(x, 3)], real(2, 3)),
        case("constants-new", lambda n: [n.new_zeros(3), n.new_ones(2, 1), n.new_full((2,), 4), n.new_tensor([1.5])], ints(2)),
        case("empty", lambda: [lib.empty(2, 3).fill_(1), lib.empty(0, 3)]),
        case("arange", lambda: [lib.arange(300), lib.arange(9, -4, -3), lib.arange(0.5, 2, 0.25), lib.arange(0)]),
        case("linspace", lambda: [lib.linspace(-1, 2, 8), lib.linspace(3, 5, 1), lib.linspace(0, 1, 0)]),
        case("eye", lambda: [lib.eye(3), lib.eye(2, 5, dtype=lib.bool)]),
        # Views
        case("clone", lambda x, n, b: (x.clone(), n.clone(), b.clone()), real(3, 5), ints(7), flags(3)),
        case("contiguous", lambda x: x.mT.contiguous().view(-1), real(2, 17, 33)),
        case("reshape", lambda x: (x.reshape(4, -1), lib.reshape(x.mT, (6, 4)), x[:1, :1, :1].reshape(())), real(2, 3, 4)),
        case("reshape-empty", lambda x: x.reshape(0, 5), real(3, 0)),
        case("like-another", lambda x, y: (x.reshape_as(y), x.contiguous().view_as(y), x[0, 0].expand_as(y)), real(2, 3), real(3, 2)),
        case("flatten", lambda x: (x.flatten(), x.flatten(1), x.flatten(0, -2), x[0, 0, 0].flatten()), real(2, 3, 4)),
        case("unflatten", lambda x: x.unflatten(1, (2, -1)), real(2, 6, 3)),
        case("squeeze", lambda x: (x.squeeze(), x.squeeze(0), x.squeeze(1), x.squeeze((0, -1))), real(1, 3, 1, 2, 1)),
        case("unsqueeze", lambda x: (x.unsqueeze(0), x.unsqueeze(-1), x[0, 0].unsqueeze(0)), real(2, 3)),
        case("permute-6d", lambda x: x.permute(4, 0, 5, 2, 1, 3).contiguous(), real(2, 3, 2, 4, 3, 2)),
        case("permute-heads", lambda x: x.transpose(1, 2).contiguous(), real(2, 8, 4, 16)),
        case("transpose", lambda x: (x.transpose(0, -1), x[0].t(), x[0].T, x[0, 0].t()), real(2, 3, 4)),
        case("movedim", lambda x: (x.movedim(0, -1), lib.movedim(x, (0, 1), (2, 0))), real(2, 3, 4)),
        case("expand", lambda x: (x.expand(2, -1, 4), lib.broadcast_to(x, (3, 0))), real(3, 1)),
        case("broadcast_tensors", lib.broadcast_tensors, real(3, 1), real(4), real()),
        case("meshgrid", lambda x, y: [*lib.meshgrid(x, y, indexing="ij"), *lib.meshgrid(x, y, indexing="xy")], real(3), real(2)),
        case("narrow", lambda x: (x.narrow(1, 1, 3), x.narrow(0, -2, 2), x.narrow(1, 5, 0)), real(3, 5)),
        case("select", lambda x: x.select(1, -2), real(3, 5, 2)),
        case("diagonal", lambda x: (x.diagonal(), x.diagonal(1, 0, 2), x.diagonal(-2, -1, 1), x.diagonal(9)), real(3, 4, 5)),
        case("split", lambda x: [*x.split(3, 1), *lib.split(x, [1, 0, 2])], real(3, 7)),
        case("split-one-used", lambda x: x.split(4, -1)[1], real(2, 3, 12)),
        case("chunk", lambda x: x.chunk(3, -1), real(2, 7)),
        case("unbind", lambda x: x.unbind(1), real(2, 3, 2)),
        case("unfold", lambda x: (x.unfold(1, 3, 2), x.unfold(0, 1, 2)), real(3, 8)),
        # Copies
        case("cat", lambda *xs: lib.cat(xs, 1), real(2, 3, 5), real(2, 1, 5), real(2, 0, 5), real(2, 4, 5)),
        case("cat-last", lambda x, y: lib.cat([x, y, x], -1), real(5, 4), real(5, 8)),
        case("cat-dtypes", lambda x, n, b: (lib.cat([x, n, b]), lib.cat([n, n]), lib.cat([b, b])), real(2), ints(3), flags(3)),
        case("cat-32", lambda *xs: lib.cat(xs, 1), *(real(2, 1 + n % 3) for n in range(32))),
        case("stack", lambda x, y: (lib.stack([x, y]), lib.stack((x, y), -1), lib.stack([x[0, 0], y[0, 0]])), real(2, 3), real(2, 3)),
        case("hstack-and-vstack", lambda x, y: (lib.hstack([x, x]), lib.hstack([y, y]), lib.vstack([x, y])), real(2, 3), real(3)),
        case("repeat", lambda x: (x.repeat(2, 1, 3), x.repeat(0, 1)), real(2, 3)),
        case("repeat-6d", lambda x: x.repeat(2, 2, 2, 2, 2, 2), real(2, 3, 2, 2, 3, 2)),
        case("tile", lambda x: lib.tile(x, (2,)), real(2, 3)),
        case("repeat_interleave", lambda x: (x.repeat_interleave(2), x.repeat_interleave(3, 0)), real(2, 3)),
        case("flip", lambda x: (x.flip(0), lib.flip(x, (1, -1))), real(2, 3, 5)),
        case("roll", lambda x: (x.roll(2), x.roll((1, -7), (0, 1))), real(3, 5)),
        case("tril", lambda x: (x.tril(), x.tril(-1), x.clone().tril_(2)), real(2, 4, 5)),
        case("triu", lambda x, b: (x.triu(1), b.triu(), x.clone().triu_(-1)), real(5, 3), flags(3, 3)),
        case("diag", lambda x: (x.diag(), x[0].diag()), real(3, 4)),
        case("pad", lambda x: (F.pad(x, (1, 2)), F.pad(x, (0, 1, 2, 0), value=1.5), F.pad(x, (-1, 2, 1, -2))), real(2, 3, 4)),
        *(case(f"pad-{mode}", lambda x, mode=mode: F.pad(x, (2, 3, 1, 0), mode), real(2, 2, 3, 4))
          for mode in ["reflect", "replicate", "circular"]),
    ]
