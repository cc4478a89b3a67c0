"""The vision transformer (Dosovitskiy et al., 2020) and DINOv2 (Oquab et al., 2023), with timm's names."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

from ... import functional as F
from ... import nn
from ...core import Tensor
from ...core.ops.creation import ones, zeros
from ...core.ops.joining import cat
from ...errors import ArgumentError
from ...files import hub
from ...functional.multihead import attention_map
from ...typecheck import Range, shown
from .checks import Weights, check_arguments, read_config
from .encoder import Encoder
from .image_parts import (
    Activation,
    Channels,
    Classes,
    Epsilon,
    Side,
    expect_images,
    make_activation,
    one_side,
    read_activation,
    unwanted_head,
)
from .registry import Description, Family, register
from .timm_layout import TimmModel, architecture, read_timm_weights
from .transformers_layout import (
    describe_transformers,
    has_classifier,
    imagenet_processor,
    read_transformers_weights,
)

_Count = Annotated[int, Range(1, 64)]
_Tokens = Annotated[int, Range(0, 64)]
_Inner = Annotated[int, Range(1, 2**16)]
_Ratio = Annotated[float, Range(0, 64)]


class PatchEmbedding(nn.Module):
    """Turns each square of pixels into a token."""

    def __init__(self, in_channels: int, width: int, patch_size: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(in_channels, width, patch_size, patch_size)

    def forward(self, images: Tensor) -> Tensor:
        return self.proj(images).flatten(2).transpose(1, 2)


class PatchAttention(nn.Module):
    """Multi-head attention in which each token sees all."""

    def __init__(self, width: int, heads: int, qkv_bias: bool) -> None:
        super().__init__()
        self.head_shape = (heads, width // heads)
        self.qkv, self.proj = nn.Linear(width, 3 * width, qkv_bias), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (each.unflatten(-1, self.head_shape).transpose(1, 2) for each in self.qkv(x).chunk(3, -1))
        nn.report_attention(self, lambda: attention_map(q, k))
        return self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class PatchMLP(nn.Module):
    """Two linear layers. If it is gated, the first also gives a factor for each activation."""

    def __init__(self, width: int, inner: int, activation: str, is_gated: bool) -> None:
        super().__init__()
        self.is_gated = is_gated
        self.fc1, self.act = nn.Linear(width, 2 * inner if is_gated else inner), make_activation(activation)
        self.fc2 = nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_gated:
            return self.fc2(self.act(self.fc1(x)))
        gate, value = self.fc1(x).chunk(2, -1)
        return self.fc2(self.act(gate) * value)


class LayerScale(nn.Module):
    """A learned factor for each channel: `y = x * gamma`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class ViTLayer(nn.Module):
    """A pre-norm transformer block: attention and then an MLP, each added to its input."""

    def __init__(self, width: int, attn: nn.Module, mlp: nn.Module, layer_scale: bool, eps: float) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(width, eps), attn
        self.ls1 = LayerScale(width) if layer_scale else nn.Identity()
        self.norm2, self.mlp = nn.LayerNorm(width, eps), mlp
        self.ls2 = LayerScale(width) if layer_scale else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.ls1(self.attn(self.norm1(x)))
        return x + self.ls2(self.mlp(self.norm2(x)))


