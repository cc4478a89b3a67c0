"""Norms, pooling and losses."""

from functools import partial

from .case import case, given, index, positive, real, tied, unit

# One line a case.
# ruff: noqa: E501
# fmt: off
NORMED_ROWS = {"short": (70, 3), "aligned": (2, 8, 128), "odd": (5, 259), "long": (2, 5003)}
LOGITS = {"two": (70, 2), "aligned": (16, 64), "odd": (33, 65), "long": (3, 5003)}
REDUCTIONS = ["mean", "sum", "none"]


def cases(lib, F):
    def batch_norm(x, mean, variance, *affine, training=True):
        mean, variance = mean.clone(), variance.clone()
        return F.batch_norm(x, mean, variance, *affine, training=training, momentum=0.3), mean, variance

    def reduced(loss, **options):
        return lambda *tensors: [loss(*tensors, reduction=each, **options) for each in REDUCTIONS]

    return [
        *(case(f"layer_norm-{name}", lambda x, w, b: F.layer_norm(x, w.shape, w, b), real(*s), real(s[-1]), real(s[-1]))
          for name, s in NORMED_ROWS.items()),
        *(case(f"rms_norm-{name}", lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), real(*s), real(s[-1]))
          for name, s in NORMED_ROWS.items()),
        case("norms-plain", lambda x: (F.layer_norm(x, (3, 4), eps=0.1), F.rms_norm(x, (4,))), real(2, 3, 4)),
        case("layer_norm-no-bias", lambda x, w: F.layer_norm(x, (3, 4), w), real(2, 3, 4), real(3, 4)),
        case("layer_norm-far-from-zero", lambda x: F.layer_norm(x, (64,)), real(3, 64, low=1000, high=1010), rtol=3e-4),
        case("layer_norm-constant", lambda x: F.layer_norm(x, (4,)), given([[2.0] * 4])),
        case("layer_norm-empty", lambda x, w: F.layer_norm(x, (4,), w), real(0, 4), real(4)),
        case("group_norm", lambda x, w, b: F.group_norm(x, 2, w, b), real(3, 6, 5, 2), real(6), real(6)),
        case("group_norm-plain", lambda x: F.group_norm(x, 1), real(3, 5)),
        case("batch_norm", batch_norm, real(4, 3, 5, 7), real(3).fixed, positive(3).fixed, real(3), real(3)),
        case("batch_norm-features", batch_norm, real(300, 8), real(8).fixed, positive(8).fixed),
        case("batch_norm-eval", partial(batch_norm, training=False), real(2, 3, 4), real(3).fixed, positive(3).fixed, real(3), real(3)),
        case("normalize", lambda x: (F.normalize(x), F.normalize(x, 1, 0), F.normalize(x * 0, eps=0.5)), real(3, 5)),
        case("cosine_similarity", lambda x, y: (F.cosine_similarity(x, y), F.cosine_similarity(x, y, 0)), real(3, 5), real(5)),
        # Pooling
        case("max_pool1d", lambda x: F.max_pool1d(x, 3, 2, 1, return_indices=True), real(2, 3, 10)),
        case("max_pool2d", lambda x: F.max_pool2d(x, 2), real(2, 3, 8, 8)),
        case("max_pool2d-ties", lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), tied(2, 2, 7, 6)),
        case("max_pool2d-options", lambda x: F.max_pool2d(x, (2, 3), (2, 2), (1, 0), (2, 1), True), real(3, 8, 8, high=-1)),
        case("avg_pool1d", lambda x: F.avg_pool1d(x, 3, 2, 1, True, False), real(2, 3, 10)),
        case("avg_pool2d", lambda x: F.avg_pool2d(x, 2), real(2, 3, 7, 8)),
        case("avg_pool2d-options", lambda x: (F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 2, divisor_override=3)), real(2, 6, 8)),
        case("adaptive_avg_pool1d", lambda x: (F.adaptive_avg_pool1d(x, 3), F.adaptive_avg_pool1d(x, 9)), real(2, 2, 7)),
        case("adaptive_avg_pool2d", lambda x: (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, None))), real(2, 3, 7, 4)),
        case("adaptive_max_pool1d", lambda x: F.adaptive_max_pool1d(x, 4, return_indices=True), real(2, 2, 10)),
        case("adaptive_max_pool2d", lambda x: F.adaptive_max_pool2d(x, (3, 2), return_indices=True), real(2, 2, 7, 6)),
        case("interpolate-nearest", lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, (7, 3))), real(2, 2, 3, 5)),
        case("interpolate-bilinear", lambda x: [F.interpolate(x, (7, 4), None, "bilinear", aligned) for aligned in (False, True)], real(2, 2, 3, 5)),
        case("interpolate-linear", lambda x: F.interpolate(x, scale_factor=1.7, mode="linear"), real(2, 2, 5)),
        # Losses
        *(case(f"cross_entropy-{name}", F.cross_entropy, real(n, classes, low=-5, high=5), index(classes, n))
          for name, (n, classes) in LOGITS.items()),
        case("cross_entropy-ignored", reduced(F.cross_entropy, ignore_index=-1), real(4, 5), given([1, -1, 4, -1])),
        case("cross_entropy-all-ignored", F.cross_entropy, real(2, 3), given([-100, -100])),
        case("cross_entropy-smoothed", reduced(F.cross_entropy, label_smoothing=0.2, ignore_index=2), real(9, 4), index(4, 9), positive(4).fixed),
        case("cross_entropy-image", reduced(F.cross_entropy), real(2, 4, 3, 2), index(4, 2, 3, 2)),
        case("cross_entropy-one", F.cross_entropy, real(5), index(5)),
        case("cross_entropy-probabilities", reduced(F.cross_entropy, label_smoothing=0.1), real(3, 4), unit(3, 4), positive(4).fixed),
        case("nll_loss", reduced(F.nll_loss, ignore_index=0), real(9, 4), index(4, 9), positive(4).fixed),
        case("mse_loss", reduced(F.mse_loss), real(5, 3), real(5, 3)),
        case("l1_loss", reduced(F.l1_loss), tied(5, 3), tied(5, 3)),
        case("huber_loss", reduced(F.huber_loss, delta=0.7), real(5, 3), real(5, 3)),
        case("smooth_l1_loss", lambda x, y: [F.smooth_l1_loss(x, y, beta=beta) for beta in (0.0, 1.5)], real(15), real(15)),
        case("bce", reduced(F.binary_cross_entropy), unit(5, 3), unit(5, 3), positive(3).fixed),
        case("bce_with_logits", reduced(F.binary_cross_entropy_with_logits), real(5, 3, low=-9, high=9), unit(5, 3)),
        case("bce_with_logits-weighted", lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, w, pos_weight=w + 1),
             tied(5, 3), unit(5, 3).fixed, positive(3).fixed),
        case("kl_div", lambda x, y: (F.kl_div(x, y, reduction="batchmean"), F.kl_div(x, y, reduction="none", log_target=True)), real(5, 3), unit(5, 3)),
        case("kl_div-zeros", partial(F.kl_div, reduction="sum"), real(3), given([0.0, 1.0, 0.0]).fixed),
        case("dropout-off", lambda x: (F.dropout(x, 0.5, training=False), F.dropout(x, 0.0), F.dropout(x, 1.0)), real(5)),
    ]
