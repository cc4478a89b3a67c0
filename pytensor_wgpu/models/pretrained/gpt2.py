"""Reads the GPT-2 family, as the transformers library saves it, into our `GPT`."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from ...errors import ArgumentError
from ...files import hub
from ...files.fetching import MissingFile
from ...typecheck import Range
from ..gpt import GPT
from .checks import Shapes, Weights, read_config
from .registry import Description, Family, register

ACTIVATIONS = {
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    "relu": "relu",
    "relu2": "relu2",
}
_MASK = re.compile(r"h\.\d+\.attn\.(masked_)?bias")  # older files hold the causal mask
_TRANSPOSED = re.compile(r"h\.\d+\.\w+\.c_\w+\.weight")  # stored in × out
_QUERIES = re.compile(r"h\.(\d{1,9})\.attn\.c_attn\.\w+")  # with the keys and values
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


def _describe(files: hub.ModelFiles) -> Description:
    config = files.json(hub.CONFIG)
    if config.get("add_cross_attention"):
        raise ArgumentError(f"{files.name} is a GPT-2 with cross-attention, which cannot be read")
    activation = str(config.get("activation_function", "gelu_new"))
    if activation not in ACTIVATIONS:
        raise ArgumentError(
            f"{files.name} uses the activation {activation!r}; only {', '.join(ACTIVATIONS)} can be read"
        )
    given = read_config(files.name, config, _Config)
    arguments = {name: getattr(given, name) for name in ("vocab_size", "n_layer", "n_head", "n_embd")} | {
        "block_size": given.n_positions,
        "n_inner": given.n_inner or 4 * given.n_embd,
        "dropout": given.resid_pdrop,
        "norm_eps": given.layer_norm_epsilon,
        "activation": ACTIVATIONS[activation],
        "tie_embeddings": bool(config.get("tie_word_embeddings", True)),
    }
    return Description(files.name, "GPT", arguments)


def _shapes(arguments: dict[str, Any]) -> Shapes:
    """One by one, so that a config with a billion layers fails at the first that its file lacks."""
    width, inner, table = arguments["n_embd"], arguments["n_inner"], arguments["vocab_size"]
    yield "transformer.wte.weight", (table, width)
    yield "transformer.wpe.weight", (arguments["block_size"], width)
    yield "lm_head.weight", (table, width)
    block = {
        "ln_1": (width,),
        "attn.c_attn": (3 * width, width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (inner, width),
        "mlp.c_proj": (width, inner),
    }
    parts = ((f"h.{n}.{part}", shape) for n in range(arguments["n_layer"]) for part, shape in block.items())
    for part, shape in itertools.chain(parts, [("ln_f", (width,))]):
        yield f"transformer.{part}.weight", shape
        yield f"transformer.{part}.bias", shape[:1]


def _count(arguments: dict[str, Any]) -> int:
    outer, with_one = (sum(math.prod(x) for _, x in _shapes(arguments | {"n_layer": n})) for n in (0, 1))
    tied = arguments["tie_embeddings"] * arguments["vocab_size"] * arguments["n_embd"]
    return outer - tied + arguments["n_layer"] * (with_one - outer)


def _weights(files: hub.ModelFiles, description: Description) -> Weights:
    stored = {key.removeprefix("transformer."): array for key, array in files.weights().items()}
    if description.arguments["tie_embeddings"] and "wte.weight" in stored:
        stored["lm_head.weight"] = stored["wte.weight"]
    elif description.arguments["tie_embeddings"] and "lm_head.weight" in stored:
        stored["wte.weight"] = stored["lm_head.weight"]
    config, weights = files.json(hub.CONFIG), {}
    for key, array in stored.items():
        if not _MASK.fullmatch(key) and key.partition(".")[0] in ("wte", "wpe", "h", "ln_f", "lm_head"):
            array = array.T if _TRANSPOSED.fullmatch(key) else array
            if (match := _QUERIES.fullmatch(key)) and array.ndim and array.dtype.kind == "f":
                array = _with_attention_scale(config, description.arguments, int(match[1]), array)
            weights[key if key == "lm_head.weight" else f"transformer.{key}"] = array
    return weights


def _with_attention_scale(
    config: dict[str, Any], arguments: dict[str, Any], layer: int, array: np.ndarray
) -> np.ndarray:
    """Some of the family scale their attention scores otherwise. Scaling the queries comes to the same."""
    width = arguments["n_embd"]
    factor = 1.0 if config.get("scale_attn_weights", True) else math.sqrt(width / arguments["n_head"])
    factor /= layer + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
    if factor != 1:
        array = array.astype(np.float32)
        array[:width] *= factor
    return array


def _tokenizer_files(files: hub.ModelFiles) -> None:
    try:
        files.read(hub.TOKENIZER)
    except MissingFile:
        files.read(hub.VOCABULARY)
        files.read(hub.MERGES)


register(
    Family(
        "the GPT-2 family",
        GPT,
        "prompts",
        lambda config: config.get("model_type", "gpt2" if "n_embd" in config else None) == "gpt2",
        _describe,
        _weights,
        _tokenizer_files,
        shapes=_shapes,
        count=_count,
    )
)