class ViT(Encoder):
    """An image encoder that is a transformer over square patches. The defaults are ViT-Tiny's.

    Maps images `(N, in_channels, H, W)` to features `(N, width)`, or with `num_classes` to logits. Its tokens
    are the class token, the registers, and then the patches row by row; `prefix_tokens` counts the first two.

        y = norm(blocks([class token, patches(x)] + positions))[0]

    Args:
        image_size: the side that the positions are learned for. For another they are resized bicubically,
            with or without `antialias`.
        mlp_size: by default four times `hidden_size`.
        prefix_positions: how many of the tokens before the patches have a position.
        pooling: the features are the class token, the patches' mean before the last norm, or both after it.
        pooler_size: without a classifier, `forward` ends in a linear layer of this width and tanh.
    """

    def __init__(
        self,
        patch_size: Annotated[int, Range(1, 128)] = 16,
        hidden_size: Channels = 192,
        depth: _Count = 12,
        heads: _Count = 3,
        num_classes: Classes = 0,
        image_size: Side = 224,
        in_channels: Channels = 3,
        mlp_size: _Inner | None = None,
        activation: Activation = "gelu",
        gated: bool = False,
        qkv_bias: bool = True,
        layer_scale: bool = False,
        norm_eps: Epsilon = 1e-6,
        registers: _Tokens = 0,
        prefix_positions: _Tokens = 1,
        antialias: bool = False,
        pooling: Literal["token", "mean", "token+mean"] = "token",
        pooler_size: Classes = 0,
    ) -> None:
        check_arguments(ViT, locals())
        super().__init__()
        self.patch_size, self.grid, self.prefix_tokens = patch_size, image_size // patch_size, 1 + registers
        self.prefix_positions, self.antialias, self.pooling = prefix_positions, antialias, pooling
        self.width = 2 * hidden_size if pooling == "token+mean" else hidden_size
        _check_sizes(self, hidden_size, heads, bool(num_classes and pooler_size))

        def tokens(count: int) -> nn.Parameter:
            table = nn.Parameter(zeros(1, count, hidden_size))
            nn.init.normal_(table, std=0.02)
            return table

        self.cls_token = tokens(1)
        self.reg_token = tokens(registers) if registers else None
        self.pos_embed = tokens(prefix_positions + self.grid**2)
        self.patch_embed, self.blocks = PatchEmbedding(in_channels, hidden_size, patch_size), nn.Sequential()
        for _ in range(depth):
            attn = PatchAttention(hidden_size, heads, qkv_bias)
            mlp = PatchMLP(hidden_size, mlp_size or 4 * hidden_size, activation, gated)
            self.blocks.append(ViTLayer(hidden_size, attn, mlp, layer_scale, norm_eps))
        self.add_module("fc_norm" if pooling == "mean" else "norm", nn.LayerNorm(hidden_size, norm_eps))
        self.head: nn.Module = nn.Linear(self.width, num_classes) if num_classes else nn.Identity()
        if pooler_size:
            self.head = nn.Sequential(nn.Linear(self.width, pooler_size), nn.Tanh())

    def embed(self, inputs: Tensor) -> Tensor:
        expect_images(self, inputs, self.patch_embed.proj.in_channels, self.patch_size)
        count, rows, columns = self.prefix_positions, *(side // self.patch_size for side in inputs.shape[2:])
        positions = self.pos_embed[:, count:]
        if (rows, columns) != (self.grid, self.grid):
            grid = positions.unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)
            grid = F.interpolate(grid, (rows, columns), mode="bicubic", antialias=self.antialias)
            positions = grid.flatten(2).transpose(1, 2)
        prefix = self.cls_token if self.reg_token is None else cat([self.cls_token, self.reg_token], 1)
        if count:
            prefix = prefix + F.pad(self.pos_embed[:, :count], (0, 0, 0, self.prefix_tokens - count))
        return cat([prefix.expand(inputs.shape[0], -1, -1), self.patch_embed(inputs) + positions], 1)

    def block_list(self) -> list[nn.Module]:
        return list(self.blocks)

    def finish(self, hidden: Tensor) -> Tensor:
        return hidden if self.pooling == "mean" else self.norm(hidden)

    def pool(self, feature_map: Tensor, inputs: Tensor) -> Tensor:
        if self.pooling == "token":
            return feature_map[:, 0]
        mean = feature_map[:, self.prefix_tokens :].mean(1)
        return self.fc_norm(mean) if self.pooling == "mean" else cat([feature_map[:, 0], mean], 1)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)


def _check_sizes(vit: ViT, hidden_size: int, heads: int, has_two_heads: bool) -> None:
    if hidden_size % heads:
        raise ArgumentError(f"ViT: heads={heads} must divide hidden_size={hidden_size}")
    if not vit.grid:
        raise ArgumentError(f"ViT: image_size must be at least patch_size={vit.patch_size}")
    if vit.prefix_positions > vit.prefix_tokens:
        raise ArgumentError(f"ViT: prefix_positions is at most 1 + registers, here {vit.prefix_tokens}")
    if has_two_heads:
        raise ArgumentError("ViT: give num_classes or pooler_size, not both")


