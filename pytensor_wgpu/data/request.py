"""One call of `load`, and which options apply to which data. One that does not apply is refused by name."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ..errors import ArgumentError
from ..files import hub
from .options import OptionError, Options, quoted
from .preprocessor import Preprocessor, Supervised
from .progress import Progress
from .sources import DOCUMENT_SUFFIXES, JSON_SUFFIXES, PARQUET_SUFFIXES, File
from .tables.cells import name_key
from .tokenizers import Tokenizer

P = TypeVar("P", bound=Preprocessor)
CELLS = {"decimal", "date_order", "missing"}
OF_KIND = {
    "table": {"target", "types", "text", *CELLS},
    "series": {"target", "types", "time", "series", "window", "horizon", *CELLS},
    "images": {"image_size", "image_fit", "channels", "encoder"},
    "text": {"context", "tokenizer", "vocab_size"},
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls")

# The end of "It is for ...", by the names of the options.
_PURPOSES = {
    "task": "training",
    "val_file": "training on data from files",
    "target": "tables, series, pictures with a table beside them, and texts in a folder for each class",
    "val_share": "training on data that bring no validation part; val_file or names such as test/ bring one, "
    "and the option split=random ignores the names",
    "split": "files whose names may make a split",
    "types decimal date_order missing": "tables and series",
    "separator": "tables in text files, such as CSV",
    "header": "tables in text files and workbooks",
    "sheet": "workbooks",
    "encoding": "text files",
    "time series window horizon": "forecasts, of a series",
    "image_size image_fit channels": "images",
    "encoder": "images, and tables with a column of text",
    "text": "tables and records with a column of text",
    "context tokenizer": "language models, of a corpus or of conversations",
    "vocab_size": "language models with the tokenizer bpe",
    "size": "the built-in sets that are generated",
    "noise": "generated points, and waves",
    "shortcut": "the built-in set objects",
    "length": "the built-in problems on digits",
    "features": "classification and regression on the built-in sets of points",
    "points": "the built-in set drawn",
}
PURPOSES = {name: purpose for names, purpose in _PURPOSES.items() for name in names.split()}


@dataclass(frozen=True)
class Request:
    """`given` names the options that the caller set. The others are defaults, which are never refused."""

    name: str
    options: Options
    seed: int = 0
    fitted: Preprocessor | Tokenizer | None = None
    allow_paths: bool = True
    allow_downloads: bool = True
    progress: Progress | None = None
    given: tuple[str, ...] = ()
    pretrained: hub.Source | None = None

    @property
    def writes_text(self) -> bool:
        """Whether the data are for a trained language model."""
        fitted = self.fitted
        return isinstance(fitted, Tokenizer) or (fitted is not None and fitted.kind == "text")

    @property
    def wants_language(self) -> bool:
        options = self.options
        asked = options.task == "language" or options.tokenizer or options.vocab_size or options.context
        return self.writes_text or bool(asked)

    @property
    def reads_as_format_1(self) -> bool:
        """A language model of format 1 takes the same files as it did then."""
        return self.writes_text and getattr(self.fitted, "layout", True) is None

    def refuse_unused(self, usable: Collection[str], read_as: str) -> None:
        refuse_unused(self.given, usable, f"{quoted(self.name)}, which is read as {read_as}")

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
            raise OptionError(
                f"{quoted(self.name)} is for {' or '.join(tasks)}, not {self.options.task}; "
                "change the option task",
                "task",
            )


def file_options(files: Collection[File], as_tables: bool) -> set[str]:
    """The options that say how files of these formats are spelt."""
    options = set()
    for suffix in {file.suffix for file in files}:
        if suffix in _WORKBOOKS:
            options |= {"sheet", "header"}
        elif suffix not in PARQUET_SUFFIXES + DOCUMENT_SUFFIXES:
            options |= {"encoding", *["separator", "header"] * (as_tables and suffix not in JSON_SUFFIXES)}
    return options


def refuse_unused(given: Collection[str], usable: Collection[str], what: str) -> None:
    """`what` says which data these are, and how they are read."""
    for name in given:
        if name not in usable:
            raise ArgumentError(
                f"the option {name} does not apply to {what}, so leave it out. It is for {PURPOSES[name]}."
            )


def settled_by(fitted: Preprocessor | Tokenizer) -> dict[str, Any]:
    """The options that a trained model has settled, with their values."""
    if isinstance(fitted, Tokenizer):
        return {"tokenizer": fitted.kind, "vocab_size": fitted.vocab_size}
    settled = {} if fitted.tokenizer is None else settled_by(fitted.tokenizer)
    if isinstance(fitted, Supervised) and fitted.kind != "points":
        task = "forecast" if fitted.kind == "series" else fitted.targets.task
        settled |= {"task": task, "target": fitted.targets.names}
        if fields := fitted.fields():
            targets = dict.fromkeys(fitted.targets.names, "category" if fitted.classes else "number")
            settled["types"] = {each["name"]: each["type"] for each in fields} | targets
            settled["text"] = [each["name"] for each in fields if each["type"] == "text"]
    if fitted.kind == "images":
        channels, height, width = vars(fitted)["shape"]
        settled |= {"channels": channels, "image_size": height if height == width else f"{height} × {width}"}
        framing = vars(fitted)["framing"]
        settled["image_fit"] = framing.fit if framing else "stretch"
    if fitted.kind in ("images", "table"):
        encoder = getattr(fitted, "encoder", None)
        settled["encoder"] = encoder.name if encoder else "none"
    named = ("time", "series", "window", "horizon", "features")
    return settled | {name: getattr(fitted, name) for name in named if hasattr(fitted, name)}


def refuse_changes(given: Mapping[str, Any], settled: Mapping[str, Any]) -> None:
    for name in (name for name in given if name in settled):
        wanted, kept = given[name], settled[name]
        if name == "types":
            kept = {name_key(column): kind for column, kind in kept.items()}
            for column, kind in wanted.items():
                if (earlier := kept.get(name_key(column), "ignore")) != kind:
                    raise ArgumentError(
                        f"the model was trained with the type {earlier} for {quoted(column)}, and the option "
                        "types cannot change that. Leave it out, or train a new model."
                    )
        elif name == "encoder" and _names_encoder(wanted, kept):
            continue
        elif _spelt(wanted) != _spelt(kept):
            shown = quoted(",".join(kept) if isinstance(kept, list) else kept) if kept else "none"
            raise ArgumentError(
                f"the option {name} is settled by the model, which was trained with {shown}. Leave it out, "
                "or train a new model."
            )


def _names_encoder(wanted: str, kept: str) -> bool:
    """With "auto", the choice is the model's."""
    return wanted == "auto" or kept in (hub.PREFIX + wanted, os.path.abspath(os.path.expanduser(wanted)))


def _spelt(value: Any) -> str:
    return name_key(",".join(value) if isinstance(value, list) else str(value))
