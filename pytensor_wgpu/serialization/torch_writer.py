"""Writes PyTorch's own format, so that PyTorch reads what a program saves under the alias."""

from __future__ import annotations

import io
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from ..core import Tensor
from ..core.devices import Device
from ..core.dispatch import alias
from ..core.storage import Storage
from ..errors import ArgumentError, DTypeError
from ..files.atomic import Chunk, StrPath
from ..files.state import expect_file, write_to
from ..ir.dtypes import DType
from ..ir.layout import Size, dense
from ..nn import Module, Parameter
from .storages import LEGACY_MAGIC, STORAGE_CLASSES, to_bytes

_LIBRARY = __name__.partition(".")[0]
_LEGACY_VERSION = 1001
_LEGACY_MACHINE = {
    "protocol_version": _LEGACY_VERSION,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
_ALIGNMENT = 64  # of each entry in the zip, so that PyTorch can map it


def save(
    obj: Any,
    f: StrPath | BinaryIO,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes `obj` to a path, which is replaced atomically, or to an open file. All tensors are marked "cpu".

    `pickle_protocol` is 2 or more, and `pickle_module` must be Python's own.
    """
    expect_file("save", f, "write")
    if pickle_module is not pickle or pickle_protocol not in range(2, pickle.HIGHEST_PROTOCOL + 1):
        raise ArgumentError("save: only Python's own pickle module is used, with a protocol of 2 or more")
    pickler = _Pickler(pickled := io.BytesIO(), pickle_protocol)
    pickler.is_legacy = not _use_new_zipfile_serialization
    try:
        pickler.dump(obj)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise DTypeError(f"save: {str(error).removeprefix('save: ')}") from None
    storages = dict(pickler.storages.values())
    write_to(f, (_legacy if pickler.is_legacy else _zipped)(pickled.getvalue(), storages))


class _Name(NamedTuple):
    """A global of PyTorch's, which need not exist here."""

    module: str
    name: str


class _Call(NamedTuple):
    function: _Name
    arguments: tuple[Any, ...]


class _Pickler(pickle._Pickler):
    """The one written in Python, since the other imports each global that it names."""

    is_legacy = False

    def __init__(self, file: BinaryIO, protocol: int) -> None:
        super().__init__(file, protocol)
        self.storages: dict[Storage, tuple[str, Tensor]] = {}  # each with its key, and a tensor of all of it

    def save(self: Any, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, str) and _is_ours(type(obj)) and not isinstance(obj, Device):
            obj = str.__str__(obj)  # such as the version
        form = None if id(obj) in self.memo else self._form(obj)
        if isinstance(form, _Name):
            self.write(pickle.GLOBAL + f"{form.module}\n{form.name}\n".encode())
        elif isinstance(form, _Call):
            self.save(form.function)
            self.save(form.arguments)
            self.write(pickle.REDUCE)
            self.memoize(obj)
        elif form is not None:
            self.save(form)
            self.write(pickle.BINPERSID)
        else:
            pickle._Pickler.save(self, obj, save_persistent_id)  # type: ignore[attr-defined]

    def _form(self, obj: Any) -> tuple[Any, ...] | None:
        """A name, a call or a storage's id for what is ours. None leaves the object to pickle."""
        kind = obj if isinstance(obj, type) else type(obj)
        if kind is _Name:
            return obj
        if kind is Storage:
            key, whole = self.storages[obj]
            identity = "storage", _Name("torch", STORAGE_CLASSES[whole.dtype.name]), key, "cpu", whole.numel()
            return (*identity, None) if self.is_legacy else identity
        if isinstance(obj, Parameter):
            arguments = obj.detach(), obj.requires_grad, _no_hooks()
            return _Call(_Name("torch._utils", "_rebuild_parameter"), arguments)
        if isinstance(obj, Tensor):
            return self._tensor(obj)
        if isinstance(obj, DType):
            return _Name("torch", obj.name)
        if isinstance(obj, Size):
            return _Call(_Name("torch", "Size"), (tuple(obj),))
        if isinstance(obj, Device):
            return _Call(_Name("torch", "device"), ("cpu" if obj.type == "cpu" else "cuda",))
        if isinstance(obj, Module):
            raise DTypeError(
                f"a whole {kind.__name__} cannot be saved, since loading it would run code. Save its "
                "state_dict(), and give that to load_state_dict"
            )
        if _is_ours(kind):
            hint = "; save its state_dict()" if hasattr(obj, "state_dict") else ""
            raise DTypeError(f"the {kind.__name__} is not a tensor or a plain value{hint}")
        return None

    def _tensor(self, tensor: Tensor) -> _Call:
        if tensor.is_complex():  # a copy, since its memory may also be seen as real numbers
            flat = tensor.detach().clone().flatten()
            storage, (shape, strides, offset) = flat._storage, dense(tuple(tensor.shape))
            self.storages[storage] = str(len(self.storages)), flat
        else:
            storage, (shape, strides, offset) = tensor._storage, tensor._layout
        if storage not in self.storages:
            self.storages[storage] = str(len(self.storages)), alias(tensor, dense(storage.data.shape))
        layout = int(offset), tuple(map(int, shape)), tuple(map(int, strides))
        arguments = storage, *layout, tensor.requires_grad, _no_hooks()
        return _Call(_Name("torch._utils", "_rebuild_tensor_v2"), arguments)


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == _LIBRARY


def _no_hooks() -> OrderedDict[int, Any]:
    return OrderedDict()


def _legacy(pickled: bytes, storages: dict[str, Tensor]) -> Iterator[Chunk]:
    yield from (pickle.dumps(each, 2) for each in (LEGACY_MAGIC, _LEGACY_VERSION, _LEGACY_MACHINE))
    yield pickled
    yield pickle.dumps(list(storages), 2)
    for whole in storages.values():
        yield struct.pack("<q", whole.numel())
        yield to_bytes(whole)


class _Sink:
    """Takes what `zipfile` writes, so that only one storage at a time is on the host."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.size = 0

    def write(self, chunk: Chunk) -> int:
        self.chunks.append(chunk)
        self.size += len(chunk)
        return len(chunk)

    def flush(self) -> None:
        pass

    def drain(self) -> list[Chunk]:
        chunks, self.chunks = self.chunks, []
        return chunks


def _zipped(pickled: bytes, storages: dict[str, Tensor]) -> Iterator[Chunk]:
    entries: dict[str, bytes | Tensor] = {"data.pkl": pickled, "byteorder": b"little", "version": b"3\n"}
    entries |= {f"data/{key}": whole for key, whole in storages.items()}
    sink: Any = _Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, source in entries.items():
            content = to_bytes(source) if isinstance(source, Tensor) else source
            entry, is_large = zipfile.ZipInfo(f"archive/{name}"), len(content) > 2**30
            header = 30 + len(entry.filename) + 4 + 20 * is_large
            padding = -(sink.size + header) % _ALIGNMENT
            entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=is_large) as file:
                file.write(content)
            yield from sink.drain()
    yield from sink.drain()
