"""Tokenises documents in chunks: in memory if they are small, else once, into a memory-mapped file."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import Error, FileError
from ...files.atomic import write_atomically
from ...resources import CACHE_VARIABLE, cache_folder
from ..progress import stage
from ..request import Request
from ..sources import File, hash_files
from ..tokenizers import CharTokenizer, Tokenizer
from .documents import Documents
from .fitting import fit_tokenizer
from .records import Layout

CACHED_FROM = 2**22  # bytes
_VERSION = 2  # of the rules for reading and tokenising; a new one leaves old cache entries unused
_READING_OPTIONS = ("text", "encoding", "separator", "header", "sheet")


def end_of_document(tokenizer: Tokenizer) -> np.ndarray:
    if tokenizer.end is not None:
        return np.array([tokenizer.end], np.int32)
    has_newline = not isinstance(tokenizer, CharTokenizer) or "\n" in tokenizer.alphabet
    return tokenizer.encode("\n" * has_newline)


class Corpus:
    """After `tokens`, `facts` holds the counts of characters and documents, and the warnings."""

    def __init__(self, files: list[File], request: Request, layout: Layout | None) -> None:
        self._documents, self._request = Documents(files, request.options, layout), request
        self._size = sum(file.size for file in files)
        self.hash = hash_files(files)
        self.facts: dict[str, Any] = {}
        # A visitor's upload is not left on a server's disk, and a browser's "disk" is memory.
        self._cached = self._size >= CACHED_FROM and request.allow_paths and sys.platform != "emscripten"

    def fit(self, training_share: float, validation: Corpus | None) -> Tokenizer:
        options = self._request.options
        path = self._entry(
            options.tokenizer, options.vocab_size, training_share, validation and validation.hash
        )
        if saved := self._recall(path):
            with contextlib.suppress(Error):
                return Tokenizer.from_json(saved)

        def pieces() -> Iterator[str | None]:
            yield from self._pieces("Reading")
            if validation and options.tokenizer in (None, "char") and not options.vocab_size:
                yield from validation._pieces("Reading")

        tokenizer = fit_tokenizer(self._request, pieces(), training_share)
        if self._cached:
            with contextlib.suppress(OSError, FileError):  # `tokens` meets the same trouble, and reports it
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, json.dumps(tokenizer.to_json()).encode())
        return tokenizer

    def tokens(self, tokenizer: Tokenizer) -> np.ndarray:
        dtype, trouble = np.min_scalar_type(tokenizer.vocab_size - 1), []
        if self._cached:
            try:
                return self._mapped(tokenizer, dtype)
            except (OSError, FileError) as error:
                trouble = [f"The tokens could not be cached ({error}); {CACHE_VARIABLE} moves the cache."]
        content = bytearray()
        for block in self._blocks(tokenizer, dtype):
            content += block
        self.facts["warnings"] += trouble
        return np.frombuffer(content, dtype)

    def _mapped(self, tokenizer: Tokenizer, dtype: np.dtype) -> np.ndarray:
        entry = self._entry(tokenizer.to_json())
        path, self.facts = entry.with_suffix(".bin"), self._recall(entry)
        if not (path.is_file() and path.stat().st_size / dtype.itemsize == self.facts.get("tokens")):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, self._blocks(tokenizer, dtype))
            write_atomically(entry, json.dumps(self.facts).encode())
        return np.memmap(path, dtype, "r") if self.facts["tokens"] else np.zeros(0, dtype)

    def _blocks(self, tokenizer: Tokenizer, dtype: np.dtype) -> Iterator[bytes]:
        between, characters, documents, tokens = end_of_document(tokenizer), 0, 1, 0
        for piece in self._pieces("Tokenising"):
            ids = between if piece is None else tokenizer.encode(piece)
            characters += len(piece or "")
            documents += piece is None
            tokens += len(ids)
            yield ids.astype(dtype).tobytes()
        warnings = self._documents.warnings[:20]
        self.facts = {
            "documents": documents,
            "characters": characters,
            "tokens": tokens,
            "warnings": warnings,
        }

    def _pieces(self, doing: str) -> Iterator[str | None]:
        with stage(doing, self._size, "B", self._request.progress) as advance:
            for piece in self._documents:
                advance(len(piece or ""))
                yield piece

    def _entry(self, *settings: Any) -> Path:
        reading = [getattr(self._request.options, name) for name in _READING_OPTIONS]
        layout = [(file.suffix, file.size) for file in self._documents.files]
        key = json.dumps([_VERSION, self.hash, layout, reading, repr(self._documents.layout), settings])
        return cache_folder() / "tokens" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def _recall(self, path: Path) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            if self._cached and isinstance(saved := json.loads(path.read_bytes()), dict):
                return saved
        return {}
