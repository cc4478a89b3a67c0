"""The base of `Module` that holds parameters, buffers and children, and tracks changes for `compile`."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ..core import Tensor
from ..core.recording import Recording, active_recording
from ..core.replay.purity import is_library
from ..errors import ArgumentError, DTypeError
from .parameter import Buffer, Parameter
from .tables import CALL_HOOKS, MEMBER_TABLES, TABLES, Table

if TYPE_CHECKING:
    from .module import Module

_ABSENT = object()


def join_path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _is_setting(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_setting, value))
    return value is None or isinstance(value, bool | int | float | str)


def _is_set_by_library() -> bool:
    frame = sys._getframe(2)
    while frame.f_code.co_name == "__setattr__" and frame.f_back is not None:
        frame = frame.f_back
    return is_library(frame.f_globals.get("__name__"))


def _overrides_library(module: ModuleTree, name: str) -> bool:
    """Whether the library's code may read this attribute although it has never set it."""
    classes = [vars(each) for each in type(module).__mro__ if is_library(each.__module__)]
    codes = [each["forward"].__code__ for each in classes if hasattr(each.get("forward"), "__code__")]
    return (
        name == "forward" or any(name in each for each in classes) or any(name in x.co_names for x in codes)
    )


def _set_if_alive(module: weakref.ref[ModuleTree], name: str, value: Any) -> None:
    if (found := module()) is not None:
        setattr(found, name, value)


