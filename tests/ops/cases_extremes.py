"""Huge, tiny and non-finite values, where a shader's builtins part from IEEE arithmetic."""

from functools import partial
from math import inf, nan

from .case import case, given, real

# One line a case.
# ruff: noqa: E501
# fmt: off
LOWEST = -3.4028234663852886e38
HUGE = given([-1e30, -1000.0, -200.0, -88.0, -20.625, -13.24, 0.0, 13.24, 20.625, 88.0, 200.0, 1000.0, 1e30])
LARGE = given([-1e9, -1000.0, -20.625, -13.24, 0.0, 13.24, 20.625, 1000.0, 1e9])
TINY = given([-1e-3, -1e-7, -1e-20, 1e-20, 1e-7, 1e-3])
SPECIAL = given([nan, inf, -inf, 0.0, -0.0, 1.0, -1.0]).fixed
ROWS = given([[1.0, nan, 3.0, nan], [-inf, -inf, -inf, -inf], [2.0, inf, inf, -inf], [0.0, -0.0, -1.0, 0.0]]).fixed

near = partial(case, atol=1e-6)  # a tolerance that followed the mean magnitude would hide small results
relative = partial(case, atol=0)


def cases(lib, F):
    return [
        near("saturating", lambda x: (x.tanh(), x.sigmoid(), x.erf(), x.atan()), HUGE),
        near("softplus", lambda x: (F.softplus(x), F.logsigmoid(x), F.silu(x), F.elu(x)), HUGE),
        near("gelu", lambda x: (F.gelu(x), F.gelu(x, approximate="tanh")), LARGE),
        near("exp", lambda x: (x.exp(), x.expm1(), x.sinh(), x.cosh()), HUGE.fixed),
        relative("near-zero", lambda x: (x.expm1(), x.log1p(), x.tanh(), x.erf(), x.sinh(), x.sin(), x.asin()), TINY),
        near("sin-far-out", lambda x: (x.sin(), x.cos()), given([-1000.5, -31.0, 4.0, 7.0, 100.0, 2047.0, 10000.0])),
        near("log", lambda x: (x.log(), x.log1p(), x.sqrt(), x.rsqrt()), given([1e-30, 1e-6, 0.999, 1.0, 1.001, 1e30]).fixed),
        near("pow-negative-base", lambda x, y: (x**2, x**3, x**-2, x**y.detach()), given([-1.0, 2.0, -3.0]), given([[2.0], [3.0], [-1.0], [0.0]])),
        near("pow-zero-base", lambda x, y: (x**y, x**0, x**2.5), given([0.0, 0.0, 0.0, 2.0]), given([0.0, 1.0, 2.0, 0.0])),
        near("pow-special", lambda x, y: (x**y, x**0.3), SPECIAL, given([[0.0], [0.3], [-1.0], [2.0], [inf], [nan]]).fixed),
        near("special-tests", lambda x: (x.isnan(), x.isinf(), x.isfinite(), x.bool(), x.nan_to_num(), x.nan_to_num(1, 2, 3)), SPECIAL),
        near("special-comparisons", lambda x: [f(x, x[:, None]) for f in (lib.eq, lib.ne, lib.lt, lib.ge, lib.isclose)], SPECIAL),
        near("special-arithmetic", lambda x: [f(x, x[:, None]) for f in (lib.add, lib.sub, lib.mul, lib.div)], SPECIAL),
        near("special-maximum", lambda x: (x.maximum(x[:, None]), x.minimum(x[:, None]), x.clamp(-0.5, 0.5), x.relu()), SPECIAL),
        near("special-functions", lambda x: (x.exp(), x.log(), x.sqrt(), x.rsqrt(), x.log1p(), x.expm1(), x.sin()), SPECIAL),
        near("special-curves", lambda x: (x.tanh(), x.sigmoid(), x.erf(), x.floor(), x.round(), x.sign(), x.abs()), SPECIAL),
        near("special-numbers", lambda x: (x + inf, x * nan, x.clamp(max=inf), x > -inf, lib.full((2,), nan)), real(3).fixed),
        near("atan2-axes", lambda y, x: lib.atan2(y, x), given([0.0, 1.0, -1.0]).fixed, given([[0.0], [1.0], [-1.0]]).fixed),
        near("special-reductions", lambda x: (x.sum(1), x.amax(1), x.amin(1), x.logsumexp(1), x.cumsum(1)), ROWS),
        near("special-positions", lambda x: (x.argmax(1), x.argmin(1), *x.max(1)), ROWS),
        near("special-sort", lambda x: [*x.sort(dim=1, stable=True), *x.sort(dim=1, descending=True, stable=True)], ROWS),
        near("special-softmax", lambda x: (x.softmax(1), x.log_softmax(1)), ROWS),
        near("special-matmul", lambda x, y: x @ y, ROWS, given([[1.0, 0.0]] * 4).fixed),
        near("softmax-lowest", lambda x: (x.softmax(0), x.log_softmax(0), x.amax(), x.argmax()), given([LOWEST, LOWEST])),
        near("softmax-masked", lambda x, m: x.masked_fill(m, -inf).softmax(-1), real(2, 3), given([True, False, False])),
        near("cross_entropy-masked", F.cross_entropy, given([[1.0, -inf, 2.0], [1e4, -1e4, 0.0]]), given([0, 1])),
        near("bce-certain", partial(F.binary_cross_entropy_with_logits, reduction="none"), given([-200.0, 200.0, 200.0]), given([1.0, 0.0, 1.0])),
        relative("large-integers", lambda n: (n * 2, n + 1, n // 7, n % 768, n.sum(), n.amax(), n == 821892086), given([821892087, -1, -16777217])),
        relative("integer-limits", lambda n: (n.amax(), n.amin(), n.argmin(), n.sort()[0], n // 2, n % 10), given([2**31 - 1, -(2**31), 0])),
        relative("totals-that-wrap", lambda n: (n.sum(dtype=lib.int32), n.prod(dtype=lib.uint8), lib.cat([n, n[:1] * 0]).prod()), given([2**30 + 77] * 9)),
    ]
