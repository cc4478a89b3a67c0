"""Every choice about how data is read or made. None means: decide from the data."""

# ruff: noqa: RUF009 - `option` is dataclasses.field

from __future__ import annotations

import dataclasses
import difflib
import importlib
import json
import math
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import ArgumentError

TASKS: dict[str, Any] = {}  # by name. Each `Task` of the layer above adds itself
COLUMN_TYPES = ("number", "category", "date", "text", "ignore")
FEATURES = ("x", "y", "x²", "y²", "xy", "sin x", "sin y")


class OptionError(ArgumentError):
    """The data cannot be read until one of `options` is set or changed. The likeliest comes first.

    With the option "types", `column` says whose type.
    """

    def __init__(self, message: str, *options: str, column: str | None = None) -> None:
        super().__init__(message)
        self.options, self.column = options, column


def option(kind: type, help: str, **rules: Any) -> Any:
    """A dataclass field whose metadata drives validation, forms and the command line."""
    return dataclasses.field(default=None, metadata={"kind": kind, "help": help, **rules})


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to read or make a data set. Values may also be given as text, as on a command line."""

    task: str | None = option(str, "What the model learns to do.", choices=TASKS)
    target: str | None = option(str, "The column to predict, or several with commas between.")
    val_share: float | None = option(float, "The share held out for validation.", low=0.001, high=0.9)
    val_file: str | None = option(str, "Validation data: a path, or the name of one of the uploads.")
    split: str | None = option(
        str, "Keep a split that names such as train and test make, or not.", choices=("names", "random")
    )

    types: dict[str, str] | None = option(dict, "Types by column name; 'ignore' leaves a column out.")
    separator: str | None = option(str, "The character between cells, or 'tab' or 'space'.")
    decimal: str | None = option(str, "The decimal mark.", choices=(".", ","))
    missing: str | None = option(
        str, "The cells that mark a gap, with commas between. Any other cell has a meaning."
    )
    date_order: str | None = option(str, "The order of day, month and year.", choices=("dmy", "mdy", "ymd"))
    encoding: str | None = option(str, "The encoding of text files, such as utf-8 or cp1250.")
    header: int | None = option(int, "The line that names the columns; 0 if none does.", low=0, high=1000)
    sheet: str | None = option(str, "The sheet of a workbook.")

    time: str | None = option(str, "The column that puts a series in order, or several, such as year,month.")
    series: str | None = option(str, "The columns that tell several series apart, with commas between.")
    window: int | None = option(int, "Steps of a series that the model sees.", low=1, high=100_000)
    horizon: int | None = option(int, "Steps of a series that it forecasts.", low=1, high=100_000)

    image_size: int | None = option(int, "The side that images are resized to.", low=2, high=1024)
    image_fit: str | None = option(
        str,
        "How a photo becomes square: its middle, all of it with bars, or distorted.",
        choices=("crop", "pad", "stretch"),
    )
    channels: int | None = option(int, "1 for grey images, 3 for colour.", choices=(1, 3))
    encoder: str | None = option(
        str, "The pretrained encoder for photos or a text column: auto, none, a name on the hub, or a folder."
    )

    text: str | None = option(str, "The column, or JSON field, that holds text to learn.")
    context: int | None = option(int, "Tokens that the model sees at once.", low=1, high=2**20)
    tokenizer: str | None = option(str, "char, bpe, gpt2, or a folder with vocab.json and merges.txt.")
    vocab_size: int | None = option(int, "Tokens in a trained BPE vocabulary.", low=257, high=65_536)

    size: int | None = option(int, "How many examples to generate.", low=10, high=1_000_000)
    noise: float | None = option(float, "How much noise to add to generated data.", low=0.0, high=1.0)
    shortcut: float | None = option(
        float, "The share of training pictures whose background is set by their class.", low=0.0, high=1.0
    )
    length: int | None = option(int, "The most digits in a sequence task.", low=1, high=256)
    features: list[str] | None = option(list, "Inputs made from a point (x, y).", choices=FEATURES)
    points: list[list[float]] | None = option(list, "Drawn points, each [x, y, class or value].")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None:
                object.__setattr__(self, field.name, checked(field.name, value, field.metadata))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Options:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in names:
                raise ArgumentError(f"there is no data option {name!r}. {suggestion(name, names)}")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """The options that are set."""
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}

    def replace(self, **changes: Any) -> Options:
        return Options.from_dict({**self.to_dict(), **changes})


def import_modules(package: str, path: Iterable[str]) -> None:
    """Imports all modules of a package, so that a new task or kind of data needs no entry in a list."""
    for module in pkgutil.iter_modules(path):
        importlib.import_module(f"{package}.{module.name}")


def suggestion(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(known)
    if close := difflib.get_close_matches(str(word)[:100], names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The choices are: {listing(names, 30)}."


def listing(names: Iterable[object], most: int = 5) -> str:
    names = list(names)
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as "line 3" or "lines 3, 8"."""
    return f"{noun}{'s' * (len(numbers) > 1)} " + listing(numbers).replace("'", "")


