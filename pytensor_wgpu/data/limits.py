"""The sizes beyond which data is refused, before the work that they would cause is done."""

from ..backends.scheduler import reserve_for_job
from ..errors import ArgumentError
from .options import OptionError

GIB = 2**30

TABLE_BYTES = 1 * GIB
TEXT_BYTES = 64 * GIB
UNPACKED_BYTES = 4 * GIB  # of a zip, tar, gz or npz file
DOCUMENT_BYTES = GIB // 8  # of a PDF or Word document, unpacked and without its pictures
FILES = 1_000_000
COLUMNS = 20_000
SHEET_ROWS = 2**20  # all that a spreadsheet has
CLASSES = 10_000
CATEGORIES = 200  # of an input column; rarer ones share one input
WORDS = 1_000  # of a text column; rarer ones are left out
PIXELS = 64_000_000  # of one image
VALUES = 2**29  # in the encoded arrays of one data set: 2 GiB of float32
IMAGE_BYTES = 4 * GIB  # of images that are kept as bytes: 28,000 photos at 224 pixels a side
DECODED_BYTES = 2 * GIB  # of the images that a browser has decoded, which has 4 GiB in all
_WORKING_BYTES = {"bytes": 1, "cells": 32, "values": 8, "pixels": 8}  # for each, while it is read


def check(what: str, amount: int, limit: int, unit: str, advice: str = "", option: str | None = None) -> None:
    """`option` is the one that `advice` says to change. On a server, the amount counts toward a budget."""
    if amount > limit:
        message = f"{what} has {amount:,} {unit}, and the limit is {limit:,}. {advice}".strip()
        raise OptionError(message, option) if option else ArgumentError(message)
    kind = unit.partition(" ")[0]
    reserve_for_job(kind, amount * _WORKING_BYTES.get(kind, 0), what)
