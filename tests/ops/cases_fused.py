"""Fused ops. Where PyTorch lacks one, its formula is written out with PyTorch's ops."""

from functools import partial

from .case import case, flags, given, index, real

# One line a case.
# ruff: noqa: E501
# fmt: off


def cases(lib, F):
    is_ours = hasattr(F, "rotary_embedding")

    def attend(q, k, v, mask=None, past=0, window=None, is_causal=False, **options):
        if is_ours:
            return F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, past=past, window=window, **options)
        gaps = lib.arange(q.shape[-2])[:, None] + past - lib.arange(k.shape[-2])
        hidden = (gaps.abs() >= (window or 10**6)) | ((gaps < 0) & is_causal)
        bias = lib.zeros(gaps.shape).masked_fill(hidden, -lib.inf)
        if mask is not None:
            bias = bias + mask if mask.is_floating_point() else bias.masked_fill(~mask, -lib.inf)
        return F.scaled_dot_product_attention(q, k, v, bias, **options)

    def rotary(x, offset=0, base=10000.0):
        if is_ours:
            return F.rotary_embedding(x, offset, base)
        half = x.shape[-1] // 2
        angles = (lib.arange(x.shape[-2]) + offset)[:, None] * base ** (-lib.arange(half) / half)
        a, b = x.chunk(2, -1)
        return lib.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)

    def output_loss(x, w, labels, bias=None, **options):
        if is_ours:
            return F.linear_cross_entropy(x, w, labels, bias, **options)
        loss = F.cross_entropy(F.linear(x, w, bias).flatten(0, -2), labels.flatten(), **options)
        return loss.view(labels.shape) if loss.ndim else loss

    def qkv(*batch, queries, keys, width=4, values=None):
        return real(*batch, queries, width), real(*batch, keys, width), real(*batch, keys, values or width)

    def dropped(q, k, v, bias=None, past=0):
        return attend(q, k, v, bias, past, is_causal=True, dropout_p=0.3)

    return [
        case("attention-unequal", attend, *qkv(2, 2, queries=9, keys=70, values=8)),
        case("attention-past", partial(attend, is_causal=True, past=11), *qkv(2, queries=10, keys=21)),
        case("attention-past-on-device", lambda q, k, v, past: attend(q, k, v, None, past, is_causal=True), *qkv(2, queries=8, keys=30), given(5)),
        case("attention-past-one-query", lambda q, k, v, past: attend(q, k, v, None, past, 4, True), *qkv(2, queries=1, keys=30), given(17)),
        case("attention-window", partial(attend, window=5, is_causal=True), *qkv(2, queries=150, keys=150)),
        case("attention-window-both-ways", partial(attend, window=3, past=2), *qkv(2, queries=70, keys=66)),
        case("attention-bias", partial(attend, is_causal=True), *qkv(2, 3, queries=10, keys=12), real(3, 10, 12)),
        case("attention-key-mask", attend, *qkv(3, 2, queries=9, keys=6), given([[[[True, False] * 3]], [[[False] * 6]], [[[True] * 6]]])),
        case("attention-mask", attend, *qkv(2, 2, queries=9, keys=9), flags(9, 9, odds=0.4)),
        case("attention-shared-heads", partial(attend, enable_gqa=True, is_causal=True), real(2, 4, 9, 4), real(2, 2, 9, 4), real(2, 2, 9, 4)),
        case("attention-only-keys", attend, real(2, 8, 4).fixed, real(2, 5, 4), real(2, 5, 4).fixed),
        case("attention-in-blocks", partial(attend, is_causal=True), *qkv(1, 1, queries=300, keys=300, width=16)),
        case("attention-dropout-in-blocks", dropped, *qkv(2, queries=260, keys=9), is_random=True),
        case("attention-dropout-and-bias", dropped, *qkv(2, 2, queries=9, keys=11), real(9, 11), is_random=True),
        case("attention-everything", dropped, *qkv(2, queries=9, keys=11), real(9, 11), given(2), is_random=True),
        case("rotary", rotary, real(2, 3, 9, 8)),
        case("rotary-offset", lambda x, at: (rotary(x, 5, 100.0), rotary(x, at)), real(4, 6), given(12)),
        case("output-loss", output_loss, real(2, 5, 8), real(11, 8), index(11, 2, 5)),
        case("output-loss-options", lambda *xs: [output_loss(*xs, reduction=each, ignore_index=3, label_smoothing=0.1) for each in ("mean", "none")],
             real(9, 4), real(5, 4), index(5, 9), real(5)),
        case("output-loss-in-parts", output_loss, real(300, 4), real(1900, 4), index(1900, 300), real(1900)),
    ]
