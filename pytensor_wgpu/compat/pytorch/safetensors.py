"""Stands in for `safetensors.torch`, which would read a tensor's memory through its address."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from safetensors import safe_open

from ...core import Tensor
from ...errors import DTypeError, Error
from ...files import safetensors
from ...files.arrays import array_for_file, tensor_from_file
from ...files.atomic import Chunk, StrPath, write_atomically
from ...nn import Module
from ...serialization.loading import opened

__all__ = [
    "save",
    "save_file",
    "save_model",
    "load",
    "load_file",
    "load_model",
    "safe_open",
    "storage_ptr",
    "storage_size",
]

Tensors = Mapping[str, Tensor]
Metadata = Mapping[str, str] | None


def _encoded(tensors: Tensors, metadata: Metadata) -> Any:
    if not (isinstance(tensors, Mapping) and all(isinstance(x, Tensor) for x in tensors.values())):
        raise DTypeError("safetensors holds a flat dict of tensors; use torch.save for anything else")
    if not all(isinstance(each, str) for pair in (metadata or {}).items() for each in pair):
        raise DTypeError("the metadata of safetensors is a dict of strings")
    return safetensors.encode({name: array_for_file(x) for name, x in tensors.items()}, metadata)


def save(tensors: Tensors, metadata: Metadata = None) -> bytes:
    return b"".join(_encoded(tensors, metadata))


def save_file(tensors: Tensors, filename: StrPath, metadata: Metadata = None) -> None:
    write_atomically(filename, _encoded(tensors, metadata))


def _decoded(content: Chunk, name: str, device: str | None) -> dict[str, Tensor]:
    arrays = safetensors.decode(content, name, keep_bfloat16=True).arrays
    return {key: tensor_from_file(array, device) for key, array in arrays.items()}


def load(data: Chunk) -> dict[str, Tensor]:
    return _decoded(data, "the data", None)


def load_file(filename: StrPath, device: str | int | None = None) -> dict[str, Tensor]:
    with opened("load_file", filename) as (file, name):
        return _decoded(file.read(), name, f"cuda:{device}" if isinstance(device, int) else device)


def storage_ptr(tensor: Tensor) -> int:
    """A number that tensors have in common if they share memory. It is no address."""
    return tensor._storage.number + 1


def storage_size(tensor: Tensor) -> int:
    return tensor._storage.data.size * tensor.element_size()


def _tied(state: Tensors) -> list[list[str]]:
    """The names of each tensor, in order."""
    groups: dict[Any, list[str]] = {}
    for name in sorted(state):
        groups.setdefault((state[name]._storage, state[name]._layout), []).append(name)
    return list(groups.values())


def save_model(
    model: Module, filename: StrPath, metadata: Metadata = None, force_contiguous: bool = True
) -> None:
    """Stores a tied weight once, under the first of its names."""
    state = model.state_dict()
    dropped = {name: first for first, *others in _tied(state) for name in others}
    save_file({k: x for k, x in state.items() if k not in dropped}, filename, dropped | dict(metadata or {}))


def load_model(
    model: Module, filename: StrPath, strict: bool = True, device: str | int | None = None
) -> tuple[set[str], list[str]]:
    """Gives the missing and the unexpected names. A tied weight needs only one of its names."""
    state = load_file(filename, device)
    filled = {name for names in _tied(model.state_dict()) if state.keys() & names for name in names}
    absent, unexpected = model.load_state_dict(state, strict=False)
    missing = set(absent) - filled
    if strict and (missing or unexpected):
        raise Error(f"load_model: {filename} lacks {sorted(missing)}, and has the unknown keys {unexpected}")
    return missing, unexpected
