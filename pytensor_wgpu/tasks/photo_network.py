"""The default model for classes of photos that have no pretrained encoder."""

from __future__ import annotations

import math

from ..data import Dataset
from .base import DefaultModel, Layers
from .networks import COSINE_DECAY, can_choose_weights

# No flip, which would turn a class such as "left" into another. The others are small, and favour no side.
USUAL_CHANGES = "shift,scale,light"


def has_photo_classes(data: Dataset) -> bool:
    """Not amounts: any augmentation would spoil one such as a position, a size or a shade."""
    return bool(data.details.get("photos") and data.classes and len(data.output_shape) == 1)


def photo_cnn(data: Dataset) -> DefaultModel:
    layers: Layers = []
    side, channels = min(data.input_shape[1:]), 16
    while side > 4 or not layers:
        name = f"conv{len(layers) // 4 + 1}"
        layers += [
            {"type": "Conv2d", "name": name, "out_channels": channels, "kernel_size": 3, "padding": 1},
            *["BatchNorm2d", "ReLU", {"type": "MaxPool2d", "kernel_size": 2}],
        ]
        side, channels = side // 2, min(2 * channels, 64)
    # Quarters of the picture, not all of it, so that a class may depend on where something is.
    layers[-1] = {"type": "AdaptiveAvgPool2d", "output_size": 2}
    output = {
        "type": "Linear",
        "name": "output",
        "out_features": data.output_shape[0],
        "weight_init": "zeros",
    }
    layers += ["Flatten", {"type": "Dropout", "p": 0.3}, output]
    examples = len(data.train)
    settings = COSINE_DECAY | {
        "steps": min(max(100 * math.ceil(40 * examples / 32 / 100), 200), 4000),
        "lr": 1e-3 if examples < 200 else 3e-3,
        "warmup": 30,
        "weight_decay": 0.05,
        # A few photos are soon learnt by heart, and give no reason to be sure of a new one.
        "label_smoothing": round(min(16 / examples, 0.5), 2),
        "augment": USUAL_CHANGES,
        "val_batches": 16,
    }
    settings |= {} if can_choose_weights(data) else {"keep": "last", "patience": None}
    return DefaultModel("cnn", "Convolutions with batch norm, on augmented photos.", layers, settings)
