"""The default models for classes and for amounts. Each is cheap enough for a software adapter."""

from __future__ import annotations

import math
from typing import Any

from ..data import Dataset
from .base import DefaultModel, Layers

_MAX_BINNED_INPUTS = 128  # wider tables are mostly categories and words, which bins only slow down
_FEWEST_TO_CHOOSE_BY = 200  # validation examples. Fewer would choose the best weights by luck
FEATURE_NORM = {"type": "FeatureNorm", "name": "norm"}
COSINE_DECAY: dict[str, Any] = {"schedule": "cosine", "final_lr_share": 0.01}


def network_for(data: Dataset) -> DefaultModel:
    if data.encoder:
        return _on_encoder(data)
    return _cnn(data) if len(data.input_shape) == 3 else _mlp(data)


def can_choose_weights(data: Dataset) -> bool:
    return len(data.validation) >= _FEWEST_TO_CHOOSE_BY


def _steps_for(examples: int, batch_size: int, epochs: int, fewest: int, most: int) -> int:
    return min(max(100 * math.ceil(epochs * examples / batch_size / 100), fewest), most)


def linear(width: int | str, name: str | None = None) -> dict[str, Any]:
    return {"type": "Linear", **({"name": name} if name else {}), "out_features": width}


def _head(data: Dataset) -> Layers:
    last = linear(math.prod(data.output_shape), "output")
    reshape = {"type": "Reshape", "shape": list(data.output_shape)}
    return [last] if len(data.output_shape) == 1 else [last, reshape]


def _mlp(data: Dataset) -> DefaultModel:
    examples = len(data.train)
    settings = dict(COSINE_DECAY)
    if data.kind == "points":
        hidden: Layers = [linear(16, "hidden1"), "Tanh", linear(16, "hidden2"), "Tanh"]
        settings |= {"steps": 2000, "lr": 0.02}
    else:
        width, batch_size = (128, 128) if examples > 10_000 else (64, 32)
        hidden = [linear(width, "hidden1"), "ReLU", linear(width, "hidden2"), "ReLU"]
        steps = _steps_for(examples, batch_size, 20, 400, 5000)
        settings |= {"steps": steps, "batch_size": batch_size, "lr": 3e-3, "weight_decay": 0.1}
    if {each["type"] for each in data.preprocessor.fields()} == {"text"}:
        # Rare words soon make a model too sure of itself, and its loss rises before its accuracy has peaked.
        hidden, settings = [{"type": "Dropout", "p": 0.5}, *hidden], settings | {"batch_size": 128}
    shape = data.input_shape
    flat: Layers = [] if len(shape) == 1 else [{"type": "Reshape", "shape": [math.prod(shape)]}]
    return DefaultModel("mlp", "Two hidden layers.", [*flat, *hidden, *_head(data)], settings)


def table_regressor(data: Dataset) -> DefaultModel:
    """A linear map, plus a network for what that misses. The L1 penalty drops columns that tell nothing."""
    examples, (inputs,), (outputs,) = len(data.train), data.input_shape, data.output_shape
    width = 128 if examples > 10_000 else 64
    first: dict[str, Any] = {"type": "PiecewiseLinear", "name": "bins", "lr_factor": 0.5}
    if is_wide := inputs > _MAX_BINNED_INPUTS:  # among so many, some input of a new row is often far out
        first = {"type": "Hardtanh", "name": "clipped", "min_val": -6, "max_val": 6}
    layers: Layers = [
        first,
        *[linear(width, "hidden1"), "ReLU", linear(width, "hidden2"), "ReLU", linear(outputs, "output")],
        linear(outputs, "linear") | {"from": "clipped" if is_wide else "x", "weight_init": "zeros"},
        {"type": "Add", "name": "prediction", "from": ["output", "linear"]},
    ]
    settings = COSINE_DECAY | {
        "steps": 600 if examples < 1000 else _steps_for(examples, 128, 30, 1200, 5000),
        "batch_size": 128,
        "lr": 0.025,
        "beta2": 0.99,
        "weight_decay": 0.1,
        "l1": float(f"{min(max(1.1 / examples, 0.025 / math.sqrt(examples)), 0.01):.2g}"),
        "warmup": 50,
    }
    if examples < 5000:  # a few validation rows would pick the early, noisy weights by luck
        settings |= {"validate_every": 100}
    return DefaultModel("mlp", "A linear map, plus two hidden layers.", layers, settings)


def _on_encoder(data: Dataset) -> DefaultModel:
    assert data.encoder is not None
    encoder = {"type": data.encoder.layer, "name": "encoder", **data.encoder.arguments}
    layers: Layers = [
        encoder | {"weight_init": "pretrained", "frozen": True},
        FEATURE_NORM | {name: x for name, x in data.encoder.arguments.items() if name == "other_inputs"},
        *linear_head(data),
    ]
    about = "A frozen pretrained encoder, and a linear head."
    return DefaultModel(data.encoder.layer, about, layers, head_settings(data))


def linear_head(data: Dataset) -> Layers:
    """For features that `FEATURE_NORM` has scaled. It starts from knowing nothing."""
    first, *others = _head(data)
    return [first | {"weight_init": "zeros"}, *others]


def head_settings(data: Dataset) -> dict[str, Any]:
    """Trains such a head to the minimum of its penalised loss, so that it need not be stopped in time."""
    examples = len(data.train)
    return COSINE_DECAY | {
        "steps": _steps_for(examples, 32, 20, 300, 5000),
        "optimizer": "adam",  # whose weight decay is a true L2 penalty
        "lr": 0.05,
        "weight_decay": float(f"{(0.01 if data.classes else 0.2) / examples:.2g}"),
        "tune_decay": "on",
        "patience": None,
        "keep": "best" if can_choose_weights(data) else "last",
    }


def _cnn(data: Dataset) -> DefaultModel:
    layers: Layers = []
    side, channels = min(data.input_shape[1:]), 8 if data.input_shape[0] == 1 else 16
    while side > 7 or not layers:
        convolution = {
            "type": "Conv2d",
            "name": f"conv{len(layers) // 3 + 1}",
            "out_channels": channels,
            "kernel_size": 3,
            "padding": 1,
        }
        layers += [convolution, "ReLU", *[{"type": "MaxPool2d", "kernel_size": 2}] * (side > 1)]
        side, channels = side // 2, min(2 * channels, 64)
    layers += ["Flatten", linear(64, "hidden"), "ReLU", *_head(data)]
    settings = COSINE_DECAY | {"lr": 5e-3, "weight_decay": 0.05, "warmup": 30, "val_batches": 16}
    settings["steps"] = _steps_for(len(data.train), 32, 4, 400, 4000)
    return DefaultModel("cnn", "Convolutions and pooling, down to 7 pixels a side.", layers, settings)
