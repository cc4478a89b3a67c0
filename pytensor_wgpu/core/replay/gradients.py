"""`.grad` across replays. A plan is bound to fixed memory, yet a gradient that the user kept must stay."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Collection
from typing import NamedTuple

from ..dispatch import emit, owns_storage, wrap, write
from ..pending import settle
from ..recording import Recording, outside_recording
from ..storage import Storage
from ..tensor import Tensor

_homes_by_shown: weakref.WeakKeyDictionary[Storage, weakref.ref[GradHome]] = weakref.WeakKeyDictionary()


class GradHome:
    """Where plans read and write one tensor's gradient. The user sees it through a storage of its own."""

    def __init__(self, leaf: Tensor) -> None:
        with outside_recording():
            self.tensor = leaf.new_zeros(leaf.shape)
        self._shown: Tensor | None = None
        self._shown_storage: Storage | None = None
        self._own_references = 0

    def show(self) -> Tensor:
        if self._shown is None:
            self._shown_storage = Storage(self.tensor._storage.backend, self.tensor._storage.memory)
            self._shown = wrap(self._shown_storage)
            _homes_by_shown[self._shown_storage] = weakref.ref(self)
            self._own_references = self._references()
        return self._shown

    def _references(self) -> int:
        return sys.getrefcount(self._shown) + sys.getrefcount(self._shown_storage)

    def shows(self, gradient: Tensor | None) -> bool:
        return gradient is self._shown and gradient is not None and gradient._storage is self._shown_storage

    def settle(self) -> None:
        """A pending graph does not know that the two storages have one memory."""
        if self._shown_storage is not None:
            settle((self._shown_storage,))

    def note_write(self) -> None:
        if self._shown_storage is not None:
            self._shown_storage.version += 1

    def make_room(self, leaf: Tensor) -> None:
        """Before a new gradient comes: if anything but `leaf.grad` refers to the old one, that moves out."""
        if self._shown is not None and (
            self._references() > self._own_references + (leaf._grad is self._shown)
            or self._shown._storage is not self._shown_storage
        ):
            self.move_out()

    def move_out(self) -> None:
        if (storage := self._shown_storage) is not None:
            whole = wrap(storage)
            storage.data = emit("copy", [whole], whole._layout.shape, whole.dtype)._storage.memory
            del _homes_by_shown[storage]
            self._shown = self._shown_storage = None


def _home_of(leaf: Tensor) -> GradHome:
    if leaf._grad_home is None:
        leaf._grad_home = GradHome(leaf)
    return leaf._grad_home


def leave_homes(storages: Collection[Storage]) -> None:
    """Gradients that a plan is about to bind directly must not move out from under it later."""
    for storage in storages:
        if (home := _homes_by_shown.get(storage)) and (found := home()):
            found.move_out()


def refusal_for_gradients(recording: Recording, reached: Collection[Storage]) -> str | None:
    """`reached` holds the storages that the call gets to, or gives out, other than through `.grad`."""
    found = [(leaf, old) for leaf, old in recording.grads_read.items() if old is not None]
    if len({old._storage for _, old in found}) < len(found):
        return "two of its tensors share one `.grad`"
    for leaf, old in found:
        if old._storage in reached or not owns_storage(old):
            return "it has a tensor's `.grad` under another name too"
        is_written = recording.latest.get(old._storage) is not recording.initial.get(old._storage)
        if is_written and (new := recording.grads_set.get(leaf)) is not None and new is not old:
            return "it changes a `.grad` in place and then replaces it"
    return None


class _Entry(NamedTuple):
    leaf: weakref.ref[Tensor]
    home: GradHome
    is_read: bool
    is_changed: bool  # in place
    is_replaced: bool


class Gradients:
    """Moves a recording's gradients into their homes. `new` are those that only their `.grad` holds."""

    def __init__(self, recording: Recording, new: dict[Tensor, Tensor]) -> None:
        self._expected = [(weakref.ref(leaf), old is None) for leaf, old in recording.grads_read.items()]
        self._cleared = [
            weakref.ref(leaf) for leaf, gradient in recording.grads_set.items() if gradient is None
        ]
        self._entries: list[_Entry] = []
        for leaf in dict.fromkeys([*recording.grads_read, *new]):
            old = recording.grads_read.get(leaf)
            is_read = old is not None and old._storage in recording.initial
            if not (is_read or leaf in new):
                continue
            home, is_changed = _home_of(leaf), False
            storage = home.tensor._storage
            recording.ungated.add(storage)
            if old is not None and is_read:
                recording.initial[storage] = recording.initial.pop(old._storage)
                recording.latest[storage] = recording.latest.pop(old._storage)
                is_changed = recording.latest[storage] is not recording.initial[storage]
            if leaf in new:
                recording.overwrite(storage, new[leaf]._storage.data)
            self._entries.append(_Entry(weakref.ref(leaf), home, is_read, is_changed, leaf in new))

    def are_as_expected(self) -> bool:
        for weak, is_none in self._expected:
            if (leaf := weak()) is None or (leaf._grad is None) is not is_none:
                return False
        return True

    def before_run(self) -> list[tuple[Tensor, Tensor]]:
        """Gives the gradients from elsewhere that the plan will change in place, each with its home."""
        visitors = []
        for weak, home, is_read, is_changed, is_replaced in self._entries:
            if (leaf := weak()) is None:
                continue
            home.settle()
            if is_read and not home.shows(leaf._grad) and leaf._grad is not None:
                home.make_room(leaf)
                write(home.tensor, leaf._grad)
                if is_changed:
                    visitors.append((leaf._grad, home.tensor))
            elif is_replaced:
                home.make_room(leaf)
            elif is_changed:
                home.note_write()
        return visitors

    def after_run(self, visitors: list[tuple[Tensor, Tensor]]) -> None:
        for gradient, home_tensor in visitors:
            write(gradient, home_tensor)
        for weak in self._cleared:
            if (leaf := weak()) is not None:
                leaf._grad = None
        for entry in self._entries:
            if entry.is_replaced and (leaf := entry.leaf()) is not None:
                leaf._grad = entry.home.show()
