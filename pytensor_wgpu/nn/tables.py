"""The dicts in which a module keeps its members and hooks.

Programs written for PyTorch change these directly, so each change is reported to the module's guard.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .tree import ModuleTree

MEMBER_TABLES = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "module"}
CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# These hold the keys of the hooks that were registered with an option.
HOOK_OPTIONS = (
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)
STATE_HOOKS = (
    "_state_dict_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip
# `_derived_tensors` has a function of the module for each attribute that is computed, as by `weight_norm`.
TABLES = frozenset({*MEMBER_TABLES, *CALL_HOOKS, *HOOK_OPTIONS, *STATE_HOOKS, "_derived_tensors"})


def _reporting(method: Callable[..., Any]) -> Any:
    def reported(self: Table, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if (module := self._owner()) is not None:
            module._note_change()
        return result

    return reported


class Table(dict[Any, Any]):
    __slots__ = ("__weakref__", "_owner")

    def __init__(self, owner: ModuleTree, items: Any = ()) -> None:
        dict.__init__(self, items)
        self._owner = weakref.ref(owner)

    def __reduce__(self) -> Any:
        """A copy is a plain dict, until its own module adopts it."""
        return dict, (), None, None, iter(self.items())

    def move_to_end(self, key: Any, last: bool = True) -> None:
        moved = {key: self.pop(key)}
        items = {**self, **moved} if last else {**moved, **self}
        self.clear()
        self.update(items)

    __setitem__ = _reporting(dict.__setitem__)
    __delitem__ = _reporting(dict.__delitem__)
    __ior__ = _reporting(dict.__ior__)
    clear = _reporting(dict.clear)
    pop = _reporting(dict.pop)
    popitem = _reporting(dict.popitem)
    setdefault = _reporting(dict.setdefault)
    update = _reporting(dict.update)
