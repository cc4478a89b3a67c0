"""Tokenizers: by character, byte-level BPE trained here, GPT-2's, and BERT's WordPiece."""

from .base import CharTokenizer, Tokenizer
from .bpe import BPETokenizer
from .wordpiece import WordPieceTokenizer

__all__ = ["BPETokenizer", "CharTokenizer", "Tokenizer", "WordPieceTokenizer"]
