"""Reads the GPT-2 family, as the transformers library saves it, into our `GPT`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from ...errors import ArgumentError
from ...files import hub
from ...schema import SchemaError, structure
from ...typecheck import Range
from ..gpt import GPT
from .registry import Description, Family, register

_ACTIVATIONS = {
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    "relu": "relu",
    "relu2": "relu2",
}
_MASK = re.compile(r"h\.\d+\.attn\.(masked_)?bias")  # older files hold the causal mask
_TRANSPOSED = re.compile(r"h\.\d+\.\w+\.c_\w+\.weight")  # stored in × out
_Size = Annotated[int, Range(1, 2**31 - 1)]
_Small = Annotated[float, Range(0, 2**31 - 1)]


@dataclass(frozen=True)
class _Config:
    """The numbers in config.json, with the defaults of transformers."""

    vocab_size: _Size = 50257
    n_positions: _Size = 1024
    n_layer: _Size = 12
    n_head: _Size = 12
    n_embd: _Size = 768
    n_inner: _Size | None = None
    resid_pdrop: _Small = 0.1
    layer_norm_epsilon: _Small = 1e-5


def read_pretrained(files: hub.ModelFiles) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The arguments of `GPT`, and its `state_dict` on the host."""
    arguments = gpt_arguments(files)
    stored = {key.removeprefix("transformer."): array for key, array in files.weights().items()}
    if arguments["tie_embeddings"] and "wte.weight" in stored:
        stored["lm_head.weight"] = stored["wte.weight"]
    elif arguments["tie_embeddings"] and "lm_head.weight" in stored:
        stored["wte.weight"] = stored["lm_head.weight"]
    weights = {
        key: array.T if _TRANSPOSED.fullmatch(key) else array
        for key, array in stored.items()
        if not _MASK.fullmatch(key) and key.partition(".")[0] in ("wte", "wpe", "h", "ln_f", "lm_head")
    }
    _check_weights(files.name, arguments, weights)
    _fold_attention_scale(files.json(hub.CONFIG), arguments, weights)
    return arguments, {
        key if key == "lm_head.weight" else f"transformer.{key}": x for key, x in weights.items()
    }


def gpt_arguments(files: hub.ModelFiles) -> dict[str, Any]:
    """The arguments of `GPT` that the model's config.json asks for."""
    config = files.json(hub.CONFIG)
    kind = config.get("model_type", "gpt2" if "n_embd" in config else None)
    if kind != "gpt2" or config.get("add_cross_attention"):
        raise ArgumentError(
            f"{files.name} is a model of the type {kind!r}{' with cross-attention' * (kind == 'gpt2')}; only "
            "the GPT-2 family can be read, such as distilbert/distilgpt2 and openai-community/gpt2"
        )
    activation = str(config.get("activation_function", "gelu_new"))
    if activation not in _ACTIVATIONS:
        raise ArgumentError(
            f"{files.name} uses the activation {activation!r}; only {', '.join(_ACTIVATIONS)} can be read"
        )
    try:
        given = structure({key: x for key, x in config.items() if x is not None}, _Config, extra_keys=True)
    except SchemaError as error:
        raise ArgumentError(f"{hub.CONFIG} of {files.name} is damaged: {error}") from None
    return {name: getattr(given, name) for name in ("vocab_size", "n_layer", "n_head", "n_embd")} | {
        "block_size": given.n_positions,
        "n_inner": given.n_inner or 4 * given.n_embd,
        "dropout": given.resid_pdrop,
        "norm_eps": given.layer_norm_epsilon,
        "activation": _ACTIVATIONS[activation],
        "tie_embeddings": bool(config.get("tie_word_embeddings", True)),
    }


def _check_weights(name: str, arguments: dict[str, Any], weights: dict[str, np.ndarray]) -> None:
    """Before anything is allocated, so that a config cannot ask for more than its file holds."""
    width, inner, table = arguments["n_embd"], arguments["n_inner"], arguments["vocab_size"]
    unseen = dict(weights)

    def expect(part: str, *shape: int, has_bias: bool = True) -> None:
        for key, wanted in [(f"{part}.weight", shape), (f"{part}.bias", shape[:1])][: 1 + has_bias]:
            found = unseen.pop(key, None)
            if found is None or found.shape != wanted or found.dtype.kind != "f":
                fault = "is missing" if found is None else f"is {found.dtype} of shape {found.shape}"
                raise ArgumentError(
                    f"the weights of {name} do not fit its {hub.CONFIG}: {key} {fault}, where floats of "
                    f"shape {wanted} are needed"
                )

    for part, rows in [("wte", table), ("wpe", arguments["block_size"]), ("lm_head", table)]:
        expect(part, rows, width, has_bias=False)
    expect("ln_f", width)
    for layer in range(arguments["n_layer"]):
        expect(f"h.{layer}.ln_1", width)
        expect(f"h.{layer}.attn.c_attn", 3 * width, width)
        expect(f"h.{layer}.attn.c_proj", width, width)
        expect(f"h.{layer}.ln_2", width)
        expect(f"h.{layer}.mlp.c_fc", inner, width)
        expect(f"h.{layer}.mlp.c_proj", width, inner)
    if unseen:
        raise ArgumentError(f"the weights of {name} do not fit its {hub.CONFIG}: {min(unseen)} is left over")


def _fold_attention_scale(
    config: dict[str, Any], arguments: dict[str, Any], weights: dict[str, np.ndarray]
) -> None:
    """Some of the family scale their attention scores otherwise. Scaling the queries comes to the same."""
    width = arguments["n_embd"]
    for layer in range(arguments["n_layer"]):
        factor = 1.0 if config.get("scale_attn_weights", True) else math.sqrt(width / arguments["n_head"])
        factor /= layer + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        if factor != 1:
            for key in (f"h.{layer}.attn.c_attn.weight", f"h.{layer}.attn.c_attn.bias"):
                weights[key] = weights[key].astype(np.float32)
                weights[key][:width] *= factor


register(
    Family(
        "the GPT-2 family",
        GPT,
        "prompts",
        lambda config: config.get("model_type", "gpt2" if "n_embd" in config else None) == "gpt2",
        lambda files: Description(files.name, "GPT", gpt_arguments(files)),
        lambda files, description: read_pretrained(files)[1],
    )
)
