"""Registers the library's own layers. In a spec the batch always comes first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ... import nn
from .. import layers
from ..gpt import GPT
from ..pretrained import FAMILIES
from . import pytorch_sources
from .registry import Expression, Shapes, register_layer
from .translation import pytorch_definitions

ROWS, TOKENS, SEQUENCE, SIGNAL, IMAGE = "N, C", "N, T", "N, T, C", "N, C, L", "N, C, H, W"


def _register(family: str, *classes: type[nn.Module], layouts: Sequence[str] = (), **defaults: Any) -> None:
    for layer in classes:
        register_layer(layer, family, layouts=layouts, defaults=defaults)


def _line(template: str) -> Expression:
    def write(inputs: Sequence[str], arguments: Mapping[str, Any], library: str) -> str:
        return template.format(inputs[0], all=", ".join(inputs), library=library, **arguments)

    return write


def _operator(sign: str) -> Expression:
    return lambda inputs, arguments, library: f" {sign} ".join(inputs)


def _key_width(shapes: Shapes) -> int | None:
    return shapes[1][-1] if shapes[1][-1] != shapes[0][-1] else None


def _value_width(shapes: Shapes) -> int | None:
    return _key_width([shapes[0], shapes[2]])


def register_all() -> None:
    """Called once, when `models` is imported."""
    _register("linear", nn.Linear, out_features=16)
    _register("linear", nn.Embedding, embedding_dim=32)
    register_layer(layers.PiecewiseLinear, "linear", pytorch_source=pytorch_sources.PIECEWISE_LINEAR)
    _register("activation", nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.LeakyReLU, nn.ELU)
    _register("activation", nn.PReLU, nn.Softplus, nn.LogSigmoid, nn.Mish, nn.ReLU6, nn.Hardtanh, nn.GLU)
    _register("activation", nn.Softmax, nn.LogSoftmax, dim=-1)
    _register("convolution", nn.Conv1d, nn.ConvTranspose1d, layouts=[SIGNAL], out_channels=16, kernel_size=3)
    _register("convolution", nn.Conv2d, nn.ConvTranspose2d, layouts=[IMAGE], out_channels=16, kernel_size=3)
    _register("pooling", nn.MaxPool1d, nn.AvgPool1d, layouts=[SIGNAL], kernel_size=2)
    _register("pooling", nn.MaxPool2d, nn.AvgPool2d, layouts=[IMAGE], kernel_size=2)
    _register("pooling", nn.AdaptiveAvgPool1d, nn.AdaptiveMaxPool1d, layouts=[SIGNAL], output_size=1)
    _register("pooling", nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d, layouts=[IMAGE], output_size=1)
    _register("norm", nn.LayerNorm, nn.RMSNorm)
    register_layer(layers.FeatureNorm, "norm", layouts=[ROWS], pytorch_source=pytorch_sources.FEATURE_NORM)
    _register("norm", nn.GroupNorm, num_groups=1)
    _register("norm", nn.BatchNorm1d, layouts=[ROWS, SIGNAL])
    _register("norm", nn.BatchNorm2d, layouts=[IMAGE])
    _register("norm", nn.InstanceNorm1d, layouts=[SIGNAL])
    _register("norm", nn.InstanceNorm2d, layouts=[IMAGE])
    _register("dropout", nn.Dropout)
    _register("dropout", nn.Dropout2d, layouts=[IMAGE])
    _register("recurrent", nn.LSTM, nn.GRU, nn.RNN, layouts=[SEQUENCE], hidden_size=32, batch_first=True)
    _register("recurrent", nn.LSTMCell, nn.GRUCell, layouts=[ROWS], hidden_size=32)
    _register("attention", nn.TransformerEncoderLayer, layouts=[SEQUENCE], nhead=2, batch_first=True)
    register_layer(
        nn.MultiheadAttention,
        "attention",
        layouts=[SEQUENCE],
        defaults={"num_heads": 2, "batch_first": True, "need_weights": False},
        infer={"kdim": _key_width, "vdim": _value_width},
    )
    register_layer(
        layers.PositionEmbedding,
        "attention",
        layouts=[SEQUENCE],
        pytorch_source=pytorch_sources.POSITION_EMBEDDING,
    )
    register_layer(GPT, "attention", layouts=[TOKENS], pytorch_source=pytorch_sources.GPT)
    for family in FAMILIES.values():
        if family.takes != "prompts":
            register_layer(
                family.layer,
                "encoder",
                layouts=[IMAGE if family.takes == "images" else TOKENS],
                infer={"vocab_size": None},  # a text encoder brings its own tokenizer
                pytorch_source=pytorch_definitions,
            )

    _register("shape", nn.Flatten, nn.Identity)
    _register("shape", nn.Upsample, layouts=[SIGNAL, IMAGE], scale_factor=2)
    _register("shape", nn.Unflatten, dim=1, unflattened_size=(1, -1))
    _register("shape", nn.ZeroPad1d, layouts=[SIGNAL], padding=1)
    _register("shape", nn.ZeroPad2d, layouts=[IMAGE], padding=1)
    register_layer(
        layers.Reshape,
        "shape",
        defaults={"shape": (-1,)},
        expression=_line("{0}.reshape(len({0}), *{shape})"),
    )
    register_layer(layers.Transpose, "shape", expression=_line("{0}.transpose({dim0}, {dim1})"))
    register_layer(layers.Select, "shape", expression=_line("{0}.select({dim}, {index})"))
    register_layer(layers.Mean, "pooling", expression=_line("{0}.mean({dim})"))
    _register("merge", nn.CosineSimilarity)
    register_layer(layers.Add, "merge", expression=_operator("+"))
    register_layer(layers.Subtract, "merge", expression=_operator("-"))
    register_layer(layers.Multiply, "merge", expression=_operator("*"))
    register_layer(layers.Concat, "merge", expression=_line("{library}.cat([{all}], {dim})"))
