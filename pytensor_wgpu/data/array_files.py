"""Arrays of inputs and their targets, from IDX, npz and npy files. Nothing is unpickled."""

from __future__ import annotations

import io
import math
import re
import tokenize
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import numpy as np

from ..errors import ArgumentError, FileError
from . import limits
from .named_splits import is_held_out
from .options import listing, quoted
from .sources import File, open_zip

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_TARGET_WORDS = {"y", "label", "labels", "target", "targets", "idx1", "1"}


@dataclass(frozen=True, eq=False)
class Labelled:
    inputs: np.ndarray
    targets: np.ndarray | None


def is_array_file(file: File) -> bool:
    return file.suffix in (".npz", ".npy") or bool(re.search(r"[-.]idx\d?\b|-ubyte$", file.name.lower()))


def read_arrays(files: list[File]) -> tuple[Labelled, Labelled | None]:
    """Training arrays, and validation ones if some names say "train" and others "val" or "test"."""
    members = [member for file in files for member in _members(file, is_alone=len(files) == 1)]
    arrays = {member.name: _parse(member) for member in members}
    if len(arrays) < len(members):
        raise ArgumentError(f"two arrays have the same name, among {listing(each.name for each in members)}")
    if not any("train" in name.lower() for name in arrays):
        return _paired(arrays), None
    train = {name: array for name, array in arrays.items() if "train" in name.lower()}
    held = {name: array for name, array in arrays.items() if name not in train and is_held_out(name)}
    held = {name: array for name, array in held.items() if "val" in name.lower()} or held
    return _paired(train), _paired(held) if held else None


def _members(file: File, is_alone: bool) -> list[File]:
    """Among several files, an array goes by its file's name too, which may tell its split."""
    if file.suffix != ".npz":
        return [file]
    archive, prefix = open_zip(file), "" if is_alone else f"{file.name}/"
    return [
        File(prefix + each.filename, each.file_size, partial(archive.open, each))
        for each in archive.infolist()
    ]


def _paired(arrays: dict[str, np.ndarray]) -> Labelled:
    def is_target(name: str) -> bool:
        return bool(_TARGET_WORDS & set(re.split(r"[\W_]+", PurePosixPath(name).name.lower())))

    inputs = [name for name, array in arrays.items() if not is_target(name) and array.ndim > 1]
    targets = [name for name in arrays if is_target(name)]
    targets = targets or [name for name, array in arrays.items() if array.ndim == 1 and len(arrays) == 2]
    if len(inputs) != 1 or len(targets) > 1:
        raise ArgumentError(
            f"cannot tell the inputs from the targets among {listing(arrays) or 'no arrays'}. Give one of "
            "each, named x and y, or images and labels; or x_train, y_train, x_test and y_test."
        )
    pair = Labelled(arrays[inputs[0]], arrays[targets[0]] if targets else None)
    if pair.targets is not None and pair.targets.shape[:1] != pair.inputs.shape[:1]:
        raise ArgumentError(
            f"{quoted(inputs[0])} has {len(pair.inputs):,} examples, but {quoted(targets[0])} has the shape "
            f"{pair.targets.shape}"
        )
    return pair


def _parse(file: File) -> np.ndarray:
    content = file.read()
    try:
        shape, dtype, order, start = (_npy_header if file.suffix == ".npy" else _idx_header)(content)
    except (ValueError, KeyError, IndexError, SyntaxError, tokenize.TokenError):
        raise FileError(
            f"{quoted(file.name)} is neither an IDX nor an npy file: its header is wrong"
        ) from None
    if dtype.kind not in "uifbUS":
        raise FileError(f"{quoted(file.name)} holds {dtype}, and only arrays of numbers or strings are read")
    count = math.prod(shape)
    limits.check(quoted(file.name), count, limits.VALUES, "values")
    if len(content) - start != count * dtype.itemsize or not count:
        raise FileError(
            f"{quoted(file.name)} is empty, cut short or damaged: its header promises the shape {shape}, and "
            f"{len(content) - start:,} bytes follow"
        )
    return np.frombuffer(content, dtype, count, start).reshape(shape, order="F" if order else "C")


def _npy_header(content: bytes) -> tuple[tuple[int, ...], np.dtype, bool, int]:
    stream, npy = io.BytesIO(content), np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    return shape, dtype, fortran_order, stream.tell()


def _idx_header(content: bytes) -> tuple[tuple[int, ...], np.dtype, bool, int]:
    if content[:2] != b"\0\0":
        raise ValueError
    shape = tuple(np.frombuffer(content, ">u4", content[3], 4).tolist())
    return shape, np.dtype(_IDX_TYPES[content[2]]), False, 4 + 4 * len(shape)
