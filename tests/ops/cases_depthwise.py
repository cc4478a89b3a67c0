"""Depthwise convolution, and the layers around it in a MobileNet. `test_depthwise.py` has more."""

from .case import case, given, positive, real

# One line a case.
# ruff: noqa: E501
# fmt: off


def cases(lib, F):
    def frozen_norm(x, mean, variance, weight, bias):
        return F.batch_norm(x, mean, variance, weight, bias), F.batch_norm(x[:, :, 0], mean, variance, eps=0.1)

    return [
        case("strided", lambda x, w: F.conv2d(x, w, None, 2, 2, 1, 4), real(2, 4, 9, 16), real(4, 1, 5, 5)),
        case("multiplied", lambda x, w: F.conv1d(x, w, None, 3, 4, 2, 3), real(2, 3, 19), real(6, 1, 4)),
        case("batch_norm-without-gradients", frozen_norm, *(x.fixed for x in [real(2, 3, 4), real(3), positive(3), real(3), real(3)])),
        case("activations-at-their-corners", lambda x: (F.hardswish(x), F.relu6(x.detach())), given([-7.0, -3.0, -1.5, 0.0, 2.5, 3.0, 6.0, 7.0])),
    ]
