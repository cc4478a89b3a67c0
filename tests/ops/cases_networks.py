"""Volumes, resampling, bags of ids, and the less usual activations and losses."""

from functools import partial

from .case import case, given, index, positive, real, tied

# One line a case.
# ruff: noqa: E501
# fmt: off
SIGNS = given([1, -1, -1, 1])


def cases(lib, F):
    def unpooled(pool, unpool, x, *window):
        return unpool(*pool(x, *window, return_indices=True), *window, output_size=x.shape)

    def instance_norm(x, mean, variance, *affine):
        mean, variance = mean.clone(), variance.clone()
        return F.instance_norm(x, mean, variance, *affine, momentum=0.3), mean, variance, F.instance_norm(x, mean, variance, use_input_stats=False)

    def renormed(ids, weight):
        weight = weight.clone()
        return F.embedding(ids, weight, max_norm=1.5), weight

    def attention(x, memory, weight, bias, out, mask):
        return F.multi_head_attention_forward(x, memory, memory, 4, 2, weight, bias, None, None, True, 0.0, out, None, attn_mask=mask)

    def ctc(logits, targets, **options):
        return F.ctc_loss(logits.log_softmax(2), targets, (5, 3, 2), (3, 0, 2), **options)

    return [
        # Volumes
        case("conv3d", lambda x, w, b: F.conv3d(x, w, b, (2, 1, 1), (1, 0, 1), (1, 2, 1), 2), real(2, 4, 4, 5, 3), real(2, 2, 3, 2, 2), real(2)),
        case("conv_transpose3d", lambda x, w, b: F.conv_transpose3d(x, w, b, (2, 1, 1), (1, 0, 1), (1, 1, 0), 2, (1, 2, 1)), real(2, 2, 3, 2, 3), real(2, 2, 3, 2, 2), real(4)),
        case("max_pool3d", lambda x: F.max_pool3d(x, 2, (1, 2, 2), (1, 0, 0), 1, True, True), tied(2, 2, 3, 5, 4)),
        case("avg_pool3d", lambda x: F.avg_pool3d(x, (3, 2, 2), 2, (1, 0, 1), True, False), real(2, 4, 5, 4)),
        case("adaptive_pool3d", lambda x: (F.adaptive_avg_pool3d(x, (2, None, 1)), *F.adaptive_max_pool3d(x, 2, True)), real(1, 2, 3, 2, 4)),
        case("max_unpool", lambda x: (unpooled(F.max_pool1d, F.max_unpool1d, x[0], 3, 2), unpooled(F.max_pool2d, F.max_unpool2d, x, 2), unpooled(F.max_pool3d, F.max_unpool3d, x[None], 2)), real(1, 2, 4, 5)),
        case("lp_pool", lambda x: (F.lp_pool1d(x, 2, 2), F.lp_pool2d(x, 1.5, 2, 1)), positive(2, 3, 4)),
        # Patches and resampling
        case("fold", lambda x: F.fold(x, (4, 5), (2, 3), 1, (1, 0), (2, 1)), real(2, 12, 9)),
        case("unshuffles", lambda x: (F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)), real(1, 6, 2, 4)),
        case("interpolate-bicubic", lambda x: (F.interpolate(x, (7, 3), mode="bicubic"), F.interpolate(x, None, (0.6, 1.5), "bicubic", False, True, True)), real(1, 2, 6, 5)),
        case("interpolate-area", lambda x: (F.interpolate(x, 3, mode="area"), F.interpolate(x, 4, mode="nearest-exact")), real(1, 2, 7)),
        case("grid_sample", lambda x, grid: F.grid_sample(x, grid, align_corners=False), real(2, 2, 3, 4), real(2, 2, 3, 2, low=-1.4, high=1.4)),
        case("grid_sample-bicubic", lambda x, grid: F.grid_sample(x, grid, "bicubic", "reflection", True), real(1, 2, 3, 4), real(1, 2, 3, 2)),
        case("affine_grid", lambda theta: F.affine_grid(theta, (2, 1, 3, 4), False), real(2, 2, 3)),
        # Layers
        case("bilinear", F.bilinear, real(2, 3), real(2, 4), real(5, 3, 4), real(5)),
        case("embedding-renormed", renormed, index(4, 7), real(5, 3)),
        case("embedding_bag", lambda ids, w, offsets: [F.embedding_bag(ids, w, offsets, mode=mode, padding_idx=1) for mode in ("mean", "max")], given([3, 1, 0, 4, 4, 2, 1]), real(5, 3), given([0, 3, 3, 6])),
        case("instance_norm", instance_norm, real(2, 3, 5), real(3).fixed, positive(3).fixed, real(3), real(3)),
        case("local_response_norm", lambda x: F.local_response_norm(x, 4, 0.5), real(2, 5, 3)),
        case("multi_head_attention", attention, real(3, 2, 4), real(5, 2, 4), real(12, 4, low=-1, high=1), real(12), real(4, 4), real(3, 5).fixed, rtol=2e-4),
        case("activations", lambda x, w: (F.celu(x, 0.5), F.prelu(x, w), F.rrelu(x), F.threshold(x, 0.2, -1.0), F.softsign(x), F.tanhshrink(x), F.hardshrink(x), F.softshrink(x), F.softmin(x, 1)), real(4, 3), real(3)),
        case("draws", lambda x: (F.dropout3d(x), F.alpha_dropout(x, 0.3, True), F.feature_alpha_dropout(x, 0.3, True), F.rrelu(x, training=True)), real(3, 4, 2, 1, 2), is_random=True),
        # Losses
        case("weighted-errors", lambda x, y, w: [loss(x, y, weight=w) for loss in (F.mse_loss, F.l1_loss, F.huber_loss)], real(5), real(5), positive(5).fixed),
        case("signed-margins", lambda x, y, t: (F.margin_ranking_loss(x[:, 0], y[:, 0], t, 0.3), F.hinge_embedding_loss(x[:, 1], t), F.cosine_embedding_loss(x, y, t, -0.2), F.soft_margin_loss(x[:, 2], t.float())), real(4, 3), real(4, 3), SIGNS),
        case("class-margins", lambda x, t, w: (F.multi_margin_loss(x, t[:, 0], 2, 0.8, w), F.multilabel_margin_loss(x, t), F.multilabel_soft_margin_loss(x, (t > 0).float(), w)), real(2, 4), given([[3, 0, -1, 1], [2, -1, 0, 0]]), positive(4).fixed),
        case("distances", lambda a, b, c: (F.pdist(a), F.triplet_margin_with_distance_loss(a, b, c, distance_function=F.cosine_similarity)), real(4, 3), real(4, 3), real(4, 3)),
        case("likelihoods", lambda x, t, v: (F.poisson_nll_loss(x, t, full=True), F.gaussian_nll_loss(x, t, v, True, 1.0)), real(4, 3), positive(4, 3).fixed, positive(4)),
        case("ctc_loss", partial(ctc, zero_infinity=True), real(5, 3, 4), given([[1, 1, 2], [3, 0, 0], [2, 2, 0]])),
    ]
