"""`torchvision.ops`: boxes, and two layers. A box is (left, top, right, bottom) unless a format is named."""

from __future__ import annotations

import math

import numpy as np

from ...core import Tensor
from ...core.ops.checks import expect_choice
from ...core.ops.creation import ones, tensor, zeros
from ...core.ops.joining import cat
from ...core.ops.random import rand
from ...errors import ShapeError
from ...ir.dtypes import int64
from ...nn import Module
from .transforms import as_probability

__all__ = [
    "box_area", "box_convert", "box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou",
    "nms", "FrozenBatchNorm2d", "StochasticDepth", "stochastic_depth",
]  # fmt: skip

_FORMATS = ("xyxy", "xywh", "cxcywh")


def _halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    if boxes.shape[-1:] != (4,):
        raise ShapeError(f"expected boxes of shape (..., 4), got shape {boxes.shape}")
    return boxes[..., :2], boxes[..., 2:]


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = high - low
    return sides[..., 0] * sides[..., 1]


def box_area(boxes: Tensor) -> Tensor:
    return _area(*_halves(boxes))


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Between two corners ("xyxy"), a corner and a size ("xywh"), and the middle and a size ("cxcywh")."""
    expect_choice("box_convert", "in_fmt", in_fmt, _FORMATS)
    expect_choice("box_convert", "out_fmt", out_fmt, _FORMATS)
    if in_fmt == out_fmt:
        return boxes.clone()
    low, high = _halves(boxes)
    if in_fmt != "xyxy":
        low, high = (low, low + high) if in_fmt == "xywh" else (low - high / 2, low + high / 2)
    if out_fmt == "xyxy":
        return cat([low, high], -1)
    return cat([low if out_fmt == "xywh" else (low + high) / 2, high - low], -1)


class _Pairs:
    """Each of N boxes with each of M others."""

    def __init__(self, first: Tensor, second: Tensor) -> None:
        (low, high), (other_low, other_high) = _halves(first.unsqueeze(-2)), _halves(second.unsqueeze(-3))
        start = low.maximum(other_low)
        shared = _area(start, high.minimum(other_high).maximum(start))
        self.union = _area(low, high) + _area(other_low, other_high) - shared
        self.iou = shared / self.union
        self.hull = low.minimum(other_low), high.maximum(other_high)
        self.offset, self.sides = (
            (low + high - other_low - other_high) / 2,
            (high - low, other_high - other_low),
        )

    def distance_iou(self, eps: float) -> Tensor:
        return self.iou - (self.offset**2).sum(-1) / (((self.hull[1] - self.hull[0]) ** 2).sum(-1) + eps)


def box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Intersection over union, (N, M)."""
    return _Pairs(boxes1, boxes2).iou


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou`, less the share of the enclosing box that neither covers."""
    pairs = _Pairs(boxes1, boxes2)
    return pairs.iou - 1 + pairs.union / _area(*pairs.hull)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`box_iou`, less the squared distance of the middles over the enclosing box's squared diagonal."""
    return _Pairs(boxes1, boxes2).distance_iou(eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """`distance_box_iou`, less a term for the difference in aspect ratio."""
    pairs = _Pairs(boxes1, boxes2)
    first, second = ((each[..., 0] / each[..., 1]).atan() for each in pairs.sides)
    unlike = (2 / math.pi * (first - second)) ** 2
    return pairs.distance_iou(eps) - (unlike / (1 - pairs.iou + unlike + eps)).detach() * unlike


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that no better one overlaps too much, best first. It chooses on the host."""
    if boxes.ndim != 2 or scores.shape != boxes.shape[:1]:
        raise ShapeError(f"nms: expected boxes (N, 4) and scores (N,), got {boxes.shape} and {scores.shape}")
    on_host, waiting, kept = boxes.detach().cpu(), np.argsort(-np.array(scores), kind="stable"), []
    while len(waiting):
        kept.append(waiting[0])
        overlaps = np.array(box_iou(on_host[waiting[:1]], on_host[waiting[1:]])[0])
        waiting = waiting[1:][~(overlaps > iou_threshold)]
    return tensor(kept, dtype=int64, device=boxes.device)


class FrozenBatchNorm2d(Module):
    """Batch norm whose statistics, weight and bias are all fixed buffers."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        for name, make in {"weight": ones, "bias": zeros, "running_mean": zeros, "running_var": ones}.items():
            self.register_buffer(name, make(num_features))

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return x * scale.view(-1, 1, 1) + (self.bias - self.running_mean * scale).view(-1, 1, 1)


def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Zeroes each "row", or the whole "batch", with probability `p`, and scales up the rest."""
    expect_choice("stochastic_depth", "mode", mode, ("batch", "row"))
    if not as_probability(p) or not training:
        return input
    shape = [len(input) if mode == "row" else 1] + [1] * (input.ndim - 1)
    kept = (rand(shape, device=input.device) >= p).to(input.dtype)
    return input * (kept / (1 - p) if p < 1 else kept)


class StochasticDepth(Module):
    """`stochastic_depth`, in training."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)
