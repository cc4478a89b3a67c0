"""Arithmetic, comparisons, logic, casts, activations and their in-place forms."""

from .case import case, flags, given, ints, positive, real, tied, unit

# One line a case.
# ruff: noqa: E501
# fmt: off
ANYWHERE = ["neg", "abs", "sign", "floor", "ceil", "trunc", "round", "frac", "square", "exp", "exp2", "expm1",
            "sin", "cos", "atan", "sinh", "cosh", "tanh", "sigmoid", "erf", "relu"]
ABOVE_ZERO = ["reciprocal", "sqrt", "rsqrt", "log", "log2", "log10", "log1p"]


def updated(x, y):
    x = x.clone()
    x += y
    x *= y
    x -= 0.5
    x /= y
    x **= 2
    return x


def updated_integers(x, y):
    x = x.clone()
    x //= y
    x |= y
    x ^= 5
    x &= 29
    x %= 7
    return x


def cases(lib, F):
    nonzero = given([[3], [-4], [1], [-1], [7]])
    return [
        *(case(name, getattr(lib, name), real(3, 7)) for name in ANYWHERE),
        *(case(name, getattr(lib, name), positive(3, 7)) for name in ABOVE_ZERO),
        *(case(name, getattr(lib, name), real(3, 7, low=-0.95, high=0.95)) for name in ["tan", "asin", "acos"]),
        *(case(name, getattr(lib, name), real(3, 1, 5), real(4, 1)) for name in ["add", "sub", "mul", "atan2"]),
        case("add-aligned", lib.add, real(16, 64), real(16, 64)),
        case("add-bias", lib.add, real(33, 20), real(20)),
        case("add-long", lib.add, real(70001), real(70001)),
        case("add-0d", lib.add, real(), real()),
        case("add-empty", lib.add, real(2, 0), real(2, 1)),
        case("add-alpha", lambda x, y: (x.add(y, alpha=3), x.sub(y, alpha=0.5)), real(5), real()),
        case("mul-6d", lib.mul, real(2, 1, 3, 1, 2, 3), real(1, 3, 1, 2, 1, 3)),
        case("mul-offset", lambda x: x[1:9] * x[3:11], real(12)),
        case("mul-expanded", lambda x: x.expand(4, 3, 8) * x, real(3, 1)),
        case("div", lib.div, real(3, 5), positive(5)),
        case("div-rounded", lambda x, y: [x.div(y, rounding_mode=m) for m in ("floor", "trunc")], real(9), unit(9)),
        case("floor_divide", lib.floor_divide, real(3, 5).fixed, given([0.7, -0.3, 1.1, -2.0, 0.5]).fixed),
        case("remainder", lib.remainder, real(3, 5), given([0.7, -0.3, 1.1, -2.0, 0.5])),
        case("fmod", lib.fmod, real(3, 5), given([0.7, -0.3, 1.1, -2.0, 0.5])),
        case("pow", lib.pow, positive(3, 5), real(5)),
        case("pow-numbers", lambda x: (x**2, x**3, x**0.5, x**-1, x**0, 2**x), positive(7)),
        case("numbers-on-the-left", lambda x: (1 + x, 1 - x, 3 * x, 2 / x, -x, +x, abs(x)), positive(6)),
        case("maximum-ties", lambda x, y: (lib.maximum(x, y), lib.max(x, y)), tied(4, 6), tied(6)),
        case("minimum-ties", lambda x, y: (lib.minimum(x, y), lib.min(x, y)), tied(4, 6), tied(6)),
        case("clamp", lambda x: (x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(0.5), x.clamp(1, -1)), tied(19)),
        case("clamp-tensors", lib.clamp, real(4, 5), real(5, high=0), real(4, 1, low=0)),
        case("lerp", lambda x, y, w: (lib.lerp(x, y, w), x.lerp(y, 0.3)), real(3, 4), real(4), unit(3, 1)),
        case("addcmul", lambda x, y, z: lib.addcmul(x, y, z, value=0.3), real(5), real(5), real(2, 1)),
        case("addcdiv", lambda x, y, z: lib.addcdiv(x, y, z, value=-2), real(5), real(5), positive(2, 1)),
        case("where", lib.where, flags(3, 1, 5), real(4, 5), real(3, 4, 1)),
        case("where-numbers", lambda c, x: (x.where(c, 0.5), lib.where(c, 2, x), lib.where(c, 1, 0)), flags(7), real(7)),
        case("masked_fill", lambda x, m, v: (x.masked_fill(m, -3), x.masked_fill(m, v)), real(3, 5), flags(5), real()),
        case("round-halves", lib.round, given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 8388609.0])),
        case("round-decimals", lambda x: x.round(decimals=1), real(9)),
        case("kinks-at-zero", lambda x: (x.abs(), x.relu(), x.sign(), F.leaky_relu(x), F.elu(x)), tied(15)),
        # Comparisons and logic
        case("compare", lambda x, y: (x.eq(y), x.ne(y), x.lt(y), x.le(y), x.gt(y), x.ge(y)), tied(3, 5), tied(5)),
        case("compare-integers", lambda x, y: (x == y, x != 0, x < y, x <= 0.5, x > y, x >= 1), ints(13), ints(13)),
        case("compare-booleans", lambda x, y: (x == y, x != y, x < y, x == 1), flags(7), flags(7)),
        case("isclose", lambda x, y: lib.isclose(x, y, atol=0.6), real(15), real(15)),
        case("equal", lambda x: lib.tensor([x.equal(x + 0), x.equal(x + 1), x.allclose(x + 1e-9), x.allclose(-x)]),
             positive(5), compiles=False),
        case("logical", lambda x, y: (x.logical_and(y), x.logical_or(y), x.logical_xor(y), x.logical_not()), tied(9), flags(9)),
        case("bitwise-booleans", lambda x, y: (x & y, x | y, x ^ y, ~x, x + y, x * y), flags(3, 3), flags(3)),
        case("bitwise", lambda x, y: [lib.bitwise_and(x, y), lib.bitwise_or(x, y), lib.bitwise_xor(x, y), lib.bitwise_not(x)],
             ints(9), ints(9)),
        # Integers and casts
        case("integers", lambda x, y: (x + y, x - y, x * y, -x, x.abs(), x.sign(), x.maximum(y), x.clamp(0, 3)), ints(11), ints(11)),
        case("integer-division", lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x / y), ints(9), nonzero),
        case("integer-division-by-numbers", lambda x: (x // 4, x // -3, x % 4, x % -3), ints(19)),
        case("integer-pow", lambda x, y: (x**y, x**3, 2**y), ints(11, low=-4, high=5), ints(11, low=0, high=6)),
        case("promotion", lambda x, n, b: (x * n, n + b, b * 0.5, x - b.float(), n * 1.5, b + 1), real(5), ints(5), flags(5)),
        case("functions-of-integers", lambda n: (n.sqrt(), n.exp(), n.floor(), n.relu(), n.isnan()), ints(5, low=0)),
        case("casts", lambda x, n, b: (x.long(), x.bool(), n.float(), n.bool(), b.float(), b.int()), real(7), ints(7), flags(3)),
        case("casts-by-example", lambda x, n: (n.type_as(x), x.to(n), x.type(lib.bool), n.to(lib.float32)), real(3), ints(3)),
        case("detach", lambda x: x * x.detach(), real(5)),
        # Activations
        case("F.relu", F.relu, real(4, 8)),
        case("leaky_relu", lambda x: F.leaky_relu(x, 0.2), real(3, 7)),
        case("elu", lambda x: F.elu(x, 1.5), real(3, 7)),
        case("gelu", F.gelu, real(5, 9, low=-5, high=5)),
        case("gelu-tanh", lambda x: F.gelu(x, approximate="tanh"), real(4, 16, low=-5, high=5)),
        case("silu", F.silu, real(3, 7, low=-6, high=6)),
        case("softplus", lambda x: (F.softplus(x), F.softplus(x, beta=2, threshold=3)), real(21, low=-6, high=6)),
        case("logsigmoid", F.logsigmoid, real(3, 7, low=-6, high=6)),
        case("hardtanh", lambda x: (F.hardtanh(x), F.relu6(x * 3), F.relu6(x * 1, inplace=True)), tied(19)),
        case("mish", F.mish, real(3, 7, low=-6, high=6)),
        case("glu", lambda x: (F.glu(x), F.glu(x, 0)), real(2, 6)),
        case("activations-in-place", lambda x: [f(x * 1, inplace=True) for f in (F.relu, F.leaky_relu, F.elu, F.silu)], real(9)),
        # In place
        case("augmented", updated, real(3, 5), positive(5)),
        case("augmented-integers", updated_integers, ints(5, 9), nonzero),
        case("in-place-arithmetic", lambda x, y: x.clone().add_(y, alpha=2).sub_(1).mul_(y).div_(y + 1).pow_(2), real(7), positive(7)),
        case("in-place-fused", lambda x, y: x.clone().addcmul_(y, y, value=2).addcdiv_(x, y).lerp_(y, 0.25), real(7), positive(7)),
        case("in-place-clamps", lambda x, m: x.clone().clamp_(-1.5, 1.5).clamp_min_(-1).clamp_max_(1).masked_fill_(m, 3), real(15), flags(15)),
        case("in-place-integers", lambda n: n.clone().floor_divide_(2).remainder_(5).bitwise_or_(8).bitwise_xor_(3).bitwise_and_(14), ints(9)),
        case("in-place-signs", lambda x: [x.clone().neg_(), x.clone().abs_(), x.clone().sign_(), x.clone().relu_()], real(7)),
        case("in-place-rounding", lambda x: [x.clone().floor_(), x.clone().ceil_(), x.clone().round_(), x.clone().nan_to_num_()], real(7)),
        case("in-place-roots", lambda x: [x.clone().sqrt_(), x.clone().rsqrt_(), x.clone().log_()], positive(7)),
        case("in-place-curves", lambda x: [x.clone().exp_(), x.clone().tanh_(), x.clone().sigmoid_()], real(7)),
        case("in-place-fills", lambda x, y: [x.clone().copy_(y), x.clone().fill_(2), x.clone().zero_()], real(3, 5), real(5)),
    ]
