"""One call of `load`, as the readers and generators see it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from ..errors import ArgumentError
from .options import Options, quoted
from .preprocessor import Preprocessor
from .progress import Progress
from .tokenizers import Tokenizer

P = TypeVar("P", bound=Preprocessor)


@dataclass(frozen=True)
class Request:
    name: str
    options: Options
    seed: int = 0
    fitted: Preprocessor | Tokenizer | None = None
    allow_paths: bool = True
    allow_downloads: bool = True
    progress: Progress | None = None

    def reused(self, kind: type[P]) -> P | None:
        """The earlier run's preprocessing, if there is one to keep."""
        if self.fitted is None or isinstance(self.fitted, kind):
            return self.fitted
        earlier = self.fitted.kind if isinstance(self.fitted, Preprocessor) else "text"
        raise ArgumentError(
            f"{quoted(self.name)} is read as {kind.kind}, but the model was made for {earlier}"
        )

    def expect_task(self, *tasks: str) -> None:
        if self.options.task not in (None, *tasks):
            raise ArgumentError(f"{quoted(self.name)} is for {' or '.join(tasks)}, not {self.options.task}")
