"""Rarer ops that are composed of others, in-place forms, and PyTorch's further keywords."""

from .case import case, flags, given, index, ints, positive, real, tied, unit

INF, NAN = float("inf"), float("nan")
GAPS = given([[1.0, NAN, -2.0, 5.0], [NAN, 0.5, 3.0, NAN], [4.0, -1.0, 2.5, 7.0]])


# ruff: noqa: E501
# fmt: off
def cases(lib, F):
    def in_place_functions(x):
        y = x.clone().square_().log1p_().sin_().asin_().cos_().acos_().tan_().atan_().erf_().atanh_().exp2_().log2_()
        return y.expm1_().reciprocal_().log10_().copysign_(x).clip_(-9, 9), (x * 1).logit_().atan2_(x).fmod_(0.7).frac_(), (x * 9).trunc_()

    def in_place_tests(a, b):
        truths = [a.clone().eq_(b), a.clone().ne_(b), a.clone().lt_(b), a.clone().le_(b), a.clone().gt_(b), a.clone().ge_(b)]
        return lib.stack([*truths, a.clone().logical_and_(b).logical_xor_(a).logical_or_(b).logical_not_().bitwise_not_()])

    def in_place_products(x, m):
        y = x.clone().addmm_(m, m, beta=0.5).addr_(m[0], m[1]).cumsum_(0).renorm_(2, 0, 1.5).cumprod_(1)
        return y[None].baddbmm_(m[None], m[None]), m[0].clone().addmv_(x, m[1], alpha=2)

    def in_place_writes(x, i, source):
        y = x.clone().index_fill_(0, i[:1], 2.0).index_put_((i,), source, accumulate=True).masked_scatter_(x > 0, source)
        return y.scatter_reduce_(0, i[:, None].expand(4, 3), source, "sum").index_reduce_(0, i, source, "mean")

    def in_place_shapes(x):
        y = x * 2
        row = y[0]
        y.t_().unsqueeze_(0).transpose_(0, 2).squeeze_(2).mul_(3)
        return y, row

    def resized(x):
        return x.clone().resize_(2, 2), x.clone().resize_as_(x[0]), x.new_zeros(1).set_(x)

    def outs(x):
        values, indices = x.new_zeros(0), x.new_zeros(0, dtype=lib.int64)
        whole = x.clone()
        lib.add(whole[0], 1, out=whole[1])
        return whole, *lib.max(x, 1, out=(values, indices)), lib.arange(3, out=x.new_zeros(0))

    def formats(x):
        last = x.contiguous(memory_format=lib.channels_last)
        return last.permute(0, 2, 3, 1).view(-1), last.clone(memory_format=lib.contiguous_format).view(-1), x.to(memory_format=lib.channels_last)

    def draws(x):
        return x.clone().exponential_(2.0), x.clone().log_normal_(0.0, 0.5), x.clone().cauchy_().atan(), x.clone().random_(3, 9), lib.randint_like(x, 5)

    return [
        case("hyperbolic", lambda x, y: (lib.asinh(x), lib.acosh(y)), given([-1e12, -3.0, -1e-4, 0.5, 40.0]), given([1.001, 2.0, 1e12]), atol=1e-9, rtol=2e-4),
        case("pairs", lambda a, b: lib.stack([lib.hypot(a, b), lib.copysign(a, b), lib.logaddexp2(a, b), lib.ldexp(a, b.detach().round()), lib.rsub(a, b, alpha=2), lib.deg2rad(a), lib.rad2deg(b) / 50]), real(5), real(5)),
        case("signs", lambda x: (lib.stack([lib.signbit(x), lib.isposinf(x), lib.isneginf(x)]), lib.heaviside(x, x + 0.5)), given([-INF, -1.0, -0.0, 0.0, 2.0, INF]).fixed),
        case("nextafter", lambda a, b: lib.nextafter(a, b), given([1.0, 1.0, -3.7, 1e-20, INF, 2.0]).fixed, given([2.0, 0.0, 0.0, 1.0, 0.0, 2.0]).fixed, rtol=0, atol=0),
        case("skipping-nan", lambda x: (lib.fmax(x[0], x[1]), lib.fmin(x[0], x[1]), lib.nansum(x, 1), lib.nanmean(x), *lib.nanmedian(x, 1)), GAPS),
        case("quantiles", lambda x: (lib.nanquantile(x, 0.4, 1), x[2].quantile(0.5, interpolation="nearest"), x[2].quantile(0.5, interpolation="midpoint")), GAPS.fixed),
        case("running", lambda x: (*lib.cummax(x, 1), *lib.cummin(x, 1), lib.logcumsumexp(x, 1)), tied(2, 5)),
        case("order", lambda x, n: (*lib.kthvalue(x, 2), *lib.aminmax(x.detach(), dim=0), *lib.mode(n)), real(3, 5), ints(3, 7, low=0, high=3)),
        case("histc", lambda x: (lib.histc(x, 4, -1, 1), lib.histc(x, 3), *lib.histogram(x, 4, density=True)), real(40).fixed),
        case("integrals", lambda y, x: (lib.trapezoid(y, x), lib.cumulative_trapezoid(y, dx=0.5, dim=0), *lib.gradient(y, spacing=[x.detach().cumsum(0)], dim=1, edge_order=2)), real(3, 5), positive(5)),
        case("covariance", lambda x, w: (lib.cov(x, aweights=w), lib.corrcoef(x), lib.dist(x, w, 3), lib.renorm(x, 2, 0, 2.5)), real(3, 6), positive(6).fixed),
        case("scatter-extremes", lambda x, i, s: (lib.scatter_reduce(x, 1, i, s, "amax"), x.scatter_reduce(1, i, s, "amin", include_self=False)), tied(2, 4), index(4, 2, 6), tied(2, 6)),
        case("scatter-totals", lambda x, i, s: (x.scatter_reduce(1, i, s, "prod"), lib.index_reduce(x, 1, i[0], s, "mean", include_self=False)), real(2, 4), index(4, 2, 6), real(2, 6)),
        case("by-position", lambda x, i, m: (lib.index_put(x, (i,), x[0], True), lib.index_fill(x, 1, i, 2.0), lib.masked_scatter(x, m, x), lib.take(x, i), *lib.unravel_index(i, (2, 2))), real(3, 4), index(3, 5), flags(4)),
        case("read-back", lambda n: (lib.argwhere(n), *lib.unique(n, True, True, True, 0), *lib.unique_consecutive(n, True, True), n.repeat_interleave(n[:, 0], 0), n[True]), ints(6, 2, low=0, high=2), compiles=False),
        case("joins", lambda x: (lib.dstack([x, x]), lib.column_stack([x, x[:, 0]]), lib.block_diag(x, x[0]), lib.atleast_1d(x[0, 0]), lib.atleast_2d(x[0]), lib.atleast_3d(x), lib.ravel(x), x.new_ones(lib.broadcast_shapes((2, 1), 3))), real(2, 3)),
        case("splits", lambda x: (*lib.tensor_split(x, 3, 1), *lib.hsplit(x, [1]), *lib.vsplit(x, 2), lib.as_strided(x.flatten().clone(), (3, 3), (2, 1))), real(2, 4)),
        case("turns", lambda x: (lib.flipud(x), lib.fliplr(x), lib.rot90(x, 3), lib.diagflat(x, 1), lib.diag_embed(x, -1, 0, 2)), real(2, 3)),
        case("tables", lambda x: (lib.cartesian_prod(x, x[:2]), lib.combinations(x, 2), lib.tril_indices(3, 4, -1), lib.triu_indices(3, 2), lib.logspace(-1, 2, 4), lib.vander(x.detach())), real(3)),
        case("products", lambda a, b: (lib.tensordot(a, b, ([0], [0])), lib.inner(a, b), lib.kron(a, b), lib.cross(a, b, 1), lib.einsum(a, [0, 1], b, [2, 1], [0, 2])), real(2, 3), real(2, 3)),
        case("shifted-products", lambda x, m: (lib.addmv(x, m, x, beta=2), lib.addr(m, x, x), lib.addbmm(m, m[None], m[None], alpha=2)), real(3), real(3, 3)),
        case("in-place-functions", in_place_functions, unit(5).fixed, rtol=2e-4),
        case("in-place-tests", in_place_tests, ints(9, low=0, high=3), ints(9, low=0, high=3)),
        case("in-place-products", in_place_products, real(3, 3).fixed, real(3, 3).fixed),
        case("in-place-writes", in_place_writes, real(4, 3).fixed, index(4, 4), real(4, 3).fixed),
        case("in-place-shapes", in_place_shapes, real(2, 3)),
        case("resized", lambda x: resized(x.contiguous()), real(2, 3).fixed, compiles=False),
        case("outs", outs, real(2, 3).fixed, compiles=False),
        case("formats", formats, real(2, 3, 2, 2)),
        case("draws", draws, real(6).fixed, is_random=True, rtol=5e-4),
    ]
