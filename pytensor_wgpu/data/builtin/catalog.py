"""The data sets that have a name."""

from __future__ import annotations

import os
from dataclasses import dataclass
from itertools import islice

from ...errors import ArgumentError
from ..options import quoted, suggestion

PREFIX = "builtin:"  # before a name, it means the built-in set whatever lies on the disk
PHOTOS = "objects"  # the one set that is large enough for a pretrained encoder
_RESULTS = {"run.json", "sweep.json"}


@dataclass(frozen=True)
class Entry:
    """`options` names those that shape this set, besides `val_share`. `download` says that it needs one."""

    name: str
    kind: str
    task: str
    description: str
    options: tuple[str, ...] = ()
    credit: str = ""
    download: bool = False


_PLANE = ("size", "noise", "features")
_TEXT = ("context", "tokenizer", "vocab_size")
_DIGITS = ("size", "length")
_IMAGES = ("image_size",)
_CLASSES = "classification"

# fmt: off
_ENTRIES = (
    Entry("spiral", "points", _CLASSES, "Two arms wound round each other.", _PLANE),
    Entry("circle", "points", _CLASSES, "A disc inside a ring.", _PLANE),
    Entry("xor", "points", _CLASSES, "Opposite quadrants share a class.", _PLANE),
    Entry("moons", "points", _CLASSES, "Two interlocking half circles.", _PLANE),
    Entry("blobs", "points", _CLASSES, "Three round clusters.", _PLANE),
    Entry("slope", "points", "regression", "A tilted plane.", _PLANE),
    Entry("hills", "points", "regression", "Hills and hollows.", _PLANE),
    Entry("drawn", "points", _CLASSES, "Points of your own.", ("points", "features", "task")),
    Entry("wine", "table", _CLASSES, "178 Italian wines of three cultivars, by 13 chemical measures.",
          ("target", "task", "types"),
          "S. Aeberhard and M. Forina; UCI Machine Learning Repository; CC BY 4.0"),
    Entry("digits", "images", _CLASSES, "1,797 handwritten digits of 8 × 8 pixels.", _IMAGES,
          "E. Alpaydin and C. Kaynak; UCI Machine Learning Repository; CC BY 4.0"),
    Entry(PHOTOS, "images", _CLASSES, "Generated photos of balls, cones, cubes and rings.",
          ("size", "shortcut", *_IMAGES)),
    Entry("stories", "text", "language", "Short English stories from a grammar.", ("size", *_TEXT)),
    Entry("waves", "series", "forecast", "Hourly demand, with two rhythms and the weather's delayed effect.",
          ("size", "noise", "window", "horizon", "target")),
    Entry("copy", "text", "sequence", "Repeat some digits: 312=312.", _DIGITS),
    Entry("reverse", "text", "sequence", "Reverse some digits: 312=213.", _DIGITS),
    Entry("sort", "text", "sequence", "Sort some digits: 312=123.", _DIGITS),
    Entry("add", "text", "sequence", "Add two numbers: 31+45=76.", _DIGITS),
    Entry("recall", "text", "sequence", "Find the digit that followed a letter: a3f1c7f=1.", _DIGITS),
    Entry("mnist", "images", _CLASSES, "70,000 handwritten digits of 28 × 28 pixels.", _IMAGES,
          "Y. LeCun, C. Cortes and C. Burges", download=True),
    Entry("fashion-mnist", "images", _CLASSES, "70,000 pictures of clothes, of 28 × 28 pixels.", _IMAGES,
          "H. Xiao, K. Rasul and R. Vollgraf, Zalando Research; MIT licence", download=True),
    Entry("shakespeare", "text", "language", "1.1 MB of Shakespeare's plays.", _TEXT,
          "Andrej Karpathy's selection of public-domain plays", download=True),
)
CLOTHES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)
# fmt: on


def catalog() -> list[Entry]:
    """The built-in data sets."""
    return list(_ENTRIES)


def entry_for(source: object, allow_paths: bool = True) -> Entry | None:
    """The built-in set that `source` means, if any. The user's own data of that name go first."""
    if not isinstance(source, str):
        return None
    entries, name = {entry.name: entry for entry in _ENTRIES}, source.removeprefix(PREFIX)
    may_be_path = allow_paths and name == source
    if name in entries:
        return None if may_be_path and is_own_data(source) else entries[name]
    if name != source or (name.replace("-", "").isalnum() and not (may_be_path and os.path.lexists(source))):
        what = "built-in data set, file or folder" if may_be_path else "built-in data set"
        raise ArgumentError(f"there is no {what} {quoted(name)}. {suggestion(name.lower(), entries)}")
    return None


def is_own_data(path: str | os.PathLike[str]) -> bool:
    """Runs and sweeps are often named after their data, and are not data themselves."""
    if not os.path.isdir(path):
        return os.path.isfile(path)
    folders = islice(os.walk(path, followlinks=True), 50)
    names = {name for _, _, files in folders for name in files if not name.startswith(".")}
    return not names & _RESULTS and any(not name.endswith(".lock") for name in names)
