"""float16. PyTorch computes each case in float32 from the rounded inputs, and rounds the results."""

from .case import case, given, index, real

# One line a case.
# ruff: noqa: E501
# fmt: off
ROUNDINGS = [0.0, -0.0, 1.0, 1 + 2**-11, 1 + 3 * 2**-11, 65504.0, 65519.0, 65520.0, -1e9, 2**-14, 2**-24, 2**-25, 3 * 2**-25, 1e-10, float("inf"), float("nan")]


def cases(lib, F):
    is_ours = hasattr(lib, "shards")

    def halved(name, function, *inputs):
        def in_half(*tensors):
            given = [(x.half() if is_ours else x.half().float()) if x.is_floating_point() else x for x in tensors]
            results = function(*given)
            results = results if isinstance(results, tuple) else (results,)
            assert not is_ours or {each.dtype for each in results} == {lib.float16}
            return [each.half().float() for each in results]

        return case(name, in_half, *inputs, rtol=4e-3)

    def assigned(x, y):
        x = x.clone()
        x[1:, 1::2] = y
        return x

    def scaled(x):
        return x.to(lib.float16, scale=1024).to(lib.float32, scale=1 / 512) if is_ours else (x * 1024).half().float() / 512

    return [
        case("rounding", lambda x: (x.half(), x[:15].half().float()), given(ROUNDINGS).fixed, rtol=0, atol=0),
        case("shapes", lambda a, b, c: (a.half(), b.half(), c.half(), c.half()[1, 2:]), real().fixed, real(3).fixed, real(3, 5).fixed, rtol=0, atol=0),
        case("casts", lambda x: (x.half().long(), x.half().bool(), x.long().half()), real(7, low=-99, high=99).fixed, rtol=0, atol=0),
        case("scaled-cast", scaled, real(9, low=-1e-6, high=1e-6), rtol=1e-3),
        halved("arithmetic", lambda x, y: (x + y, x - y, x * y, x * 3, x.exp()), real(3, 5), real(5)),
        halved("aligned", lambda x, y: F.gelu(x * y), real(6, 8), real(8)),
        halved("matmul", lib.matmul, real(7, 13), real(13, 5)),
        halved("linear", F.linear, real(2, 16, 24), real(12, 24), real(12)),
        halved("matmul-long", lib.matmul, real(2, 3000), real(3000, 3)),
        halved("softmax", lambda x: x.softmax(-1), real(5, 7)),
        halved("sums", lambda x: (x.sum(), x.sum(0), x.amax(1)), real(9, 7)),
        halved("sums-past-the-range", lambda x: (x.mean(), x.std()), real(3000, low=500, high=900)),
        halved("steps-past-the-range", lambda x: (x.sinh(), x.cosh(), (x * 8).round(decimals=3)), given([-11.5, 11.25, 11.5]).fixed),
        halved("formulas-past-the-range", lambda x, y: (x.addcmul(y, y, value=1e-3), x.addcdiv(y, x / 1024, value=1e-3), (y * -128).add(y, alpha=256), lib.baddbmm(x, y, y.mT, alpha=0.01)), given([[[0.5, 2.0]]]).fixed, given([[[300.0, 400.0], [280.0, 500.0]]]).fixed),
        halved("pools-past-the-range", lambda x: (F.avg_pool2d(x, 5), F.adaptive_avg_pool1d(x.flatten(1), 2)), real(1, 5, 5, low=6000, high=9000)),
        halved("composed", lambda x: (x.logit(), x.atanh(), F.interpolate(x, 7, mode="linear")), real(1, 2, 3, low=0.1, high=0.4)),
        halved("views", lambda x: (x.T.contiguous(), x.reshape(5, 3), x[1:, ::2] * 1), real(3, 5)),
        halved("cat", lambda x, y: lib.cat([x, y, x], 1), real(3, 1), real(3, 3)),
        halved("assignment", assigned, real(3, 5), real(2, 2)),
        halved("embedding", F.embedding, index(7, 11), real(7, 3)),
        halved("layer_norm", lambda x, w, b: F.layer_norm(x, (8,), w, b), real(5, 8, low=-400, high=400), real(8), real(8)),
        halved("attention", lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), *[real(2, 9, 4, low=-1, high=1)] * 3),
        halved("conv2d", F.conv2d, real(2, 3, 5, 5), real(4, 3, 3, 3), real(4)),
        halved("cross_entropy", F.cross_entropy, real(6, 5), index(5, 6)),
        halved("dropout", lambda x: F.dropout(x, 0.3), real(5, 7))._replace(is_random=True),
    ]
