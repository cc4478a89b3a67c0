"""Tokenizers: by character, byte-level BPE trained here, and GPT-2's."""

from .base import Tokenizer
from .bpe import BPETokenizer
from .characters import CharTokenizer

__all__ = ["BPETokenizer", "CharTokenizer", "Tokenizer"]
