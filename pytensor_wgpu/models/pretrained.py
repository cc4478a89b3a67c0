"""Reads the GPT-2 family, as the transformers library saves it, into our `GPT`."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..files import hub
from ..nn.init import parameters_left_blank
from .gpt import GPT

_ACTIVATIONS = {
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    "relu": "relu",
    "relu2": "relu2",
}
# Our argument, the key in config.json, and what transformers takes where that is absent.
_SIZES = (
    ("vocab_size", "vocab_size", 50257),
    ("block_size", "n_positions", 1024),
    ("n_layer", "n_layer", 12),
    ("n_head", "n_head", 12),
    ("n_embd", "n_embd", 768),
)
_MASK = re.compile(r"h\.\d+\.attn\.(masked_)?bias")  # older files hold the causal mask
_TRANSPOSED = re.compile(r"h\.\d+\.\w+\.c_\w+\.weight")  # stored in × out


def load_pretrained(source: hub.Source) -> GPT:
    """A model of the GPT-2 family, on the default device and in evaluation mode.

    `source` is a name on the Hugging Face hub ("distilbert/distilgpt2", perhaps with "@revision"), a folder
    with config.json and model.safetensors, or what `fetch_pretrained` gave. No file can run code.
    `data.BPETokenizer.from_pretrained(source)` is its tokenizer.
    """
    arguments, weights = read_pretrained(hub.ModelFiles(source))
    with parameters_left_blank():
        model = GPT(**arguments)
    model.load_state_dict(weights)
    return model.eval()


async def fetch_pretrained(source: str, *, progress: hub.Progress | None = None) -> hub.Fetched:
    """Gets the files of a model and its tokenizer without blocking, as a browser must.

    In a browser, `source` may also be a folder's address. `progress(stage, done, total)` counts bytes.
    """
    return await hub.fetch(source, progress, check=gpt_arguments)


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
    config = files.json(hub.CONFIG)

    def number(key: str, usual: float, kinds: tuple[type, ...] = (int,), low: float = 1) -> Any:
        value = usual if config.get(key) is None else config[key]
        if type(value) not in kinds or not low <= value < 2**31:
            raise ArgumentError(f"{hub.CONFIG} of {files.name} is damaged: {key} is {value!r}")
        return value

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
    sizes = {ours: number(theirs, usual) for ours, theirs, usual in _SIZES}
    return sizes | {
        "n_inner": number("n_inner", 4 * sizes["n_embd"]),
        "dropout": number("resid_pdrop", 0.1, (int, float), 0),
        "norm_eps": number("layer_norm_epsilon", 1e-5, (int, float), 0),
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
