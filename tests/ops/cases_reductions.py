"""Reductions, scans, sorting and softmax, on short, long and awkward rows."""

from .case import case, flags, ints, positive, real, tied

# One line a case.
# ruff: noqa: E501
# fmt: off
ROWS = {"short": (70, 3), "aligned": (16, 64), "odd": (5, 259), "long": (2, 5003), "single": (3, 1)}


def on_rows(name, function, make=real):
    return [case(f"{name}-{kind}", function, make(*shape)) for kind, shape in ROWS.items()]


def cases(lib, F):
    return [
        *on_rows("sum", lambda x: x.sum(-1), positive),
        case("sum-all", lib.sum, positive(37, 41)),
        case("sum-all-long", lib.sum, positive(140001)),
        case("sum-columns", lambda x: x.sum(0), positive(768, 128)),
        case("sum-columns-tall", lambda x: x.sum(0, keepdim=True), positive(9001, 3)),
        case("sum-channels", lambda x: x.sum((0, 2, 3)), positive(4, 3, 9, 7)),
        case("sum-6d", lambda x: (x.sum((0, 2, 4)), x.sum((1, -1), keepdim=True)), real(2, 3, 2, 3, 2, 3)),
        case("sum-expanded", lambda x: x.expand(50, 3, 40).sum((0, 2)), real(3, 1)),
        case("sum-0d", lambda x: (x.sum(), x.sum(0), x.mean(-1), x.amax(0), x.argmax(), x.cumsum(0), x.softmax(0)), real()),
        case("sum-empty", lambda x: (x.sum(), x.sum(0), x.sum(1), x.prod(1), x.mean(1), x.amax(0), x.cumsum(1)), real(2, 0)),
        case("sum-integers", lambda n, b: (n.sum(), n.sum(0), b.sum(), b.sum(1), n.sum(dtype=lib.float32)), ints(9, 301), flags(9, 301)),
        case("mean", lambda x: (x.mean(), x.mean(1), x.mean((0, -1), keepdim=True)), positive(3, 4, 5)),
        case("prod", lambda x, n: (x.prod(1), x[0].prod(), n.prod(0)), real(3, 6), ints(4, 3)),
        case("prod-zeros", lambda x: x.prod(-1), tied(20, 4)),
        case("var", lambda x: (x.var(), x.var(1), x.var((0, 2), correction=0, keepdim=True), x.var(-1, False)), real(3, 4, 5)),
        case("var-far-from-zero", lambda x: x.var(-1), real(2, 100, low=1000, high=1010), rtol=1e-4),
        case("std", lambda x: (x.std(), x.std(0, keepdim=True), x.std(unbiased=False)), real(5, 4)),
        case("norm", lambda x: (x.norm(), x.norm(dim=1), x.norm(1, 0), x.norm(3), x.norm(float("inf"), -1, True)), real(3, 5)),
        case("norm-of-zero", lambda x: (x * 0).norm(), real(3)),
        *on_rows("amax", lambda x: x.amax(-1)),
        case("amax-ties", lambda x: (x.amax(0), x.amax((1, 2), keepdim=True), x.max()), tied(6, 3, 5)),
        case("amin-ties", lambda x: (x.amin(1), x.amin((0, 2)), x.min()), tied(6, 3, 5)),
        case("amax-negative", lambda x, n: (x.amax(), n.amax(1), (-n).amin(0)), real(300, high=-1), ints(3, 70, high=-1)),
        *on_rows("argmax", lambda x: x.argmax(-1)),
        case("argmax-ties", lambda x: (x.argmax(), x.argmax(0), x.argmax(1, keepdim=True)), tied(5, 300)),
        case("argmin-ties", lambda x, n: (x.argmin(), x.argmin(-1), n.argmin(0), n.argmax(1)), tied(5, 300), ints(9, 7)),
        case("max-with-indices", lambda x: [*x.max(1), *x.max(-1, keepdim=True)], tied(3, 7, 4)),
        case("min-with-indices", lambda x: x.min(0), real(7, 4)),
        case("all", lambda b, x: (b.all(), b.all(1), b.all(0, keepdim=True), x.all(-1)), flags(9, 7, odds=0.9), tied(5, 3)),
        case("any", lambda b, x: (b.any(), b.any(1), b.any((0, 1)), x.any(-1)), flags(5, 301, odds=0.003), tied(5, 1)),
        case("all-and-any-empty", lambda b: (b.all(), b.any(), b.all(1)), flags(2, 0)),
        case("logsumexp", lambda x: (x.logsumexp(-1), x.logsumexp((0, 1), keepdim=True)), real(3, 4, 70, low=-90, high=90)),
        case("logaddexp", lib.logaddexp, real(3, 5, low=-200, high=200), real(5)),
        case("count_nonzero", lambda x: (x.count_nonzero(), x.count_nonzero(1)), tied(4, 5)),
        case("median", lambda x: [x.median(), *x.median(1), *x.median(0, keepdim=True)], real(5, 4)),
        case("bincount", lambda n, w: (n.bincount(), n.bincount(w, minlength=9)), ints(40, low=0, high=6), real(40).fixed, compiles=False),
        # Scans and sorting
        *on_rows("cumsum", lambda x: x.cumsum(-1), positive),
        case("cumsum-first", lambda x: x.cumsum(0), real(9, 2, 3)),
        case("cumsum-integers", lambda n, b: (n.cumsum(1), b.cumsum(0)), ints(2, 70001), flags(513)),
        case("cumprod", lambda x, z: (x.cumprod(1), z.cumprod(0)), real(2, 11), tied(5, 6)),
        case("diff", lambda x: (x.diff(), x.diff(2, 0)), real(4, 5)),
        *on_rows("sort", lambda x: x.sort(dim=-1, stable=True)),
        case("sort-ties", lambda x: [*x.sort(dim=0, stable=True), *x.sort(dim=1, descending=True, stable=True)], tied(9, 300)),
        case("sort-empty", lambda x: x.sort(), real(2, 0).fixed),
        case("argsort", lambda n, b: (n.argsort(dim=1, stable=True), b.argsort(dim=0, descending=True, stable=True)), ints(2, 33, 2), flags(19)),
        case("topk", lambda x: [*x.topk(3), *x.topk(2, 0, largest=False), *x.topk(0)], real(5, 65)),
        # Softmax
        *on_rows("softmax", lambda x: x.softmax(-1)),
        *on_rows("log_softmax", lambda x: x.log_softmax(-1)),
        case("softmax-middle", lambda x: (F.softmax(x, 1), F.log_softmax(x, 0)), real(3, 5, 4)),
        case("softmax-6d", lambda x: x.softmax(-1), real(2, 2, 3, 2, 2, 5)),
        case("softmax-wide-range", lambda x: (x.softmax(-1), x.log_softmax(-1)), real(4, 33, low=-300, high=300)),
        case("softmax-empty", lambda x: (x.softmax(0), x.log_softmax(1)), real(0, 3)),
    ]
