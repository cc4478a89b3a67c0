"""A call's arguments: their cache key, and the placeholders that replace their tensors in a recording."""

from __future__ import annotations

import dataclasses
import gc
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...ir.graph import Value
from ...ir.layout import Layout
from ..devices import Device
from ..dispatch import wrap, write
from ..ops.creation import tensor
from ..pairs import from_pairs, is_plain_complex
from ..recording import Recording, is_plain
from ..storage import Storage, after_write, lock_source_array
from ..tensor import Tensor
from .probes import have_same_items

MAX_PARTS, MAX_DEPTH = 4096, 32

_SIMPLE = frozenset({type(None), bool, int, str})
_DICTS = (dict, OrderedDict, defaultdict)


class Arguments:
    """Builds the key. Plain values compare by value, tensors by shape and dtype, and the rest by identity."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.given: list[Any] = []  # the tensors and arrays that are copied in
        self.tensors: list[Tensor] = []  # the same, with arrays converted
        self.objects: list[Any] = []  # those that compare by identity
        self.containers: list[Any] = []
        self.refusal: str | None = None
        self.has_arrays = self.were_changed = False
        self._places: dict[int, int] = {}
        self._parts_left = MAX_PARTS
        self.key = self._describe(args, 0), self._describe(kwargs, 0) if kwargs else None

    def _describe(self, thing: Any, depth: int) -> object:
        kind = type(thing)
        if kind is Tensor and not thing.requires_grad and _can_be_copied(thing):
            return self._copied(thing)
        if kind in _SIMPLE:
            return kind, thing
        if is_plain_complex(thing) and not thing.requires_grad:
            return "complex", self._describe(thing._pairs, depth)
        if (parts := parts_of(thing)) is not None:
            self._parts_left -= len(parts)
            if self._parts_left < 0 or depth > MAX_DEPTH:
                self.refusal = "its arguments have too many parts to compare"
                return None
            if kind is tuple:
                return tuple([self._describe(each, depth + 1) for each in thing])
            if id(thing) in self._places:
                return "the container at", self._places[id(thing)]
            self._places[id(thing)] = len(self.containers)
            self.containers.append(thing)
            if isinstance(parts, dict):
                return kind, *[self._describe(each, depth + 1) for each in (*parts, *parts.values())]
            return kind, *[self._describe(each, depth + 1) for each in parts]
        if isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf":
            self.has_arrays = True
            return self._copied(thing)
        if kind is Device:
            return thing._backend
        if is_plain(thing):
            return kind, repr(thing)  # tells 0.0 from -0.0, and makes NaN equal to itself
        if isinstance(thing, Tensor) and not thing.is_leaf:
            self.refusal = "a gradient may flow back through one of its arguments"
        self.objects.append(thing)
        return "the object", id(thing)

    def _copied(self, thing: Any) -> Hashable:
        if (place := self._places.setdefault(id(thing), len(self.given))) < len(self.given):
            return "the tensor at", place
        made = thing if type(thing) is Tensor else tensor(thing)
        self.given.append(thing)
        self.tensors.append(made)
        shape, strides, _ = made._layout
        return shape, made._layout.is_contiguous or strides, made.dtype, made._storage.backend

    @contextmanager
    def replaced(self, placeholders: list[Tensor]) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
        """Yields the arguments with `placeholders` for their tensors. Lists and dicts keep their identity."""
        forward = dict(zip(map(id, self.given), placeholders, strict=True))
        backward = dict(zip(map(id, placeholders), self.given, strict=True))
        before = self._contents()
        try:
            yield (
                self._swapped(self.args, forward, backward),
                self._swapped(dict(self.kwargs), forward, backward),
            )
        finally:
            for container in self.containers:
                if not isinstance(container, tuple):
                    _map_in_place(lambda each: backward.get(id(each), each), container)
            self.were_changed = not all(map(have_same_items, self._contents(), before))

    def _contents(self) -> list[tuple[Any, ...]]:
        parts = map(parts_of, self.containers)
        return [(*each, *each.values()) if isinstance(each, dict) else tuple(each) for each in parts]

    def _swapped(self, thing: Any, forward: dict[int, Any], backward: dict[int, Any], depth: int = 0) -> Any:
        if id(thing) in forward:
            return forward[id(thing)]
        if is_plain_complex(thing) and id(thing._pairs) in forward:
            twin = forward[id(thing)] = from_pairs(forward[id(thing._pairs)])
            backward[id(twin)] = thing
            return twin
        if (parts := parts_of(thing)) is None or depth > MAX_DEPTH:
            return thing
        if not isinstance(thing, tuple):
            forward[id(thing)] = thing  # it may hold itself
            _map_in_place(lambda each: self._swapped(each, forward, backward, depth + 1), thing)
            return thing
        items = [self._swapped(each, forward, backward, depth + 1) for each in parts]
        if all(new is old for new, old in zip(items, parts, strict=True)):
            return thing
        rebuilt = forward[id(thing)] = tuple.__new__(type(thing), items)
        backward[id(rebuilt)] = thing
        return rebuilt

    def call(self, function: Callable[..., Any]) -> Any:
        """Runs the function uncompiled. Arrays count as tensors here too."""
        if not self.has_arrays:
            return function(*self.args, **self.kwargs)
        with self.replaced(self.tensors) as (args, kwargs):
            return function(*args, **kwargs)

    def update_arrays(self) -> None:
        """Copies the call's in-place writes back into its NumPy arguments."""
        for given, made in zip(self.given, self.tensors, strict=True):
            if given is not made and made._storage.version:
                given[...] = made.numpy()