# timm's architectures, as its own arguments.
_SIZES = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}
_PLAIN = {
    "vit_tiny": "16_224 16_384",
    "vit_small": "8_224 16_224 16_384 32_224 32_384 14_dinov2 14_reg4_dinov2",
    "vit_base": "8_224 16_224 16_384 32_224 32_384 14_dinov2 14_reg4_dinov2",
    "vit_large": "14_224 16_224 16_384 32_224 32_384 14_dinov2 14_reg4_dinov2",
    "deit_tiny": "16_224",
    "deit_small": "16_224",
    "deit_base": "16_224 16_384",
}
_TIMM = [f"{model}_patch{end}" for model, ends in _PLAIN.items() for end in ends.split()]
_TIMM_USUAL = {"class_token": True, "qk_norm": False, "pre_norm": False, "pos_embed": "learn"}


@dataclass(frozen=True)
class _TimmOptions:
    patch_size: Side | tuple[Side, Side] | None = None
    embed_dim: Channels | None = None
    depth: _Count | None = None
    num_heads: _Count | None = None
    mlp_ratio: _Ratio = 4.0
    qkv_bias: bool = True
    init_values: float | None = None
    reg_tokens: _Tokens | None = None
    no_embed_class: bool | None = None
    act_layer: str = "gelu"
    global_pool: Literal["token", "avg"] = "token"


def _describe_timm(files: hub.ModelFiles) -> Description:
    model = TimmModel(files, _TIMM)
    given = model.options(_TimmOptions, **_TIMM_USUAL)
    _, size, patch, *ends = model.architecture.split("_")
    hidden_size, depth, heads = _SIZES[size]
    hidden_size = given.embed_dim or hidden_size
    registers = 4 * ("reg4" in ends) if given.reg_tokens is None else given.reg_tokens
    is_patches_only = "reg4" in ends if given.no_embed_class is None else given.no_embed_class
    arguments = {
        "patch_size": one_side(files.name, given.patch_size or int(patch.removeprefix("patch"))),
        "hidden_size": hidden_size,
        "depth": given.depth or depth,
        "heads": given.num_heads or heads,
        "image_size": model.image_size,
        "mlp_size": None if given.mlp_ratio == 4 else int(hidden_size * given.mlp_ratio),
        "activation": read_activation(files.name, given.act_layer),
        "qkv_bias": given.qkv_bias,
        "layer_scale": "dinov2" in ends if given.init_values is None else bool(given.init_values),
        "registers": registers,
        "prefix_positions": 0 if is_patches_only else 1 + registers,
        "antialias": True,
        "pooling": "token" if given.global_pool == "token" else "mean",
    }
    return model.describe(ViT, arguments)


# The model types of transformers, each with the defaults in which it differs from `_TransformersConfig`.
_MODEL_TYPES: dict[str, dict[str, Any]] = {
    "vit": {"layer_norm_eps": 1e-12},
    "dinov2": {"patch_size": 14},
    "dinov2_with_registers": {},
}


@dataclass(frozen=True)
class _TransformersConfig:
    hidden_size: Channels = 768
    num_hidden_layers: _Count = 12
    num_attention_heads: _Count = 12
    image_size: Side | tuple[Side, Side] = 224
    patch_size: Side | tuple[Side, Side] = 16
    hidden_act: str = "gelu"
    layer_norm_eps: Epsilon = 1e-6
    qkv_bias: bool = True
    intermediate_size: _Inner = 3072  # ViT's. The next three are DINOv2's
    mlp_ratio: _Ratio = 4
    use_swiglu_ffn: bool = False
    num_register_tokens: _Tokens = 4


