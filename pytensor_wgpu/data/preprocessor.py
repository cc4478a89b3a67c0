"""What was fitted on the training split: it encodes new raw data, and decodes a model's outputs."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar
from warnings import warn

import numpy as np

from ..errors import ArgumentError, ShapeError
from ..schema import SchemaError, register, structure
from . import limits
from .dataset import Split
from .named_splits import TEST, VALIDATION, NoLabels, described, find_parts, taken_note
from .options import Options, listing, quoted
from .sources import File, Source, name_of, open_source
from .tokenizers import Tokenizer

if TYPE_CHECKING:
    from .dataset import Dataset
    from .request import Request

FORMAT = 2  # a field that format 1 lacks has a default, which does what that format did
KINDS: dict[str, type[Preprocessor]] = {}
FARTHEST = 1e6  # deviations: a value beyond it would overflow float32 in the first layers


@dataclass(frozen=True)
class Scaling:
    """A mean and a deviation for each entry of the last axis."""

    mean: list[float]
    deviation: list[float]

    @classmethod
    def fit(cls, values: np.ndarray) -> Scaling:
        """`values` is (N, C), with NaN where one is missing."""
        means, deviations = [], []
        for column in values.T:
            known = column[~np.isnan(column)].astype(np.float64)
            varies = known.size and known.min() < known.max()
            means.append(float(known.mean()) if known.size else 0.0)
            deviations.append((float(known.std()) if varies else 0.0) or 1.0)
        return cls(means, deviations)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """A missing value becomes the mean, which is 0."""
        scaled = (values - np.array(self.mean)) / np.array(self.deviation)
        return np.nan_to_num(scaled.clip(-FARTHEST, FARTHEST)).astype(np.float32)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * np.array(self.deviation) + np.array(self.mean)


@dataclass(frozen=True)
class Targets:
    """What is predicted: one of `classes`, or numbers under a `scaling`, in `units` where they are known."""

    names: list[str]
    classes: list[str] | None = None
    scaling: Scaling | None = None
    units: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if (self.classes is None) == (self.scaling is None):
            raise ArgumentError("targets have either classes or a scaling")
        if self.classes is not None:
            limits.check(f"the target {listing(self.names)}", len(self.classes), limits.CLASSES, "classes")
            if len(self.classes) < 2:
                raise ArgumentError(
                    f"the target {listing(self.names)} has only the class {listing(self.classes)}, "
                    "so there is nothing to learn"
                )

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    def decode(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        outputs, width = np.asarray(outputs, np.float64), len(self.classes or self.names)
        if outputs.ndim != 2 or outputs.shape[1] != width:
            raise ShapeError(f"decode: expected outputs of shape (N, {width}), got {outputs.shape}")
        if self.scaling is not None:
            return dict(zip(self.names, self.scaling.undo(outputs).T.tolist(), strict=True))
        assert self.classes is not None
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        odds /= odds.sum(1, keepdims=True)
        chances = {f"p({name})": column for name, column in zip(self.classes, odds.T.tolist(), strict=True)}
        return {self.names[0]: [self.classes[index] for index in odds.argmax(1)], **chances}


@dataclass(frozen=True, eq=False)
class Encoded:
    """Inputs for a model. `keys` are columns that say which is which: a row's number, a file's name.

    `unread` has the places of the rows that could not be read, whose predictions are left empty.
    """

    inputs: Any  # an array, or `Nested` ones
    keys: dict[str, list[Any]]
    warnings: list[str] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)


class Preprocessor(ABC):
    """A kind of data. A dataclass under this one with a `kind` joins `KINDS`; its fields are what is saved.

    A kind with files of its own defines `recognises` and `load`. `routes` reads the formats that kinds share.
    """

    kind: ClassVar[str]
    predicted_at_once: ClassVar[int] = 1  # the smallest batch for predictions
    finds_parts: ClassVar[bool] = False  # True where the files' names alone do not tell the test part

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @classmethod
    def recognises(cls, files: list[File], request: Request) -> bool:
        return False

    @classmethod
    def load(cls, request: Request, files: list[File], val_files: list[File]) -> Dataset:
        """Reads the files that it recognises, with a preprocessor that is fitted or `request.reused`."""
        raise NotImplementedError

    @property
    def classes(self) -> list[str] | None:
        return None

    @property
    def tokenizer(self) -> Tokenizer | None:
        """Of the inputs. Whether the outputs are tokens too is for the task to say."""
        return None

    def fields(self) -> list[dict[str, Any]]:
        """The entries of a typed row: each has a `name`, a `type`, an `example`, and perhaps `choices`."""
        return []

    def example_inputs(self, count: int, shape: Sequence[int]) -> np.ndarray:
        """Zeros of the type and the largest shape that a model takes, given the data's `input_shape`."""
        return np.zeros((count, *shape), np.float32)

    def export_input(self, graph: Any) -> str | list[str]:
        """Adds the inputs to an ONNX file, through its `Inputs`. By default they are what `encode` gives."""
        return graph.encoded("encoded")

    @abstractmethod
    def encode(self, value: Any) -> np.ndarray:
        """One raw example as a batch of one."""

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        """A model's raw outputs as named columns, in the data's own units and words."""

    def read(self, source: Source, *, allow_paths: bool = True, **options: Any) -> Encoded:
        """The inputs in a new file, which needs no targets. Of a folder with a split, its test part."""
        from . import routes  # which knows every kind of preprocessor

        files, chosen = open_source(source, allow_paths), Options.from_dict(options)
        routes.check_new_options(self, files, name_of(source), chosen)
        part, files = self._held_out(files, chosen)[0]
        encoded = routes.new_inputs(self, files, chosen)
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
        from . import routes

        files, chosen, name = open_source(source, allow_paths), Options.from_dict(options), name_of(source)
        routes.check_new_options(self, files, name, chosen)
        (part, files), *spare = self._held_out(files, chosen)
        warnings: list[str] = []
        try:
            split = routes.new_examples(self, files, name, chosen, warnings)
        except ArgumentError as error:
            if not spare and part and isinstance(error, NoLabels):
                raise ArgumentError(
                    f"the {part} part, {described(file.name for file in files)}, has no labels, so it cannot "
                    "be scored. `predict RUN FOLDER` predicts it."
                ) from None
            if not spare:
                raise
            (part, files), warnings = spare[0], [f"The test part cannot be scored: {error}"]
            split = routes.new_examples(self, files, name, chosen, warnings)
        if part:
            warnings.insert(0, taken_note(part, (file.name for file in files)))
        for warning in dict.fromkeys(warnings):
            on_warning(warning)
        return split

    def _held_out(self, files: list[File], options: Options) -> list[tuple[str, list[File]]]:
        """The parts that were not for training, by name and the test part first; or else all the files."""
        if self.finds_parts or options.split == "random":
            return [("", files)]
        parts = find_parts(files)
        held = [(TEST, parts.test), (VALIDATION, parts.validation)]
        return [(part, some) for part, some in held if some] or [("", files)]

    @abstractmethod
    def read_files(self, files: list[File], options: Options) -> Encoded:
        """What `read` gives, once the files are chosen."""

    @abstractmethod
    def read_examples(self, files: list[File], options: Options, warnings: list[str]) -> Split:
        """What `examples` gives, once the files are chosen."""

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": self.kind, **_plain(self)}

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> Preprocessor:
        if not isinstance(saved, Mapping) or not isinstance(saved.get("format"), int):
            raise ArgumentError("the saved preprocessing is damaged: it names no format")
        if saved["format"] > FORMAT or str(saved.get("kind")) not in KINDS:
            raise ArgumentError(
                f"the saved preprocessing (format {saved['format']}, kind {quoted(saved.get('kind'))}) "
                "is from a newer version; upgrade pytensor-wgpu"
            )
        fields = {name: value for name, value in saved.items() if name not in ("format", "kind")}
        try:
            return structure(fields, KINDS[saved["kind"]])
        except SchemaError as error:
            raise ArgumentError(f"the saved preprocessing is damaged: {error}") from None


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
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list) else value


register(Tokenizer, dict[str, Any], Tokenizer.from_json)  # type: ignore[type-abstract]
register(Options, dict[str, Any], Options.from_dict)
