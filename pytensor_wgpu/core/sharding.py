"""Where a weight is stored, and how it is split."""

from __future__ import annotations

from ..backends.base import Shard
from .dispatch import expect_tensors, operand, owns_storage
from .ops.checks import expect_choice
from .recording import outside_recording
from .storage import Storage
from .tensor import Tensor

STORAGES = ("auto", "buffer", "texture")


def shards(tensor: Tensor) -> list[Shard]:
    """The buffers or textures that hold a tensor, or the tensor that it is a view of.

    Each has `storage`, the `rows` and `columns` that it holds as ranges, and `nbytes`.
    """
    expect_tensors("shards", tensor)
    return tensor._storage.backend.shards(tensor._storage.memory)


def keep_in(op: str, weight: Tensor, storage: str) -> None:
    """Moves a matrix into the storage that its layer asks for. Its values stay, and so does its identity."""
    expect_choice(op, "storage", storage, STORAGES)
    old = weight._storage
    if old.is_symbolic or weight.ndim != 2 or not owns_storage(weight):
        return
    with outside_recording():
        if memory := old.backend.stored(operand(weight), storage):
            weight._storage = Storage(old.backend, memory)
