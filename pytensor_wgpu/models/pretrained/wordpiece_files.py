"""Reads the files of a BERT's tokenizer, and refuses one that is not plain WordPiece."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from ...errors import ArgumentError
from ...files import hub
from ...typecheck import Range, shown
from .checks import read_config

VOCABULARY, SETTINGS, OF_SENTENCES = "vocab.txt", "tokenizer_config.json", "sentence_bert_config.json"
SPECIAL_TOKENS = {role: f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_CLASSES = ("Bert", "DistilBert", "Electra", "MobileBert", "PreTrained", "TokenizersBackend")
_Length = Annotated[float, Range(2, float("inf"))]  # transformers writes 1e30 for no limit


@dataclass(frozen=True)
class _Settings:
    """The entries of the JSON files beside the vocabulary. None is for one that they leave out."""

    tokenizer_class: str = "BertTokenizer"
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None
    model_max_length: _Length | None = None
    max_seq_length: _Length | None = None
    max_position_embeddings: _Length | None = None


def read_wordpiece(files: hub.ModelFiles) -> dict[str, Any]:
    """The arguments of `WordPieceTokenizer`. Raises `MissingFile` if there is no tokenizer at all."""
    contents = {file: files.optional_json(file) or {} for file in (SETTINGS, OF_SENTENCES, hub.CONFIG)}
    given, sentences, model = (read_config(files.name, x, _Settings, file) for file, x in contents.items())
    saved = files.optional_json(hub.TOKENIZER)
    try:
        vocab, rules, added = _from_one_file(saved) if saved is not None else ([], {}, [])
        kind = contents[SETTINGS].get("tokenizer_class") or model.tokenizer_class
        if kind.removesuffix("Fast").removesuffix("Tokenizer") not in _CLASSES:
            raise ValueError(f"it is a {shown(kind)}, and only BERT's WordPiece can be read")
        if saved is None:
            lines = str(files.read(VOCABULARY), "utf-8-sig").replace("\r\n", "\n")
            vocab = lines.removesuffix("\n").split("\n")
        added += (contents[SETTINGS].get("added_tokens_decoder") or {}).values()
        special = _special_tokens(contents[SETTINGS], vocab, added)
        lowercase = _first(given.do_lower_case, rules.get("lowercase"))
        if lowercase is None and any(
            token.isascii() and token.isalpha() and token.istitle() for token in vocab
        ):
            raise ValueError(f"it has capitals, and no {SETTINGS} gives do_lower_case")
    except (KeyError, TypeError, AttributeError) as error:
        raise ArgumentError(f"the tokenizer of {files.name} is damaged ({error!r})") from None
    except ValueError as error:
        raise ArgumentError(f"cannot read the tokenizer of {files.name}: {error}") from None
    limits = (sentences.max_seq_length or given.model_max_length, model.max_position_embeddings or 512)
    return {
        "vocab": vocab,
        "lowercase": bool(_first(sentences.do_lower_case or None, lowercase, True)),
        "strip_accents": bool(_first(given.strip_accents, rules.get("strip_accents"), lowercase, True)),
        "split_chinese": bool(_first(given.tokenize_chinese_chars, rules.get("handle_chinese_chars"), True)),
        "max_length": int(min(filter(None, limits))),
        "special_tokens": special,
    }


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _from_one_file(saved: dict[str, Any]) -> tuple[list[str], dict[str, Any], list[dict[str, Any]]]:
    """The tokens by id, the normaliser's settings, and the added tokens."""
    model, rules = saved["model"], saved.get("normalizer") or {}
    kind = model.get("type") or (
        "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    )
    if kind != "WordPiece":
        named = "SentencePiece (Unigram)" if kind == "Unigram" else shown(kind)
        raise ValueError(f"it is {named}, and only WordPiece can be read")
    found = (
        (rules.get("type"), rules.get("clean_text", True), (saved.get("pre_tokenizer") or {}).get("type")),
        (model.get("continuing_subword_prefix", "##"), model.get("max_input_chars_per_word", 100)),
    )
    if found != (("BertNormalizer", True, "BertPreTokenizer"), ("##", 100)):
        raise ValueError("it does not cut text into words and pieces by BERT's rules")
    ids = model["vocab"]
    if len(set(ids.values())) < len(ids) or not all(0 <= index < 2 * len(ids) for index in ids.values()):
        raise ValueError("its ids are negative, far too large, or used twice")
    vocab = [""] * (max(ids.values()) + 1)  # a token that was listed twice leaves a gap
    for token, index in ids.items():
        vocab[index] = token
    return vocab, rules, list(saved.get("added_tokens") or [])


def _special_tokens(
    settings: dict[str, Any], vocab: list[str], added: list[dict[str, Any]]
) -> dict[str, str]:
    special = {}
    for role, usual in SPECIAL_TOKENS.items():
        token = settings.get(f"{role}_token") or usual
        token = token["content"] if isinstance(token, dict) else token
        if token in vocab:
            special[role] = token
        elif role != "mask":
            raise ValueError(f"its vocabulary lacks the token {shown(token)}")
    for each in added:
        if not each.get("special") and each["content"] not in special.values():
            raise ValueError(f"words were added to it, such as {shown(each['content'])}")
    return special
