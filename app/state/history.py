"""A tab's undo and redo stacks, and the earlier work that it keeps under My work."""

from __future__ import annotations

import asyncio
import weakref
from typing import TYPE_CHECKING

from pytensor_wgpu.errors import ArgumentError, OutOfMemoryError

from .entry import Entry, new_id
from .recipe import DataChoice
from .renaming import rename_layer
from .run_state import RunState, held_bytes

if TYPE_CHECKING:
    from .workspace import Workspace

MAX_UNDONE = 100
MAX_CACHED_BYTES = 2**24  # bytes of the latest kept work that stay in memory, so that Undo is quick
MAX_UNSTORED = 2**29  # bytes of kept work that stay in memory, beside the latest, if storing fails


class History:
    """Every change that ends a run goes through `leave`, so none can lose work.

    Attributes:
        id, name: of the present work, under My work.
        is_edited: whether its model has edits that no kept work has.
        is_listed: whether it was kept before, and so must not be taken for a passing draft.
        kept: the latest state of each piece of work that this tab has kept, by id.
        unsaved, abandoned: what the storage has yet to take, and the ids that it has yet to drop.
    """

    def __init__(self, work: Workspace) -> None:
        self._work = work
        self.id, self.name = new_id(), ""
        self.is_edited = self.is_listed = False
        self.undone: list[Entry] = []
        self.redone: list[Entry] = []
        self.kept: dict[str, Entry] = {}
        self.unsaved: dict[str, Entry] = {}
        self.abandoned: list[str] = []
        self._action: weakref.ref[asyncio.Task[object]] | None = None  # that made the last step to undo
        self._stepping = asyncio.Lock()

    def present(self) -> Entry:
        work, state = self._work, self._work.training.current
        return Entry(
            work.recipe,
            state.run if state.step else None,
            work.uploads if work.has_uploads else None,
            state.inherited,
            work.start,
            self.id,
            self.name,
            work.training.number,
            state.step,
            target=work.target,
            data=None if work.data is None else weakref.ref(work.data),
            extras=work.extras,
            extras_then=dict(work.extras),
            is_pretrained=work.start is not None,
            is_warm=work.training.is_warm,
            is_edited=self.is_edited,
        )

    # Leaving

    def leave(self, state: RunState, coming: DataChoice | None = None, is_whole: bool = False) -> Entry:
        """Ends the run before the recipe changes: to the data `coming`, or with `is_whole` a new model."""
        entry = self.end(state, coming, is_whole)
        self.remember(entry)
        return entry

    def end(self, state: RunState, coming: DataChoice | None, is_whole: bool) -> Entry:
        entry = self.present()
        is_own = bool(entry.is_edited or entry.name or entry.inherited or self.is_listed)
        if entry.step or (is_whole and is_own) or (coming is not None and _loses_data(entry, coming)):
            self.keep(entry)
            self.id, self.name = new_id(), ""
            self.is_edited = self.is_listed = False
        else:
            entry.uploads = None  # the next work has the same, and Undo comes back through that
        self._work.training.replace(state, entry)
        return entry

    def remember(self, entry: Entry) -> None:
        """Pushes an undo step. All the changes that one action makes count as one."""
        if entry.data is None and not (entry.recipe.design.layers or entry.is_kept):
            return  # the tab has only just opened
        action = asyncio.current_task()
        if entry.is_kept or action is None or self._action is None or self._action() is not action:
            self.undone = [*self.undone, entry][-MAX_UNDONE:]
        self.redone, self._action = [], weakref.ref(action) if action else None

    def keep(self, entry: Entry) -> None:
        assert entry.id is not None
        if (before := self.kept.pop(entry.id, None)) not in (None, entry):
            before.unload()
        entry.is_kept, self.kept[entry.id], self.unsaved[entry.id] = True, entry, entry
        self._work.emit("keep")

    def enter(self, entry: Entry) -> None:
        """Follows `end`: the tab goes on with kept work under its own id, in place of the present draft."""
        if entry.is_kept and entry.id is not None and entry.id != self.id:
            self.abandoned.append(self.id)
            self.id, self.is_listed = entry.id, True
            self.unsaved.pop(entry.id, None)
        self.name = entry.name if entry.is_kept or entry.id is None else self.name
        self.is_edited = entry.is_edited

    def release_memory(self) -> None:
        """Unloads the weights of stored work, which can be read back when they are needed."""
        entries = [each for each in self.kept.values() if each.id != self.id]
        for entry in entries:
            if entry.id not in self.unsaved and (
                entry is not entries[-1] or held_bytes([entry]) > MAX_CACHED_BYTES
            ):
                entry.unload()
        unstored = [each for each in entries[:-1] if each.id in self.unsaved]
        while unstored and not self._has_room_for(unstored):
            entry = unstored.pop(0)
            self.forget(str(entry.id))
            text = f"Run {entry.number} is gone: it could not be stored, and this tab has no room for it."
            self._work.notify(text, "warning")

    def _has_room_for(self, entries: list[Entry]) -> bool:
        try:
            self._work.hold([each.weights for each in entries], "earlier runs")
        except OutOfMemoryError:
            return False
        return held_bytes(entries) <= MAX_UNSTORED

    def forget(self, id: str) -> None:
        self.kept.pop(id, None)
        self.unsaved.pop(id, None)
        training = self._work.training
        self.undone, self.redone, training.earlier = (
            [each for each in entries if each.id != id]
            for entries in (self.undone, self.redone, training.earlier)
        )

    async def copy_on_conflict(self, id: str) -> None:
        if await self._work.storage.has_conflict(id):
            self.move(id, new_id())

    def move(self, id: str, other: str) -> None:
        """Gives this tab's version a new id, because another tab has written under the old one."""
        self._work.storage.forget(id)
        for entry in {*self.undone, *self.redone, *self._work.training.earlier, *self.kept.values()}:
            if entry.id == id:
                entry.id = other
                vars(entry).pop("as_json", None)
        self.kept, self.unsaved = (
            {other if key == id else key: entry for key, entry in each.items()}
            for each in (self.kept, self.unsaved)
        )
        self.id = other if self.id == id else self.id
        self._work.emit("keep")

    def rename(self, id: str, name: str) -> None:
        if id == self.id:
            self.name = name
        for entry in (*self.kept.values(), *self._work.training.earlier):
            if entry.id == id:
                entry.name = name
                vars(entry).pop("as_json", None)

    # Returning

    async def undo(self) -> None:
        await self._step("undone", "redone")

    async def redo(self) -> None:
        await self._step("redone", "undone")

    async def _step(self, source: str, target: str) -> None:
        work = self._work
        async with self._stepping:
            while entries := getattr(self, source):
                entry = entries[-1]
                if self._is_outdated(entry):
                    entries.pop()
                    continue
                if entry.renamed:
                    left = await rename_layer(work, entry.renamed[0], entry.renamed[1], is_undoable=False)
                else:
                    left = await self._return_to(entry, is_undoable=False)
                setattr(self, source, [each for each in getattr(self, source) if each is not entry])
                getattr(self, target).append(left)
                self._action = None
                return

    def _is_outdated(self, entry: Entry) -> bool:
        """Whether an undo step no longer applies, as when the tab has reopened that work since."""
        if entry.renamed is None:
            return entry.is_kept and entry.id == self.id
        try:
            return self._work.design.renamed(*entry.renamed)[0] != entry.recipe.design
        except ArgumentError:
            return True

    async def go_back(self, entry: Entry) -> None:
        if not (entry.is_kept and entry.id == self.id):
            await self._return_to(entry, is_undoable=True)

    async def _return_to(self, entry: Entry, is_undoable: bool) -> Entry:
        work = self._work
        await (
            work.training.pause_and_wait()
        )  # a run that was left in mid-step has its last checkpoint only then
        if entry.is_kept:
            entry = self.kept.get(str(entry.id), entry)  # which may have been trained further since
        if entry.is_unloaded:
            try:
                with work.doing("Bringing your work back"):
                    entry = await work.storage.reload(entry)
            except RecordNotFound:
                self.forget(str(entry.id))
                raise
        elif entry.is_kept:
            await self.copy_on_conflict(str(entry.id))
        return await work.restore(entry, is_undoable)


class RecordNotFound(ArgumentError):
    """The storage no longer has that work."""


def _loses_data(entry: Entry, coming: DataChoice) -> bool:
    """Whether the visitor's files or drawing would go."""
    choice = entry.recipe.data
    if choice.is_upload:
        return entry.uploads is not None and coming.hash != choice.hash
    mine, next_ones = (
        {tuple(point) for point in each.options.get("points", [])} for each in (choice, coming)
    )
    return 2 * len(mine - next_ones) > len(mine)  # a little rubbing out is an edit
