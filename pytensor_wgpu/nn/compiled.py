"""The wrapper that `pw.compile` returns for a module."""

from __future__ import annotations

import builtins
import copy
import types
from collections.abc import Iterator
from typing import Any

from ..core.compile import Compiled, Explanation, Options
from .module import Module

_NOT_FORWARDED = {
    "__call__", "__copy__", "__deepcopy__", "__wrapped__", "_call", "_as_compiled", "_options", "_orig_mod",
    "runs_as", "explain",
}  # fmt: skip
# The methods that return the module, as in `model = model.to(device)`.
_CHAINING = {
    "apply", "bfloat16", "cpu", "cuda", "double", "eval", "float", "half", "requires_grad_", "share_memory",
    "soft_update", "to", "to_empty", "train", "type",
}  # fmt: skip


class CompiledModule(Module):
    """Compiles a module's calls, and forwards all else to it: attributes, class, children and state."""

    __slots__ = ("_call", "_options")
    _forwards_attributes = True
    _call: Compiled
    _options: Options

    def __init__(self, module: Module, options: Options) -> None:
        object.__setattr__(self, "_call", Compiled(module, options))
        object.__setattr__(self, "_options", options)

    @property
    def _orig_mod(self) -> Any:
        return self._call.__wrapped__

    __wrapped__ = _orig_mod

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def explain(self) -> Explanation:
        """How many calls were replayed, recorded and run uncompiled so far, and why."""
        return self._call.explain()

    def _as_compiled(self, options: Options) -> Module:
        return CompiledModule(self._orig_mod, options)

    def runs_as(self, kind: builtins.type[Module]) -> bool:
        return self._orig_mod.runs_as(kind)

    def __getattribute__(self, name: str) -> Any:
        if name in _NOT_FORWARDED:
            return object.__getattribute__(self, name)
        module = object.__getattribute__(self, "_call").__wrapped__
        found = getattr(module, name)
        if name not in _CHAINING or not isinstance(found, types.MethodType):
            return found

        def chained(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is module else result

        return chained

    def __getattr__(self, name: str) -> Any:
        return getattr(self._orig_mod, name)  # which raises the module's own error

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __copy__(self) -> CompiledModule:
        return CompiledModule(copy.copy(self._orig_mod), self._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModule:
        """The recordings are not copied, since they write to the original's tensors."""
        return CompiledModule(copy.deepcopy(self._orig_mod, memo), self._options)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._orig_mod), "explain", "_orig_mod"})

    def __repr__(self) -> str:
        return repr(self._orig_mod)

    # Python looks these up on the class, and a container has them.

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._orig_mod)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

    def __setitem__(self, key: Any, item: Any) -> None:
        self._orig_mod[key] = item

    def __delitem__(self, key: Any) -> None:
        del self._orig_mod[key]
