"""Matrix products, einsum, convolution and attention."""

from .case import case, flags, given, ints, positive, real

# One line a case.
# ruff: noqa: E501
# fmt: off
MATMULS = {  # rows, inner, columns
    "tiny": (1, 1, 1), "odd": (7, 13, 5), "fours": (12, 20, 36), "tiles": (64, 32, 128), "past-tiles": (65, 17, 67),
    "one-row": (1, 128, 65), "one-column": (130, 33, 1), "outer": (33, 1, 20), "tall": (1030, 4, 2),
    "long-inner": (3, 5001, 2), "no-inner": (2, 0, 3), "no-rows": (0, 4, 3), "large": (68, 132, 60),
    "large-odd": (67, 131, 61),
}
EINSUMS = {
    "ij,jk->ik": [(3, 4), (4, 5)], "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)], "ij->ji": [(2, 3)],
    "ii": [(4, 4)], "bii->bi": [(2, 3, 3)], "i,j": [(3,), (4,)], "ij,ij->": [(3, 4), (3, 4)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)], "bi,oij,bj->bo": [(2, 3), (5, 3, 4), (2, 4)], "ab,cd->ca": [(2, 3), (4, 2)],
}


def cases(lib, F):
    attend = F.scaled_dot_product_attention

    def causal(q, k, v):
        return attend(q, k, v, is_causal=True)

    def qkv(*batch, queries, keys, width, values=None):
        return real(*batch, queries, width), real(*batch, keys, width), real(*batch, keys, values or width)

    def conv(rank, **options):
        return lambda *tensors: getattr(F, f"conv{rank}d")(*tensors, **options)

    def packed_heads(x):
        return causal(*(part.unflatten(-1, (2, 8)).transpose(1, 2) for part in x.split(16, -1)))

    return [
        *(case(f"matmul-{name}", lib.matmul, real(m, k), real(k, n)) for name, (m, k, n) in MATMULS.items()),
        *(each for name in ["odd", "tiles", "large"] for m, k, n in [MATMULS[name]] for each in [
            case(f"matmul-{name}-left-transposed", lambda a, b: a.T @ b, real(k, m), real(k, n)),
            case(f"matmul-{name}-right-transposed", lambda a, b: a @ b.T, real(m, k), real(n, k)),
            case(f"matmul-{name}-both-transposed", lambda a, b: a.T @ b.T, real(k, m), real(n, k)),
        ]),
        case("matmul-offset", lambda a, b: a[1:, 1:17] @ b[2:18, 3:], real(17, 20), real(19, 19)),
        case("matmul-with-itself", lambda a: a @ a.T, real(9, 8)),
        case("matmul-expanded", lambda a, b: a.expand(8, 12) @ b.expand(12, 4), real(12), real(12, 1)),
        case("matmul-batched", lib.matmul, real(3, 2, 16, 8), real(3, 2, 8, 20)),
        case("matmul-batched-odd", lambda a, b: lib.bmm(a, b.mT), real(5, 7, 3), real(5, 9, 3)),
        case("matmul-heads", lambda a, b: a.transpose(1, 2) @ b.permute(0, 2, 3, 1), real(2, 16, 3, 8), real(2, 16, 3, 8)),
        case("matmul-broadcast", lib.matmul, real(2, 1, 3, 4), real(5, 4, 2)),
        case("matmul-batch-by-matrix", lambda a, b: (a @ b, b.T @ a.mT), real(2, 3, 4), real(4, 5)),
        case("matmul-6d", lib.matmul, real(2, 1, 3, 2, 2, 3), real(1, 2, 1, 2, 3, 2)),
        case("matmul-vectors", lambda a, v: (a @ v, v @ a, v @ v, a[0] @ v), real(2, 5, 5), real(5)),
        case("matmul-integers", lib.mm, ints(5, 7, low=-9999, high=9999), ints(7, 3, low=-9999, high=9999)),
        case("dot", lib.dot, positive(70001), positive(70001)),
        case("outer", lib.outer, real(3), real(5)),
        case("addmm", lambda c, a, b: (lib.addmm(c, a, b), c.addmm(a, b, beta=0.5, alpha=2)), real(5), real(3, 4), real(4, 5)),
        case("baddbmm", lambda c, a, b: lib.baddbmm(c, a, b, beta=0, alpha=0.5), real(3, 1).fixed, real(2, 3, 4), real(2, 4, 5)),
        case("trace", lib.trace, real(3, 4)),
        case("cdist", lambda a, b: (lib.cdist(a, b), lib.cdist(a, a, p=1)), real(2, 5, 3), real(4, 3)),
        case("linear", F.linear, real(2, 5, 12), real(7, 12), real(7)),
        case("linear-aligned", F.linear, real(32, 16), real(64, 16), real(64)),
        case("linear-vector", F.linear, real(3), real(2, 3)),
        *(case(f"einsum-{equation}", lambda *xs, equation=equation: lib.einsum(equation, *xs), *(real(*s) for s in shapes))
          for equation, shapes in EINSUMS.items()),
        # Convolution
        case("conv1d", F.conv1d, real(2, 3, 11), real(4, 3, 3), real(4)),
        case("conv1d-options", conv(1, stride=2, padding=3, dilation=2, groups=2), real(2, 4, 13), real(6, 2, 3)),
        case("conv1d-unbatched-same", conv(1, padding="same"), real(2, 9), real(3, 2, 5)),
        case("conv2d", conv(2, padding=1), real(2, 4, 8, 8), real(16, 4, 3, 3), real(16)),
        case("conv2d-odd", conv(2, padding="valid"), real(3, 1, 9, 7), real(5, 1, 4, 2), real(5)),
        case("conv2d-stride", conv(2, stride=(2, 3), padding=(1, 2)), real(2, 3, 10, 9), real(4, 3, 3, 3)),
        case("conv2d-dilation", conv(2, dilation=(2, 1), padding="same"), real(1, 2, 7, 6), real(3, 2, 3, 3)),
        case("conv2d-groups", conv(2, groups=2), real(2, 6, 5, 5), real(4, 3, 2, 2)),
        case("conv2d-depthwise", conv(2, groups=3, padding=1), real(2, 3, 5, 5), real(3, 1, 3, 3)),
        case("conv2d-pointwise", conv(2, stride=2), real(2, 20, 6, 6), real(9, 20, 1, 1)),
        case("conv2d-pooled", lambda *tensors: F.avg_pool2d(F.conv2d(*tensors, padding=1).tanh(), 2), real(2, 3, 6, 6), real(8, 3, 3, 3), real(8)),
        case("conv2d-empty-batch", F.conv2d, real(0, 2, 4, 4), real(3, 2, 3, 3)),
        case("conv_transpose1d", lambda *tensors: F.conv_transpose1d(*tensors, 3, 1, 2, 2, 2), real(4, 5), real(4, 3, 3), real(6)),
        case("conv_transpose2d", lambda *tensors: F.conv_transpose2d(*tensors, stride=2, padding=1), real(2, 3, 4, 5), real(3, 2, 4, 4), real(2)),
        # Attention
        case("attention", attend, *qkv(2, 3, queries=5, keys=7, width=6, values=3)),
        case("attention-causal", causal, *qkv(2, 2, queries=64, keys=64, width=16)),
        case("attention-causal-odd", causal, *qkv(3, queries=19, keys=19, width=5)),
        case("attention-causal-more-keys", causal, *qkv(2, queries=3, keys=6, width=4)),
        case("attention-causal-more-queries", causal, *qkv(2, queries=6, keys=3, width=4)),
        case("attention-one-query", attend, *qkv(1, 2, queries=1, keys=301, width=8)),
        case("attention-packed-heads", packed_heads, real(2, 12, 48)),
        case("attention-scale", lambda q, k, v: attend(q, k, v, scale=-0.7), *qkv(queries=4, keys=4, width=3)),
        case("attention-mask", attend, *qkv(2, 2, queries=5, keys=9, width=4), flags(2, 1, 5, 9, odds=0.7)),
        case("attention-masked-row", attend, *qkv(2, queries=2, keys=3, width=4), given([[False] * 3, [True, False, True]])),
        case("attention-bias", attend, *qkv(2, 3, queries=4, keys=6, width=4), real(3, 4, 6)),
        case("attention-shared-heads", lambda q, k, v: attend(q, k, v, enable_gqa=True), real(2, 4, 3, 4), real(2, 2, 5, 4), real(2, 2, 5, 4)),
        case("attention-broadcast", attend, real(2, 3, 4, 4), real(2, 1, 5, 4), real(2, 1, 5, 4)),
        case("attention-only-values", attend, real(2, 3, 4).fixed, real(2, 5, 4).fixed, real(2, 5, 4)),
    ]
