"""What was fitted on the training split: it encodes new raw data, and decodes a model's outputs."""

from __future__ import annotations

import dataclasses
import types
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar
from warnings import warn

import numpy as np

from ..errors import ArgumentError
from .named_splits import TEST, VALIDATION, NoLabels, described, find_parts, taken_note
from .options import Options, quoted
from .scaling import Targets
from .sources import File, Source, name_of, open_source
from .splits import Split
from .tokenizers import Tokenizer

FORMAT = 2  # a field that format 1 lacks has a default, which does what that format did


@dataclass(frozen=True, eq=False)
class Encoded:
    """Inputs for a model. `keys` are columns that say which is which: a row's number, a file's name.

    `unread` has the places of the rows that could not be read, whose predictions are left empty.
    """

    inputs: np.ndarray
    keys: dict[str, list[Any]]
    warnings: list[str] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)


class Preprocessor(ABC):
    """Each kind of data has a dataclass under this one, whose fields are all that is saved."""

    kind: ClassVar[str]
    finds_parts: ClassVar[bool] = False  # True where the files' names alone do not tell the test part
    _kinds: ClassVar[dict[str, type[Preprocessor]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Preprocessor._kinds[cls.kind] = cls

    @property
    def classes(self) -> list[str] | None:
        return None

    @property
    def tokenizer(self) -> Tokenizer | None:
        return None

    def fields(self) -> list[dict[str, Any]]:
        """The entries of a typed row: each has a `name`, a `type`, an `example`, and perhaps `choices`."""
        return []

    @abstractmethod
    def encode(self, value: Any) -> np.ndarray:
        """One raw example as a batch of one."""

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        """A model's raw outputs as named columns, in the data's own units and words."""

    def read(self, source: Source, *, allow_paths: bool = True, **options: Any) -> Encoded:
        """The inputs in a new file, which needs no targets. Of a folder with a split, its test part."""
        from . import new_files  # which knows every kind of preprocessor

        files, chosen = open_source(source, allow_paths), Options.from_dict(options)
        new_files.check_options(self, files, name_of(source), chosen)
        part, files = self._held_out(files, chosen)[0]
        encoded = new_files.read(self, files, chosen)
        if part:
            encoded.warnings.insert(0, taken_note(part, (file.name for file in files)))
        return encoded

    def examples(
        self,
        source: Source,
        *,
        allow_paths: bool = True,
        on_warning: Callable[[str], Any] = warn,
        **options: Any,
    ) -> Split:
        """The inputs and targets in a new file, to score on. Of a folder with a split, its test part."""
        from . import new_files

        files, chosen, name = open_source(source, allow_paths), Options.from_dict(options), name_of(source)
        new_files.check_options(self, files, name, chosen)
        (part, files), *spare = self._held_out(files, chosen)
        warnings: list[str] = []
        try:
            split = new_files.examples(self, files, name, chosen, warnings)
        except ArgumentError as error:
            if not spare and part and isinstance(error, NoLabels):
                raise ArgumentError(
                    f"the {part} part, {described(file.name for file in files)}, has no labels, so it cannot "
                    "be scored. `predict RUN FOLDER` predicts it."
                ) from None
            if not spare:
                raise
            (part, files), warnings = spare[0], [f"The test part cannot be scored: {error}"]
            split = new_files.examples(self, files, name, chosen, warnings)
        if part:
            warnings.insert(0, taken_note(part, (file.name for file in files)))
        for warning in dict.fromkeys(warnings):
            on_warning(warning)
        return split

    def _held_out(self, files: list[File], options: Options) -> list[tuple[str, list[File]]]:
        """The parts that were not for training, by name and the test part first; or else all the files."""
        if self.finds_parts or getattr(options, "split", None) == "random":
            return [("", files)]
        parts = find_parts(files)
        held = [(TEST, parts.test), (VALIDATION, parts.validation)]
        return [(part, some) for part, some in held if some] or [("", files)]

    @abstractmethod
    def _read(self, files: list[File], options: Options) -> Encoded: ...

    @abstractmethod
    def _examples(self, files: list[File], options: Options, warnings: list[str]) -> Split: ...

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": self.kind, **_plain(self)}

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> Preprocessor:
        if not isinstance(saved, Mapping) or not isinstance(saved.get("format"), int):
            raise ArgumentError("the saved preprocessing is damaged: it names no format")
        if saved["format"] > FORMAT or str(saved.get("kind")) not in Preprocessor._kinds:
            raise ArgumentError(
                f"the saved preprocessing (format {saved['format']}, kind {quoted(saved.get('kind'))}) "
                "is from a newer version; upgrade pytensor-wgpu"
            )
        fields = {name: value for name, value in saved.items() if name not in ("format", "kind")}
        return _built(Preprocessor._kinds[saved["kind"]], fields, "it")


@dataclass(frozen=True)
class Supervised(Preprocessor):
    """The kinds of data whose examples each have a class or some numbers to predict."""

    targets: Targets

    @property
    def classes(self) -> list[str] | None:
        return self.targets.classes

    def decode(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        return self.targets.decode(outputs)


def _plain(value: Any) -> Any:
    if isinstance(value, Tokenizer):
        return value.to_json()
    if isinstance(value, Options):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return [_plain(each) for each in value] if isinstance(value, list) else value


def _built(kind: Any, saved: Any, where: str) -> Any:
    """The inverse of `_plain`. It checks JSON, which may be anyone's, against the annotation `kind`."""
    arguments = typing.get_args(kind)
    if isinstance(kind, types.UnionType):
        return None if saved is None else _built(arguments[0], saved, where)
    if typing.get_origin(kind) is list and isinstance(saved, list):
        return [_built(arguments[0], each, where) for each in saved]
    if kind in (str, int, float, bool) and (type(saved) is kind or (kind is float and type(saved) is int)):
        return saved
    if isinstance(saved, dict):
        if kind is Tokenizer:
            return Tokenizer.from_json(saved)
        if kind is Options:
            return Options.from_dict(saved)
        if dataclasses.is_dataclass(kind) and _has_fields_of(kind, saved):
            hints = typing.get_type_hints(kind)
            built = {name: _built(hints[name], value, quoted(name)) for name, value in saved.items()}
            return typing.cast(Any, kind)(**built)
    raise ArgumentError(f"the saved preprocessing is damaged: {where} holds {quoted(saved)}")


def _has_fields_of(kind: Any, saved: dict[str, Any]) -> bool:
    fields = dataclasses.fields(kind)
    required = {each.name for each in fields if each.default is each.default_factory is dataclasses.MISSING}
    return required <= set(saved) <= {each.name for each in fields}
