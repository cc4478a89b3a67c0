"""The tensors that stand for a call's arguments while it is recorded."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence

from ...ir.graph import Value
from ...ir.layout import Layout
from ..dispatch import wrap, write
from ..recording import Recording
from ..sharing import lock_source_array
from ..storage import Storage
from ..tensor import Tensor


def span_of(tensor: Tensor) -> Tensor:
    """What is copied in: the run of memory from a tensor's first element to its last."""
    layout = tensor._layout
    if layout.is_contiguous:
        return tensor
    return wrap(tensor._storage, Layout((layout.last - layout.offset + 1,), (1,), layout.offset))


def write_argument(span: Tensor, values: Storage) -> None:
    lock_source_array(span._storage)
    write(span, wrap(values))


def move_onto(view: Tensor, argument: Tensor) -> None:
    """Puts a view of a stand-in at the same place in the argument's memory."""
    view._storage = argument._storage
    view._layout = view._layout._replace(offset=view._layout.offset + argument._layout.offset)
    if view._base is not None:
        view._base = argument if argument._base is None else argument._base


class StandIn:
    """It has a storage of its own, which tells reads of the argument from other ways to the same memory."""

    def __init__(self, recording: Recording, argument: Tensor) -> None:
        self.argument, self.span = argument, span_of(argument)
        self.input = Value(self.span._layout.shape, argument.dtype)
        self.storage = recording.new_storage(argument._storage.backend, self.input)
        self.storage.version = self._version = argument._storage.version
        strided = None if self.span is argument else argument._layout._replace(offset=0)
        self.tensor = wrap(self.storage, strided)
        self._attributes = dict(vars(self.tensor))
        vars(self.tensor).update({name: x for name, x in vars(argument).items() if not name.startswith("_")})
        self._references = 0

    @property
    def is_written(self) -> bool:
        return self.storage.version != self._version

    def changed_attributes(self) -> dict[str, object]:
        """Such as `requires_grad`. The user's own attributes count too, since no key compares them."""
        known = self._attributes
        return {name: x for name, x in vars(self.tensor).items() if x is not known.get(name, _default(name))}

    def count_references(self) -> None:
        """Call it before the function runs: each reference beyond these is a view."""
        self._references = sys.getrefcount(self.storage)

    @property
    def has_views(self) -> bool:
        return sys.getrefcount(self.storage) > self._references

    def write_back(self) -> None:
        if self.is_written:
            write_argument(self.span, self.storage)
            # What autograd saved of the stand-in must stay valid.
            self.argument._storage.version = self.storage.version


def _default(name: str) -> object:
    return getattr(Tensor, name, _default)


def become_arguments(stand_ins: Sequence[StandIn]) -> None:
    """Moves the stand-ins, and their views, onto the arguments' memory, for a call that goes on for real."""
    viewed: dict[object, StandIn] = {each.storage: each for each in stand_ins if each.has_views}
    for each in gc.get_objects() if viewed else ():  # nothing else knows a tensor's views
        stand_in = viewed.get(getattr(each, "_storage", None)) if type(each) is Tensor else None
        if stand_in is not None and each is not stand_in.tensor:
            move_onto(each, stand_in.argument)
    for each in stand_ins:
        vars(each.argument).update(each.changed_attributes())
        each.tensor.__dict__ = vars(each.argument)
