"""`pw.load`: tells the formats apart, and puts each tensor on its device."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from ..core import Tensor
from ..core.devices import backend_for
from ..errors import DTypeError, FileError
from ..files import safetensors
from ..files.arrays import tensor_from_file
from ..files.atomic import StrPath
from ..files.state import expect_file, unflatten

MapLocation = str | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None


class NoSuchFile(FileError, FileNotFoundError):
    """Programs catch `FileNotFoundError` to start without a checkpoint."""


def load(
    f: StrPath | BinaryIO,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> Any:
    """Reads what `save` or `torch.save` wrote, or any safetensors file as a dict.

    No file can run code, whatever `weights_only` and `pickle_module` say: of a pickle, only tensors and
    plain data are built. float64 becomes float32 on WebGPU.

    Args:
        f: a path, or an open file, which is read to its end.
        map_location: the device for all tensors; a dict from the file's devices, such as "cuda:0", to
            others; or a function of a storage (a flat tensor on "cpu") and the file's device, which gives
            the storage on some device, or None. Tensors that it does not place are on the default device.
        mmap: changes nothing, since a tensor never shares memory with a file.
        encoding, errors: how to decode the strings in a file from Python 2.
    """
    if not (isinstance(map_location, str | Mapping | None) or callable(map_location)):
        raise DTypeError(f"load: map_location must be a device, a dict or a function, got {map_location!r}")
    if isinstance(map_location, str):
        backend_for(map_location)  # so that a wrong name is not taken for damage
    place = partial(_placed, map_location)
    with opened("load", f) as (file, name):
        if is_torch_file(file):
            from .torch_reader import read

            return read(file, name, place, encoding, errors)
        contents = safetensors.decode(file.read(), name, keep_bfloat16=True)
    return unflatten(contents, name, lambda array: place(partial(tensor_from_file, array), "cpu"))


def _placed(map_location: MapLocation, make: Callable[[str | None], Tensor], location: str) -> Tensor:
    if isinstance(map_location, Mapping):
        return make(map_location.get(location))
    if not callable(map_location):
        return make(map_location)
    moved = map_location(make("cpu"), location)
    if not isinstance(moved, Tensor | None):
        raise DTypeError(f"load: map_location must return its storage or None, not a {type(moved).__name__}")
    return make(None) if moved is None else moved


@contextmanager
def opened(op: str, f: StrPath | BinaryIO) -> Iterator[tuple[BinaryIO, str]]:
    """A file that can seek, and its name for messages."""
    expect_file(op, f, "read")
    if not isinstance(f, str | os.PathLike):
        yield io.BytesIO(f.read()), str(getattr(f, "name", "the file"))
        return
    try:
        file = open(f, "rb")  # noqa: SIM115
    except OSError as error:
        kind = NoSuchFile if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"cannot read {f}: {error.strerror or error}") from None
    with file:
        yield file if file.seekable() else io.BytesIO(file.read()), str(f)


def is_torch_file(file: BinaryIO) -> bool:
    """A zip, a pickle or a tar. Safetensors starts with any number, but then a brace."""
    start = file.read(262)
    file.seek(0)
    return start[8:9] != b"{" and (start.startswith((b"PK\x03\x04", b"\x80")) or start[257:] == b"ustar")
