"""Reads the files of `torch.save`: a pickle that refers to storages, which lie outside it.

Since PyTorch 1.6 they are entries of a zip. Before, they followed the pickle, each after its length.
"""

from __future__ import annotations

import argparse
import enum
import io
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from ..core import Tensor
from ..core.devices import Device, get_default_device
from ..core.dispatch import packed, wrap
from ..core.pairs import as_real, from_pairs, like
from ..errors import Error
from ..files.atomic import Chunk
from ..ir.dtypes import ALL_DTYPES, DType, complex64, complex128
from ..ir.layout import Layout, Size
from ..nn import Module, Parameter
from .allow_list import NAMESPACES, PLAIN_GLOBALS, attributes, counts, current_name, expect, is_count
from .storages import ARRAY_TYPES, LEGACY_MAGIC, STORAGE_DTYPES, from_bytes
from .trusted_classes import trusted
from .unpickler import Damage, Global, Refusal, Unpickler

Place = Callable[[Callable[[str | None], Tensor], str], Tensor]

# `torch.save` does not compress, but a file may have been zipped again. Weights hardly shrink.
_MAX_INFLATION, _FREE_BYTES = 16, 2**24
_MAX_EXPANDED = 2**31  # elements of a tensor that is larger than its storage
_VERSION = "torch.torch_version.TorchVersion"
_MALFORMED = (
    ValueError, TypeError, LookupError, AttributeError, OverflowError, EOFError, OSError, RuntimeError,
    SystemError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read(file: BinaryIO, name: str, place: Place, encoding: str, errors: str) -> Any:
    with _blaming(name):
        container = _container(file)
        return _Reader(container, name, place, encoding, errors).load(container.pickle())


def unlisted_names(file: BinaryIO, name: str) -> list[str]:
    """The globals for which `read` would refuse the file."""
    with _blaming(name):
        (scan := _Scan()).load(_container(file).pickle())
    return [each for each in scan.names if each not in _GLOBALS and each not in trusted]


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Damage as damage:
        raise Refusal(f"{name} cannot be read as a file of torch.save: {damage}") from None
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise Refusal(f"{name} is damaged or cut short ({cause}). Copy or download it again.") from error


def _container(file: BinaryIO) -> _Zip | _Legacy:
    start = file.read(2)
    file.seek(0)
    if start == b"PK":
        return _Zip(file)
    if start[:1] != b"\x80":
        raise Damage("it is a tar archive, as before PyTorch 0.2. Load it in PyTorch, and save it again")
    return _Legacy(file.read())


class _Zip:
    def __init__(self, file: BinaryIO) -> None:
        self._allowance = _FREE_BYTES + _MAX_INFLATION * file.seek(0, io.SEEK_END)
        self._zip = zipfile.ZipFile(file)
        self._entries = {each.filename.partition("/")[2]: each for each in self._zip.infolist()}
        if "constants.pkl" in self._entries:
            raise Damage("it is a TorchScript program. In PyTorch, save torch.jit.load(file).state_dict()")
        if "data.pkl" not in self._entries:
            raise Damage("it is some other kind of zip")
        if "byteorder" in self._entries and self._entry("byteorder") != b"little":
            raise Damage("it comes from a big-endian machine")

    def _entry(self, name: str) -> bytes:
        entry = self._entries[name]
        self._allowance -= entry.file_size  # over all entries, since they can be made to overlap
        if self._allowance < 0 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Damage("it is compressed in a way that torch.save never does")
        with self._zip.open(entry) as file:
            return file.read(entry.file_size)

    def pickle(self) -> BinaryIO:
        return io.BytesIO(self._entry("data.pkl"))

    def storage(self, key: str) -> Chunk:
        if f"data/{key}" not in self._entries:
            raise Damage(f"the storage {key[:50]!r} is missing")
        return self._entry(f"data/{key}")


class _Legacy:
    """Five pickles: a mark, a version, the machine, the object, and the keys of the storages that follow."""

    def __init__(self, content: bytes) -> None:
        self._file = file = io.BytesIO(content)
        if not _is_magic(_Scan().load(file)):
            raise Damage("it is a plain pickle. If you trust it, open it with Python's pickle")
        Unpickler().load(file), Unpickler().load(file)
        self._start, scan = file.tell(), _Scan()
        scan.load(file)
        self._storages: dict[str, Chunk] = {}
        for key in expect(Unpickler().load(file), list):
            size = int.from_bytes(file.read(8), "little") * scan.item_sizes[expect(key, str)]
            self._storages[key] = memoryview(content)[file.tell() : file.tell() + size]
            if len(self._storages[key]) < size:
                raise Damage("it is cut short")
            file.seek(size, io.SEEK_CUR)

    def pickle(self) -> BinaryIO:
        self._file.seek(self._start)
        return self._file

    def storage(self, key: str) -> Chunk:
        return self._storages[key]


def _is_magic(thing: Any) -> bool:
    return type(thing) is int and thing == LEGACY_MAGIC


def _storage_identity(identity: Any) -> tuple[str, str, str, int]:
    """The dtype's name, the key, the device and the number of elements."""
    mark, kind, key, location, count, *view = expect(identity, tuple)
    if mark != "storage" or not is_count(count) or any(each is not None for each in view):
        raise Damage("it refers to something other than a whole storage")
    return STORAGE_DTYPES[expect(kind, Global).name], expect(key, str), expect(location, str), count


class _Scan(Unpickler):
    """Builds no objects. It notes the globals, and how wide each storage's elements are."""

    def __init__(self) -> None:
        super().__init__("latin1")
        self.names: dict[str, None] = {}
        self.item_sizes: dict[str, int] = {}

    def find(self, name: str) -> Global:
        self.names[name := current_name(name)] = None
        return Global(name, None)

    def persistent(self, identity: Any) -> None:
        if expect(identity, tuple)[0] != "module":  # a class, with its source
            dtype, key, _, _ = _storage_identity(identity)
            self.item_sizes[key] = ARRAY_TYPES[dtype].itemsize

    def call(self, function: Any, arguments: Any) -> None:
        pass

    def new(self, kind: Any, arguments: Any) -> None:
        pass

    def set_state(self, thing: Any, state: Any) -> None:
        pass

    def add_items(self, op: str, target: Any, items: Sequence[Any]) -> None:
        pass


class _StorageRef:
    """Its tensors share one flat tensor, which is made for the first of them."""

    def __init__(self, dtype: str, make: Callable[[str], Tensor]) -> None:
        self.dtype, self._make = dtype, make
        self._flat: dict[str, Tensor] = {}

    def flat(self, dtype: str) -> Tensor:
        if self._flat and dtype not in self._flat:
            raise Damage("it views one storage as two dtypes")
        if not self._flat:
            self._flat[dtype] = self._make(dtype)
        return self._flat[dtype]


class _Reader(Unpickler):
    def __init__(
        self, container: _Zip | _Legacy, name: str, place: Place, encoding: str, errors: str
    ) -> None:
        super().__init__(encoding, errors)
        self._container, self._name, self._place = container, name, place
        self._storages: dict[str, _StorageRef] = {}

    def find(self, name: str) -> Any:
        if (name := current_name(name)) in _GLOBALS:
            return _GLOBALS[name]
        thing = trusted.get(name)
        if thing is None or (isinstance(thing, type) and issubclass(thing, Module)):
            raise Refusal(_refusal(self._name, name[:200], is_module=thing is not None))
        return Global(name, thing, thing)

    def persistent(self, identity: Any) -> _StorageRef:
        dtype, key, location, count = _storage_identity(identity)

        def make(seen_as: str) -> Tensor:
            content = self._container.storage(key)
            if len(content) != count * ARRAY_TYPES[dtype].itemsize:
                raise Damage(f"a storage has {len(content):,} bytes for {count:,} elements of {dtype}")
            flat = self._place(partial(from_bytes, content, seen_as), location)
            return like(flat, packed(as_real(flat)))

        return self._storages.setdefault(key, _StorageRef(dtype, make))

    def new(self, kind: Any, arguments: Any) -> Any:
        self.spend(expect(arguments, tuple))
        if expect(kind, Global).kind is argparse.Namespace:
            return argparse.Namespace()
        if kind.name == _VERSION:
            return self.call(kind, arguments)
        if kind.name in _GLOBALS:
            raise Damage(f"it makes a bare {kind.name}")
        return kind.kind.__new__(kind.kind, *arguments)

    def set_state(self, thing: Any, state: Any) -> None:
        kind = type(thing)
        if kind in NAMESPACES or (
            kind is OrderedDict and not any(hasattr(kind, x) for x in attributes(state))
        ):
            vars(thing).update(attributes(state))  # a state_dict has `_metadata`
        elif kind not in trusted.values() or isinstance(thing, _NEVER_CHANGED):
            raise Damage(f"it sets attributes of a {kind.__name__}")
        elif hasattr(thing, "__setstate__"):
            thing.__setstate__(state)
        else:
            for part in state if isinstance(state, tuple) else [state]:  # with slots, it has two parts
                for name, value in attributes(part or {}).items():
                    object.__setattr__(thing, name, value)


def _refusal(file: str, name: str, is_module: bool) -> str:
    start = f"{file} holds a pickled {name}, and load builds only tensors and plain data, to run no code."
    as_weights = "save its state_dict() instead, and give that to load_state_dict"
    if is_module or name.startswith(("torch.nn.modules.", "torchvision.models.")):
        return f"{start} It is a whole model: {as_weights}."
    if name.startswith("torch."):
        return f"{start} In PyTorch, save dense tensors and state_dict()s instead."
    return (
        f"{start} If that is a whole model, {as_weights}. If it is a class of data that you trust, "
        f"first call serialization.add_safe_globals([{name.rpartition('.')[2]}])."
    )


def _view(storage: Any, dtype: str, offset: Any, shape: Any, strides: Any, requires_grad: Any) -> Tensor:
    flat = storage.flat(dtype)
    layout = Layout(counts(shape), counts(strides), counts([offset])[0])
    limit = max(flat.numel(), _MAX_EXPANDED)
    if not layout.lies_within(flat.numel()) or max(layout.size, *layout.shape, *layout.strides, 0) > limit:
        raise Damage(f"a tensor of shape {layout.shape} does not lie within its storage")
    if not layout.size:
        return flat.new_zeros(layout.shape).requires_grad_(expect(requires_grad, bool))
    if flat.is_complex():
        pairs = Layout((*layout.shape, 2), (*(2 * each for each in layout.strides), 1), 2 * layout.offset)
        return from_pairs(wrap(flat._storage, pairs)).requires_grad_(expect(requires_grad, bool))
    return wrap(flat._storage, layout).requires_grad_(expect(requires_grad, bool))


def _tensor_v2(
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    lazy_ops: Any = None,
    dtype: str | None = None,
) -> Tensor:
    if lazy_ops:
        raise Damage("a tensor is a lazy conj() or neg(). In PyTorch, save its resolve_conj().resolve_neg()")
    storage = expect(storage, _StorageRef)
    return _view(storage, dtype or storage.dtype, offset, shape, strides, requires_grad)


def _with_attributes(tensor: Tensor, state: Any) -> Tensor:
    """Those that programs hang on a tensor. Names that could be a tensor's own are left out."""
    for part in state if isinstance(state, tuple) else [state]:
        own = {name: x for name, x in attributes(part or {}).items() if name[:1] != "_"}
        vars(tensor).update({name: x for name, x in own.items() if not hasattr(type(tensor), name)})
    return tensor


def _parameter(data: Any, requires_grad: Any, hooks: Any = None, state: Any = None) -> Tensor:
    return _with_attributes(Parameter(expect(data, Tensor), expect(requires_grad, bool)), state)


def _from_type(rebuild: Any, kind: Any, arguments: Any, state: Any) -> Tensor:
    if expect(kind, Global).kind is not Tensor or expect(rebuild, Global).call not in (
        _tensor_v2,
        _tensor_v3,
    ):
        raise Damage(f"it holds a tensor of the class {kind.name}")
    return _with_attributes(rebuild.call(*expect(arguments, tuple)), state)


def _tensor_v3(*arguments: Any) -> Tensor:
    """For the newer dtypes, whose storages are plain bytes."""
    storage, offset, shape, strides, requires_grad, hooks, dtype, *lazy_ops = arguments
    name = expect(dtype, DType, Global).name.removeprefix("torch.")
    return _tensor_v2(storage, offset, shape, strides, requires_grad, hooks, any(lazy_ops), name)


def _device(kind: Any, index: Any = None) -> Device:
    return Device("cpu") if expect(kind, str) == "cpu" else get_default_device()


_BUILDERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch.Size": lambda sizes=(): Size(counts(sizes)),
    "torch.device": _device,
    _VERSION: lambda version: expect(version, str),
}
_GLOBALS: dict[str, Any] = {
    **PLAIN_GLOBALS,
    **{name: Global(name, build) for name, build in _BUILDERS.items()},
    **{name: Global(name, None) for name in STORAGE_DTYPES},
    **{f"torch.{name}": Global(f"torch.{name}", None) for name in ARRAY_TYPES},
    **{f"torch.{each.name}": each for each in (*ALL_DTYPES, complex64, complex128)},
    "torch.Tensor": Global("torch.Tensor", None, Tensor),
}
# Shared objects, or ones with an invariant, even if a program names their class.
_NEVER_CHANGED = (type, enum.Enum, Tensor, Device, DType, np.ndarray, np.dtype, np.generic)
