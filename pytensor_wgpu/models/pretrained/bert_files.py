"""Reads BERT and DistilBERT as transformers saves them, and the modules that sentence-transformers adds."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from ...errors import ArgumentError
from ...files import hub
from ...files.fetching import MissingFile
from ...typecheck import shown
from .checks import Weights, read_config
from .gpt2 import ACTIVATIONS
from .registry import Description
from .wordpiece_files import read_wordpiece

MODULES, POOLING = "modules.json", "1_Pooling/config.json"
_POOLINGS = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "mean_sqrt_len_tokens": "mean_sqrt_len",
}
_OF_DISTILBERT = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
}
# From the published names, BERT's and then DistilBERT's, to ours.
_NAMES = [
    (r"^(distil)?bert\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^embeddings\.LayerNorm", "norm"),
    (r"^embeddings\.", ""),
    (r"^(encoder|transformer)\.layer\.", "blocks."),
    (r"\.(self\.query|q_lin)\.", ".query."),
    (r"\.(self\.key|k_lin)\.", ".key."),
    (r"\.(self\.value|v_lin)\.", ".value."),
    (r"\.attention\.(output\.dense|out_lin)\.", ".attention.output."),
    (r"\.(attention\.output\.LayerNorm|sa_layer_norm)\.", ".norm1."),
    (r"\.(intermediate\.dense|ffn\.lin1)\.", ".fc1."),
    (r"\.(output\.dense|ffn\.lin2)\.", ".fc2."),
    (r"\.(output\.LayerNorm|output_layer_norm)\.", ".norm2."),
    (r"^(pooler\.dense|pre_classifier)\.", "pooler."),
]
_UNUSED = re.compile(r"(position|token_type)_ids$|(cls|qa_outputs|vocab_(transform|layer_norm|projector))\.")


@dataclass(frozen=True)
class _Config:
    """The entries of config.json, with the defaults of transformers."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    pad_token_id: int = 0
    position_embedding_type: str = "absolute"
    is_decoder: bool = False
    architectures: list[str] | None = None
    id2label: dict[str, str | int] | None = None
    num_labels: int = 2


def recognises(config: dict[str, Any]) -> bool:
    return config.get("model_type") in ("bert", "distilbert")


def describe(files: hub.ModelFiles) -> Description:
    config = files.json(hub.CONFIG)
    if is_distilled := config["model_type"] == "distilbert":
        renamed = {_OF_DISTILBERT[key]: value for key, value in config.items() if key in _OF_DISTILBERT}
        config |= {"num_hidden_layers": 6, "type_vocab_size": 0} | renamed
    given = read_config(files.name, config, _Config)
    activation = ACTIVATIONS.get(given.hidden_act)
    faults = {
        f"the positions {shown(given.position_embedding_type)}": given.position_embedding_type != "absolute",
        f"the activation {shown(given.hidden_act)}": activation not in ("gelu", "gelu_tanh", "relu"),
        "a decoder's attention": given.is_decoder,
        "layers of its own, which are Python code": "auto_map" in config,
    }
    for fault in filter(faults.get, faults):
        raise ArgumentError(f"{files.name} cannot be used: it is a BERT with {fault}")
    arguments: dict[str, Any] = {
        "vocab_size": given.vocab_size,
        "hidden_size": given.hidden_size,
        "num_layers": given.num_hidden_layers,
        "num_heads": given.num_attention_heads,
        "intermediate_size": given.intermediate_size,
        "max_positions": given.max_position_embeddings,
        "token_types": given.type_vocab_size,
        "activation": activation,
        "norm_eps": given.layer_norm_eps,
        "dropout": given.hidden_dropout_prob,
        "pad_id": _pad_id(files, given),
    }
    classes, notes = None, []
    if modules := _modules(files):
        arguments |= {"pooling": _pooling(files), "normalize": "Normalize" in modules}
    elif any(name.endswith("ForSequenceClassification") for name in given.architectures or ()):
        labels = given.id2label or {}
        classes = [str(labels.get(str(place), place)) for place in range(len(labels))] or None
        arguments |= {"pooling": "cls", "num_classes": len(labels) or given.num_labels}
        arguments |= {"pooler_activation": "relu"} if is_distilled else {}
    else:
        notes.append(f"No {MODULES} was found for {files.name}, so a text's features are its tokens' mean.")
    return Description(files.name, "BERT", arguments, classes=classes, notes=notes)


def _pad_id(files: hub.ModelFiles, given: _Config) -> int:
    """The tokenizer's, since that is what pads. A model may also come without a tokenizer."""
    try:
        tokenizer = read_wordpiece(files)
    except MissingFile:
        return given.pad_token_id
    if (count := len(tokenizer["vocab"])) > given.vocab_size:
        raise ArgumentError(
            f"the tokenizer of {files.name} has {count:,} tokens, but the model only {given.vocab_size:,}"
        )
    return int(tokenizer["vocab"].index(tokenizer["special_tokens"]["pad"]))


def _modules(files: hub.ModelFiles) -> list[str]:
    """The steps of a model of sentence-transformers; none for any other."""
    try:
        listed = json.loads(bytes(files.read(MODULES)))
        steps = [(each["type"].rpartition(".")[2], each["path"]) for each in listed]
    except MissingFile:
        return []
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
        raise ArgumentError(f"{MODULES} of {files.name} is damaged: it is not a list of modules") from None
    names = [name for name, _ in steps]
    if steps[:2] != [("Transformer", ""), ("Pooling", "1_Pooling")] or names[2:] not in ([], ["Normalize"]):
        raise ArgumentError(
            f"{files.name} cannot be used: it has the modules {', '.join(map(shown, names[:8]))}. Only a "
            "Transformer in the model's own folder, then 1_Pooling, and perhaps Normalize can be read."
        )
    return names


def _pooling(files: hub.ModelFiles) -> str:
    config = files.json(POOLING)
    flags = [
        key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]
    ]
    named = config.get("pooling_mode") or flags
    modes = [_POOLINGS.get(str(each), str(each)) for each in (named if isinstance(named, list) else [named])]
    if len(modes) != 1 or modes[0] not in _POOLINGS.values():
        raise ArgumentError(
            f"{files.name} cannot be used: its pooling is {shown(' and '.join(modes))}, and not one of "
            + ", ".join(_POOLINGS.values())
        )
    return modes[0]


def _renamed(key: str) -> str:
    for published, ours in _NAMES:
        key = re.sub(published, ours, key)
    return key


def weights(files: hub.ModelFiles, description: Description) -> Weights:
    """Heads that give something for each token, such as a masked word, are left out."""
    unwanted = () if description.arguments.get("num_classes") else ("pooler.", "classifier.")
    stored = {_renamed(key): array for key, array in files.weights().items()}
    return {key: x for key, x in stored.items() if not (_UNUSED.match(key) or key.startswith(unwanted))}