def quoted(value: object, ending: str = "") -> str:
    """The value in quotes. A long one is cut short, but keeps its `ending`."""
    text = str(value)
    return repr((text if len(text) <= 60 else text[:59] + "…") + ending)


def checked(name: str, value: Any, rules: Mapping[str, Any]) -> Any:
    if name in _STRUCTURED:
        return _STRUCTURED[name](_from_json(name, value))
    kind = rules["kind"]
    if kind is str and (isinstance(value, bool) or not isinstance(value, str | int)):
        raise ArgumentError(f"the option {name} must be text, not {quoted(value)}")
    value = str(value) if kind is str else _number(name, value, kind)
    if "choices" in rules and value not in rules["choices"]:
        choices = listing(rules["choices"], 30)
        raise ArgumentError(f"the option {name} must be one of {choices}, not {quoted(value)}")
    if "low" in rules and not rules["low"] <= value <= rules["high"]:
        raise ArgumentError(
            f"the option {name} must be from {rules['low']} to {rules['high']:,}, not {value}"
        )
    return value


def _number(name: str, value: Any, kind: type) -> Any:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        wanted = "a whole number" if kind is int else "a number"
        raise ArgumentError(f"the option {name} must be {wanted}, not {quoted(value)}")
    return kind(number)


def _from_json(name: str, value: Any) -> Any:
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"the option {name} is not valid JSON: {error}") from None


def _types(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        pairs = (part.rpartition(":") for part in value.split(","))
        value = {name.strip(): kind.strip() for name, _, kind in pairs}
    if not isinstance(value, Mapping) or any(kind not in COLUMN_TYPES for kind in value.values()):
        raise ArgumentError(
            f"the option types must give each column one of {listing(COLUMN_TYPES)}, "
            f"as in 'zip:category,id:ignore', not {quoted(value)}"
        )
    return {str(name): kind for name, kind in value.items()}


def _features(value: Any) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names:
        raise ArgumentError(f"the option features must name at least one of {listing(FEATURES, 30)}")
    typed = str.maketrans({"²": "2"} | dict.fromkeys(" ^*()"))
    known = {feature.translate(typed): feature for feature in FEATURES}
    for name in names:
        if str(name).translate(typed) not in known:
            raise ArgumentError(
                f"there is no feature {quoted(name)}. The choices are {listing(FEATURES, 30)}."
            )
    return list(dict.fromkeys(known[str(name).translate(typed)] for name in names))


def _points(value: Any) -> list[list[float]]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple) or any(
        not isinstance(point, list | tuple) or len(point) != 3 for point in value
    ):
        raise ArgumentError("the option points must be a list of [x, y, class or value]")
    return [[_number("points", number, float) for number in point] for point in value]


_STRUCTURED = {"types": _types, "features": _features, "points": _points}
