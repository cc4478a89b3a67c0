"""The data sets that have a name."""

from __future__ import annotations

from dataclasses import dataclass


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
          "H. Xiao, K. Rasul and R. Vollgraf, Zalando Research", download=True),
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
