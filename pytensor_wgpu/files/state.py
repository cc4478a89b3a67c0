"""`pw.save`: a `state_dict` as a safetensors file.

A flat dict of tensors is stored as just that. Anything nested, such as an optimizer's state, also gets an
outline in the file's metadata: JSON that holds the plain values and says where each tensor goes.
"""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO

import numpy as np

from ..core import Tensor
from ..errors import ArgumentError, DTypeError, Error
from . import safetensors
from .arrays import array_for_file
from .atomic import Chunk, StrPath, write_atomically

OUTLINE = "pytensor-wgpu.outline"


def save(obj: Any, f: StrPath | BinaryIO) -> None:
    """Writes `obj` to a path or an open file: tensors and plain values, in dicts, lists and tuples.

    The file is safetensors, whatever its name. A path is replaced atomically.
    """
    expect_file("save", f, "write")
    leaves, metadata = flatten(obj)
    write_to(f, safetensors.encode({name: array_for_file(leaf) for name, leaf in leaves.items()}, metadata))


def write_to(f: StrPath | BinaryIO, chunks: Iterable[Chunk]) -> None:
    if isinstance(f, str | os.PathLike):
        write_atomically(f, chunks)
        return
    for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest):  # a raw pipe or socket may take only a part
            written = f.write(rest)
            rest = rest[written if isinstance(f, io.RawIOBase) else len(rest) :]


def expect_file(op: str, f: object, method: str) -> None:
    if not (isinstance(f, str | os.PathLike) or hasattr(f, method)) or isinstance(f, io.TextIOBase):
        raise DTypeError(f"{op}: expected a path or a file opened in binary mode, got {type(f).__name__}")


def flatten(thing: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors and arrays in `thing` by name, and the metadata from which `unflatten` rebuilds it."""
    if isinstance(thing, Mapping) and all(
        isinstance(key, str) and isinstance(value, Tensor | np.ndarray) for key, value in thing.items()
    ):
        return dict(thing), {"format": "pt"}  # Hugging Face's loaders ask for this mark of PyTorch's layouts
    leaves: dict[str, Any] = {}

    def outline(part: Any, path: tuple[Any, ...]) -> Any:
        name = ".".join(map(str, path)) or "tensor"
        if isinstance(part, Tensor | np.ndarray):
            while name in leaves:
                name += "'"
            leaves[name] = part
            return {"tensor": name}
        if isinstance(part, Mapping):
            return {"dict": [[outline(key, path), outline(x, (*path, key))] for key, x in part.items()]}
        if isinstance(part, list | tuple):
            items = [outline(each, (*path, n)) for n, each in enumerate(part)]
            return items if isinstance(part, list) else {"tuple": items}
        plain = part.item() if isinstance(part, np.generic) else part
        if plain is None or isinstance(plain, bool | int | float | str):
            return plain
        hint = "; save its state_dict()" if hasattr(part, "state_dict") else ""
        where = f" at {name!r}" if path else ""
        raise DTypeError(f"save: the {type(part).__name__}{where} is not a tensor or a plain value{hint}")

    return leaves, {OUTLINE: json.dumps(outline(thing, ()))}


def unflatten(
    contents: safetensors.Contents, name: str, convert: Callable[[np.ndarray], Any] = np.asarray
) -> Any:
    if OUTLINE not in contents.metadata:
        return {key: convert(array) for key, array in contents.arrays.items()}

    def rebuild(outline: Any) -> Any:
        match outline:
            case {"tensor": key}:
                return convert(contents.arrays[key])
            case {"tuple": items}:
                return tuple(map(rebuild, items))
            case {"dict": pairs}:
                return {rebuild(key): rebuild(value) for key, value in pairs}
            case dict():
                raise ValueError(outline)
            case list():
                return list(map(rebuild, outline))
        return outline

    try:
        return rebuild(json.loads(contents.metadata[OUTLINE]))
    except Error:
        raise
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ArgumentError(f"{name} is damaged: its outline does not match its tensors") from None