def _describe(files: hub.ModelFiles) -> Description:
    config = files.json(hub.CONFIG)
    if architecture(config):
        return _describe_timm(files)
    kind = config["model_type"]
    given = read_config(files.name, _MODEL_TYPES[kind] | config, _TransformersConfig)
    size = one_side(files.name, given.image_size)
    arguments = {
        "patch_size": one_side(files.name, given.patch_size),
        "hidden_size": given.hidden_size,
        "depth": given.num_hidden_layers,
        "heads": given.num_attention_heads,
        "image_size": size,
        "mlp_size": given.intermediate_size,
        "activation": read_activation(files.name, given.hidden_act),
        "qkv_bias": given.qkv_bias,
        "norm_eps": given.layer_norm_eps,
    }
    if kind == "vit":
        return describe_transformers(files, ViT, arguments, {"size": size})
    inner, pooling = (
        int(given.hidden_size * given.mlp_ratio),
        "token+mean" if has_classifier(files) else "token",
    )
    arguments |= {"mlp_size": inner, "layer_scale": True, "pooling": pooling}
    if given.use_swiglu_ffn:
        arguments |= {"mlp_size": (int(inner * 2 / 3) + 7) // 8 * 8, "activation": "silu", "gated": True}
    if kind == "dinov2_with_registers":
        arguments |= {"registers": given.num_register_tokens, "antialias": True}
    return describe_transformers(files, ViT, arguments, imagenet_processor(min(size, 224)))


def _with_pooler(files: hub.ModelFiles, description: Description) -> Description:
    """The config of a `ViTModel` does not say whether it has a pooler."""
    config = files.json(hub.CONFIG)
    if config.get("model_type") != "vit" or description.arguments.get("num_classes"):
        return description
    if (bias := files.weights().get("pooler.dense.bias")) is None:
        return description
    if (activation := config.get("pooler_act", "tanh")) != "tanh":
        raise ArgumentError(f"{files.name} has a pooler with {shown(activation)}; only tanh can be read")
    return replace(description, arguments=description.arguments | {"pooler_size": bias.size})


_STORED = {
    "cls_token": "embeddings.cls_token",
    "reg_token": "embeddings.register_tokens",
    "pos_embed": "embeddings.position_embeddings",
    "patch_embed.proj": "embeddings.patch_embeddings.projection",
    "norm": "layernorm",
    "head": "classifier",
    "head.0": "pooler.dense",
}
_STORED_IN_LAYER = {
    "attn.qkv": "attention.attention.query attention.attention.key attention.attention.value",
    "attn.proj": "attention.output.dense",
    "ls1.gamma": "layer_scale1.lambda1",
    "ls2.gamma": "layer_scale2.lambda1",
}
_STORED_IN_VIT = {
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}
_STORED_IF_GATED = {"mlp.fc1": "mlp.weights_in", "mlp.fc2": "mlp.weights_out"}


def _stored_as(in_layer: dict[str, str], ours: str) -> list[str]:
    if match := re.fullmatch(r"blocks\.(\d+)\.(.+)", ours):
        return [f"encoder.layer.{match[1]}.{each}" for each in in_layer.get(match[2], match[2]).split()]
    return [_STORED.get(ours, ours)]


def _weights(files: hub.ModelFiles, description: Description) -> Weights:
    config, arguments = files.json(hub.CONFIG), description.arguments
    skipped = unwanted_head(files, description, "head.", "classifier.")
    if architecture(config):
        return read_timm_weights(files, skipped)
    skipped += ("embeddings.mask_token",) + ("pooler.",) * (not arguments.get("pooler_size"))
    in_layer = _STORED_IN_LAYER | (_STORED_IF_GATED if arguments.get("gated") else {})
    in_layer |= _STORED_IN_VIT if config["model_type"] == "vit" else {}
    return read_transformers_weights(files, description, skipped, partial(_stored_as, in_layer))


def _recognises(config: dict[str, Any]) -> bool:
    return architecture(config).startswith(("vit_", "deit")) or str(config.get("model_type")) in _MODEL_TYPES


register(Family("ViT and DINOv2", ViT, "images", _recognises, _describe, _weights, complete=_with_pooler))
