"""Functions that PyTorch programs often use, and that are composed of other ops."""

from .case import case, flags, given, ints, real, tied, unit

INF = float("inf")


# ruff: noqa: E501
# fmt: off
def cases(lib, F):
    def searches(bounds, x):
        bounds = bounds.sort().values
        return lib.searchsorted(bounds, x), lib.bucketize(x, bounds[0], right=True), lib.isin(x, bounds[0, :3])

    return [
        case("where-indices", lambda m: lib.where(m), flags(3, 4), compiles=False),
        case("unique", lambda x: (*lib.unique(x, True, True, True), x.unique(), lib.unique(x[:0])), ints(4, 5), compiles=False),
        case("var_mean", lambda x: (*lib.var_mean(x, 1, keepdim=True), *lib.std_mean(x, False)), real(3, 5)),
        case("quantile", lambda x, q: (lib.quantile(x, 0.3), x.quantile(q, 1, True), x.quantile(1, 0)), real(3, 6), given([0.0, 0.5, 0.9]).fixed),
        case("searches", searches, tied(2, 5).fixed, tied(2, 7).fixed),
        case("python-types", lambda x: (lib.eye(2, dtype=bool), x.to(int)), real(3)),
        case("tied-median", lambda x: x.median(), tied(3, 5)),
        case("scaled-to-the-same-size", lambda x: (F.interpolate(x, scale_factor=(1.1, 1.7), mode="bilinear"), F.interpolate(x, scale_factor=(1.1, 2.1))), real(1, 2, 5, 5)),
        case("mv", lambda a, x: (lib.mv(a, x), a.mv(x)), real(3, 4), real(4)),
        case("diagonals", lambda x: (lib.diag_embed(x), x.diag_embed(), x.clone().fill_diagonal_(-9)), real(3, 4)),
        case("inverses", lambda x: (lib.logit(x), x.logit(0.2), lib.atanh(x), (-x).atanh()), unit(9)),
        case("norms", lambda x: (lib.linalg.norm(x), lib.linalg.norm(x, 1, -1), lib.linalg.vector_norm(x, INF, 0, True)), real(3, 4)),
        case("numpy-spellings", lambda x: (x.std(axis=0, keepdims=True), lib.linalg.norm(x, axis=1), x.norm(None, 1)), real(3, 4)),
        case("off-diagonals", lambda x: (lib.diag(x, 1), x.diag(-2), x[0].diag(2), x[0].diag(-1)), real(3, 4)),
        case("bitwise-methods", lambda a, b: (a.bitwise_and(b), a.bitwise_or(b), a.bitwise_xor(b), a.bitwise_not()), ints(5), ints(5)),
        case("tensor-types", lambda x: (x.type(lib.LongTensor), x.long().type(lib.FloatTensor)), real(5).fixed),
        case("activations", lambda x: (F.selu(x), F.hardsigmoid(x), F.hardswish(x)), real(33, low=-5, high=5)),
        case("patches", lambda x: (F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), F.unfold(x[0], 2), F.pixel_shuffle(x, 2)), real(2, 8, 3, 4)),
        case("distances", lambda a, b, c: (F.pairwise_distance(a, b, 1), F.triplet_margin_loss(a, b, c, swap=True)), real(6, 3), real(6, 3), real(6, 3)),
        case("draws", lambda x: (F.gumbel_softmax(x, 0.5), F.gumbel_softmax(x, hard=True, dim=1), F.dropout1d(x, 0.5)), real(2, 3, 4), is_random=True),
    ]