class ModuleTree:
    _INTERNAL_ATTRIBUTES = TABLES | {
        "_non_persistent_buffers_set", "_library_settings", "_guard_revision", "_guard_key", "_created_in",
        "_library_names", "_has_call_hooks", "_compiled_forward",
    }  # fmt: skip
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _derived_tensors: dict[str, Callable[[Any], Tensor]]
    _non_persistent_buffers_set: set[str]
    _has_call_hooks: bool  # spares each call a look into four tables
    # The attributes that the library's code sets, and so may read. `compile` traces who reads the others.
    _library_names: set[str]
    _library_settings: dict[str, Any]  # those of them that are numbers, strings, or tuples of these
    _guard_revision: int  # counts every other change to them, and to the members
    # The revision and the settings in one tuple, so that a single guard covers the whole module.
    # Settings compare by value, so going back to `train()` reuses the earlier recording.
    _guard_key: tuple[Any, ...]
    _created_in: weakref.ref[Recording] | None

    def __init__(self) -> None:
        recording = active_recording()
        vars(self).update({table: Table(self) for table in TABLES})
        vars(self).update(_non_persistent_buffers_set=set(), _library_names=set(), _library_settings={})
        vars(self).update(_guard_revision=0, _guard_key=(), _has_call_hooks=False)
        vars(self)["_created_in"] = recording and weakref.ref(recording)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: each for name, each in vars(self).items() if name != "_compiled_forward"}
        return state if active_recording() else state | {"_created_in": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = vars(self)
        own.update(state)
        if "_guard_key" in own:  # a shallow copy must not change its original unnoticed
            own.update({table: Table(self, own[table]) for table in TABLES})
            for name in ("_non_persistent_buffers_set", "_library_names", "_library_settings"):
                own[name] = own[name].copy()

    def _guard_module(self) -> Recording | None:
        """Guards this module in the active recording and returns that, unless the recording created it."""
        recording = active_recording()
        if recording is None or (self._created_in is not None and self._created_in() is recording):
            return None
        recording.watch(self, "_guard_key")
        return recording

    def _note_change(self, structure: bool = True) -> None:
        self._guard_module()
        own = vars(self)
        if "_guard_key" in own:
            own["_guard_revision"] += structure
            own["_guard_key"] = (own["_guard_revision"], *own["_library_settings"].items())
            if structure:
                own["_has_call_hooks"] = any(map(own.get, CALL_HOOKS))

    def _read_by_library(self) -> Iterator[tuple[str, Any]]:
        """The attributes that the library's untraced code may read, for `compile` to guard."""
        own = vars(self)
        yield from own.get("_modules", {}).items()
        for table in (*CALL_HOOKS, "_derived_tensors"):
            yield from ((table, each) for each in own.get(table, {}).values())
        yield from ((name, own[name]) for name in own.get("_library_names", ()) if name in own)

    # Attributes

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_guard_key" in own:
            if active_recording() is not None:
                self._guard_module()
            for table in ("_modules", "_parameters", "_buffers"):
                if name in (members := own[table]):
                    return members[name]
            if name in own["_derived_tensors"]:
                return own["_derived_tensors"][name](self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        name = "_training_mode" if name == "training" else name
        table = "_parameters" if isinstance(value, Parameter) else None
        table = "_modules" if isinstance(value, ModuleTree) else table
        if "_guard_key" not in vars(self) and table is None:
            object.__setattr__(self, name, value)
        elif name in TABLES:
            vars(self)[name] = Table(self, value)
            self._note_change()
        elif isinstance(value, Buffer):
            self._put_member("_buffers", name, value)
            self.register_buffer(name, value, value.persistent)
        elif table := table or self._table_of(name):
            self._put_member(table, name, value)
        elif not (name in self._library_names or _is_set_by_library() or _overrides_library(self, name)):
            self._guard_module()
            object.__setattr__(self, name, value)
        elif _is_setting(value) and not isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
            self._store_setting(name, value)
        elif vars(self).get(name, _ABSENT) is not value:
            object.__setattr__(self, name, value)
            self._library_names.add(name)
            self._library_settings.pop(name, None)
            self._note_change()

    def _store_setting(self, name: str, value: Any) -> None:
        if recording := self._guard_module():  # as when a compiled function calls `model.train()`
            recording.after_replay.append(partial(_set_if_alive, weakref.ref(self), name, value))
        self._library_names.add(name)
        if self._library_settings.get(name, _ABSENT) != value:
            replaces_object = name not in self._library_settings
            self._library_settings[name] = value
            self._note_change(structure=replaces_object)

    def __delattr__(self, name: str) -> None:
        if table := self._table_of(name):
            del vars(self)[table][name]
        else:
            object.__delattr__(self, name)
            if name not in self._library_names:
                return
        self._library_settings.pop(name, None)
        self._non_persistent_buffers_set.discard(name)
        self._note_change()

    def __dir__(self) -> list[str]:
        members = (name for table in MEMBER_TABLES for name in vars(self)[table] if name.isidentifier())
        return sorted({*super().__dir__(), *members})

    def _table_of(self, name: str) -> str | None:
        return next((table for table in MEMBER_TABLES if name in vars(self).get(table, ())), None)

    def _put_member(self, table: str, name: str, value: Any) -> None:
        owner, kind = type(self).__name__, MEMBER_TABLES[table]
        if "_guard_key" not in vars(self):
            raise ArgumentError(f"{owner}: call super().__init__() before setting the {kind} {name!r}")
        expected = {"_parameters": Parameter, "_buffers": Tensor, "_modules": ModuleTree}[table]
        if value is not None and not isinstance(value, expected):
            wanted = "a tensor" if expected is Tensor else f"an nn.{kind.title()}"
            raise DTypeError(
                f"{owner}: the {kind} {name!r} takes {wanted} or None, got {type(value).__name__}"
            )
        if vars(self)[table].get(name, _ABSENT) is value:
            return
        if name in vars(self) or self._table_of(name) not in (None, table):
            delattr(self, name)
        dict.__setitem__(vars(self)[table], name, value)
        self._note_change()

    def _register_member(self, table: str, name: str, value: Any) -> None:
        owner, kind = type(self).__name__, MEMBER_TABLES[table]
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"{owner}: a {kind}'s name must be a string without dots, got {name!r}")
        if hasattr(self, name) and self._table_of(name) != table:
            raise ArgumentError(f"{owner}: cannot add the {kind} {name!r}: an attribute has that name")
        self._put_member(table, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register_member("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that moves with the module but is not learned. If persistent, it is saved."""
        self._register_member("_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(
            name
        )

    def add_module(self, name: str, module: Module | None) -> None:
        self._register_member("_modules", name, module)

    register_module = add_module

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        self._guard_module()
        seen = set()
        for name, child in list(self._modules.items()):
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first."""
        memo = set() if memo is None else memo
        if remove_duplicate and self in memo:
            return
        memo.add(self)
        self._guard_module()
        yield prefix, cast("Module", self)
        for name, child in list(self._modules.items()):
            if child is not None:
                yield from child.named_modules(memo, join_path(prefix, name), remove_duplicate)

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        self._guard_module()
        seen = set()
        for path, module in (
            self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        ):
            for name, tensor in list(get_members_fn(module)):
                if tensor is not None and not (remove_duplicate and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield join_path(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (param for _, param in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _member_at(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = vars(self.get_submodule(path))[table]
        if members.get(name) is None:
            raise AttributeError(f"{type(self).__name__} has no {MEMBER_TABLES[table]} {target!r}")
        return members[name]

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, as `named_modules` gives it."""
        return self._member_at("_modules", target) if target else cast("Module", self)

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted path. With `strict`, one must be there already."""
        path, _, name = target.rpartition(".")
        if strict:
            self.get_submodule(target)
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        return self._member_at("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        return self._member_at("_buffers", target)