def _can_be_copied(given: Tensor) -> bool:
    """A strided tensor is copied in with the gaps between its elements, so that it keeps its strides."""
    if after_write and given._storage in after_write:
        return False
    layout = given._layout
    return layout.is_contiguous or layout.last - layout.offset < max(4 * layout.size, 2**18)


def parts_of(thing: Any) -> Any:
    """The items or fields of a tuple, list, dict or dataclass that holds nothing else; or None."""
    kind = type(thing)
    if kind is tuple or kind is list or kind in _DICTS:
        return thing
    if isinstance(thing, tuple):
        return thing if hasattr(kind, "_fields") and not hasattr(thing, "__dict__") else None
    if dataclasses.is_dataclass(kind) and not callable(thing):
        if not hasattr(thing, "__dict__"):
            return {each.name: getattr(thing, each.name, None) for each in dataclasses.fields(kind)}
        return None if isinstance(thing, dict | list) else vars(thing)
    return None


def _map_in_place(function: Callable[[Any], Any], container: Any) -> None:
    parts = parts_of(container)
    for key, old in list(parts.items() if isinstance(parts, dict) else enumerate(parts)):
        if (new := function(old)) is not old:
            if parts is container:
                container[key] = new
            else:
                object.__setattr__(container, str(key), new)


def span_of(tensor: Tensor) -> Tensor:
    """The memory from a tensor's first element to its last, which is what a replay copies in."""
    layout = tensor._layout
    if layout.is_contiguous:
        return tensor
    return wrap(tensor._storage, Layout((layout.last - layout.offset + 1,), (1,), layout.offset))


def write_argument(span: Tensor, values: Storage) -> None:
    lock_source_array(span._storage)
    write(span, wrap(values))


def rebind_view(view: Tensor, argument: Tensor) -> None:
    """Turns a view of a placeholder into the same view of the real argument."""
    view._storage = argument._storage
    view._layout = view._layout._replace(offset=view._layout.offset + argument._layout.offset)
    if view._base is not None:
        view._base = argument if argument._base is None else argument._base


class Placeholder:
    """Replaces a tensor argument in a recording. Its own storage tells it from aliases of the argument."""

    def __init__(self, recording: Recording, argument: Tensor) -> None:
        self.argument, self.span = argument, span_of(argument)
        self.input = Value(self.span._layout.shape, argument.dtype)
        self.storage = recording.new_storage(argument._storage.backend, self.input)
        self.storage.version = self._version = argument._storage.version
        self.storage.data_writes = argument._storage.data_writes
        strided = None if self.span is argument else argument._layout._replace(offset=0)
        self.tensor = wrap(self.storage, strided)
        self._attributes = dict(vars(self.tensor))
        vars(self.tensor).update({name: x for name, x in vars(argument).items() if not name.startswith("_")})
        self._references = 0

    @property
    def is_written(self) -> bool:
        return self.storage.version != self._version

    def changed_attributes(self) -> dict[str, object]:
        """Attributes that the call set, such as `requires_grad`, and any custom ones, which no key covers."""
        known = self._attributes
        return {name: x for name, x in vars(self.tensor).items() if x is not known.get(name, _default(name))}

    def count_references(self) -> None:
        """Call it before the function runs, so that `has_views` can detect any further references."""
        self._references = sys.getrefcount(self.storage)

    @property
    def has_views(self) -> bool:
        return sys.getrefcount(self.storage) > self._references

    def write_back(self) -> None:
        if self.is_written:
            write_argument(self.span, self.storage)
            # What autograd saved of the placeholder must stay valid.
            self.argument._storage.version = self.storage.version
            self.argument._storage.data_writes = self.storage.data_writes


def _default(name: str) -> object:
    return getattr(Tensor, name, _default)


def rebind_to_arguments(placeholders: Sequence[Placeholder]) -> None:
    """Points the placeholders and their views at the arguments' memory, so a call can go on uncompiled."""
    viewed: dict[object, Placeholder] = {each.storage: each for each in placeholders if each.has_views}
    for each in gc.get_objects() if viewed else ():  # nothing else knows a tensor's views
        placeholder = viewed.get(getattr(each, "_storage", None)) if type(each) is Tensor else None
        if placeholder is not None and each is not placeholder.tensor:
            rebind_view(each, placeholder.argument)
    for each in placeholders:
        changed = each.changed_attributes()
        if "_layout" in changed:  # as by `unsqueeze_`; a placeholder's offset counts from the argument's
            layout = each.tensor._layout
            changed["_layout"] = layout._replace(offset=layout.offset + each.argument._layout.offset)
        vars(each.argument).update(changed)
        each.tensor.__dict__ = vars(each.argument)
