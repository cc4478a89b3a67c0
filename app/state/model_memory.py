"""What a language model would take of a tab's memory, from its description alone."""

from __future__ import annotations

from pytensor_wgpu.models.pretrained import Description

from .. import words
from ..wording import MORE_MEMORY

CACHE_TOKENS = 1024  # of a long chat
MAX_DOWNLOAD = 2  # times the memory budget
_TUNING_TOKENS, _RANK = 4 * 64, 8  # in a batch of short conversations; of the adapter
_ADAPTER_COPIES = 5  # it, its gradient, two moments, and the predictor's
_LOGITS = 2**24  # that exist at once


class ModelMemory:
    """All sizes are in bytes. `formats` leaves out those that are larger than the published one."""

    def __init__(self, description: Description, budget: int) -> None:
        order = ["float32", "bfloat16", "int8", "int4"]
        self.budget, self.parameters = budget, description.parameters
        self.context: int = description.arguments["block_size"]
        self.formats = order[order.index(description.loaded_dtype) :]
        self.weights = {name: description.device_bytes(name) for name in order}
        self.cache = description.cache_bytes(CACHE_TOKENS)
        self.tuning = _tuning_bytes(description)

    def _needs(self, weights: str) -> int:
        return self.weights[weights] + self.cache

    @property
    def default(self) -> str:
        """The most exact that leaves room to fine-tune; but int4 only if nothing else can even chat."""
        roomy = (x for x in self.formats[:-1] if self._needs(x) + self.tuning <= self.budget)
        return next(roomy, "int8" if self._needs("int8") <= self.budget else "int4")

    def refusal(self, weights: str, download: int) -> str:
        if (needed := self._needs(weights)) > self.budget:
            cure = "smaller weights" if self._needs("int4") <= self.budget else "a smaller model"
            needs, budget = map(words.size, (needed, self.budget))
            return f"It needs {needs}, and this page may use {budget}. Choose {cure}{MORE_MEMORY}."
        if download > (limit := MAX_DOWNLOAD * self.budget):
            return f"This page takes up to {words.size(limit)} of files. Choose a smaller model{MORE_MEMORY}."
        return ""

    def warning(self, weights: str) -> str:
        fits = self._needs(weights) + self.tuning <= self.budget
        return "" if fits else "There is room to chat, but fine-tuning may need a smaller batch, or not fit."


def _tuning_bytes(description: Description) -> int:
    """An estimate: the adapter with its optimizer, and what the backward pass keeps of each block."""
    given = description.arguments
    width, layers = given["n_embd"], given["n_layer"]
    inner = given.get("n_inner") or 4 * width
    adapter = _RANK * layers * (7 * width + 3 * inner)
    activations = _TUNING_TOKENS * layers * (8 * width + 3 * inner)
    logits = min(_TUNING_TOKENS * given["vocab_size"], _LOGITS)
    return int(4 * (_ADAPTER_COPIES * adapter + activations + 2 * logits))
