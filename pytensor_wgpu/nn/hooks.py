"""The base of `Module` that registers hooks, and runs them around `forward` and its backward pass."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

from ..core import Tensor
from ..core.ops.creation import zeros
from ..core.tape import needs_grad, track_many
from ..errors import DTypeError, GradientError
from .tables import Table
from .tree import ModuleTree

Hook = Callable[..., Any]

_keys = itertools.count()


class RemovableHandle:
    """Removes the entry `id` from its dicts on `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        extras = [] if extra_dict is None else [extra_dict] if isinstance(extra_dict, dict) else extra_dict
        self.id = next(_keys)
        self._tables = [weakref.ref(each) for each in (hooks_dict, *extras)]

    def remove(self) -> None:
        for reference in self._tables:
            if (table := reference()) is not None and self.id in table:
                del table[self.id]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The handle that a copy of a module keeps removes the copy's hook."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.id, twin._tables = self.id, []
        for reference in self._tables:
            if isinstance(table := reference(), Table) and id(owner := table._owner()) in memo:
                name = next(name for name, each in vars(owner).items() if each is table)
                twin._tables.append(_TableOf(memo[id(owner)], name))  # type: ignore[arg-type]
        return twin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class _TableOf:
    """A weak reference to a table of a module that is still being copied."""

    def __init__(self, module: ModuleTree, name: str) -> None:
        self._module, self._name = weakref.ref(module), name

    def __call__(self) -> Any:
        return getattr(self._module(), self._name, None)


class HookedModule(ModuleTree):
    _forward_pre_hooks: dict[int, Hook]
    _forward_hooks: dict[int, Hook]
    _backward_pre_hooks: dict[int, Hook]
    _backward_hooks: dict[int, Hook]

    def _add_hook_to(self, table: str, hook: Hook, prepend: bool = False, **options: bool) -> RemovableHandle:
        if not callable(hook):
            raise DTypeError(f"{type(self).__name__}: a hook must be a function, got {type(hook).__name__}")
        names = [table, *(f"{table}_{option}" for option, is_on in options.items() if is_on)]
        for name in names:
            if not isinstance(getattr(self, name), Table):  # a subclass's `__setstate__` left a plain dict
                setattr(self, name, getattr(self, name))
        hooks, *flags = (getattr(self, name) for name in names)
        handle = RemovableHandle(hooks, extra_dict=flags)
        for each in flags:
            each[handle.id] = True
        hooks[handle.id] = hook
        if prepend:
            hooks.move_to_end(handle.id, last=False)
        return handle

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before `forward`. What it returns, if anything, replaces `args`."""
        return self._add_hook_to("_forward_pre_hooks", hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after `forward`. What it returns, if anything, is the output.

        With `always_call` it also runs, with None for the output, if `forward` raises.
        """
        return self._add_hook_to(
            "_forward_hooks", hook, prepend, with_kwargs=with_kwargs, always_called=always_call
        )

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` in the backward pass. A tuple that it returns replaces that."""
        return self._add_hook_to("_backward_pre_hooks", hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)`. A tuple that it returns replaces `grad_input`.

        `grad_input` has a gradient, or None, for each positional argument, and `grad_output` for each output.
        """
        return self._add_hook_to("_backward_hooks", hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """As `register_full_backward_hook`. In PyTorch, `grad_input` is that of the module's last op."""
        return self.register_full_backward_hook(hook)


# Its hooks run for every module, ahead of the module's own.
EVERY_MODULE = HookedModule()


def call_with_hooks(
    module: HookedModule, forward: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Also gives the arguments as the hooks left them."""
    owners, output, done = (EVERY_MODULE, module), None, set()

    def after(owner: HookedModule, key: int, hook: Hook) -> Any:
        done.add(key)
        with_kwargs = key in owner._forward_hooks_with_kwargs
        changed = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
        return output if changed is None else changed

    try:
        for owner in owners:
            for key, hook in list(owner._forward_pre_hooks.items()):
                if key in owner._forward_pre_hooks_with_kwargs:
                    args, kwargs = hook(module, args, kwargs) or (args, kwargs)
                elif (changed := hook(module, args)) is not None:
                    args = changed if isinstance(changed, tuple) else (changed,)
        backward = None
        if any(owner._backward_hooks or owner._backward_pre_hooks for owner in owners):
            backward = _BackwardHooks(module)
            args = backward.watch_inputs(args)
        output = forward(args, kwargs)
        for owner in owners:
            for key, hook in list(owner._forward_hooks.items()):
                output = after(owner, key, hook)
    except Exception:
        for owner in owners:
            for key, hook in list(owner._forward_hooks.items()):
                if key in owner._forward_hooks_always_called and key not in done:
                    after(owner, key, hook)
        raise
    return args, output if backward is None else backward.watch_outputs(output)


def _passed_through(
    things: Sequence[Any], on_gradients: Callable[[tuple[Any, ...]], Sequence[Any]]
) -> list[Any]:
    """The same values, whose gradients all arrive together at `on_gradients`, which may replace them."""
    places, count = [n for n, each in enumerate(things) if needs_grad(each)], len(things)
    passed = [each.detach() if n in places else each for n, each in enumerate(things)]

    def rule(*received: Tensor | None) -> list[Tensor | None]:
        # Copies, since a hook may keep a gradient that later becomes a `.grad` and is added to.
        by_place = {n: each.clone() for n, each in zip(places, received, strict=True) if each is not None}
        gradients = on_gradients(tuple(map(by_place.get, range(count))))
        return [None if gradients[n] is None else gradients[n].clone() for n in places]

    track_many("a backward hook", [passed[n] for n in places], [things[n] for n in places], rule)
    return passed


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: HookedModule) -> None:
        self._module = module
        self._pre_hooks = [*EVERY_MODULE._backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        self._hooks = [*EVERY_MODULE._backward_hooks.values(), *module._backward_hooks.values()]
        self._grad_output: tuple[Any, ...] | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._input_count, self._reaches_inputs = len(args), any(map(needs_grad, args))
        kinds = [(x.shape, x.dtype, x.device) if isinstance(x, Tensor) else None for x in args]

        def filled(gradients: tuple[Any, ...]) -> tuple[Any, ...]:
            """As in PyTorch, a tensor that got no gradient has zeros here."""
            pairs = zip(gradients, kinds, strict=True)
            return self._at_inputs(
                tuple(zeros(k[0], dtype=k[1], device=k[2]) if g is None and k else g for g, k in pairs)
            )

        return tuple(_passed_through(args, filled))

    def watch_outputs(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return _passed_through([output], self._at_outputs)[0]
        passed = _passed_through(output, self._at_outputs)
        return type(output)(*passed) if hasattr(output, "_fields") else tuple(passed)

    def _at_outputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in self._pre_hooks:
            gradients = self._replaced(gradients, hook(self._module, gradients))
        self._grad_output = gradients
        if not self._reaches_inputs:
            self._at_inputs((None,) * self._input_count)
        return gradients

    def _at_inputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self._grad_output = self._grad_output, None
        for hook in () if grad_output is None else self._hooks:
            gradients = self._replaced(gradients, hook(self._module, gradients, grad_output))
        return gradients

    def _replaced(self, old: tuple[Any, ...], new: Any) -> tuple[Any, ...]:
        if new is None:
            return old
        name = type(self._module).__name__
        if not isinstance(new, tuple | list) or len(new) != len(old):
            raise GradientError(
                f"{name}: a backward hook must return None or a tuple of {len(old)} gradients"
            )
        for before, after in zip(old, new, strict=True):
            if before is not None and after is not None and getattr(after, "shape", None) != before.shape:
                raise GradientError(f"{name}: a backward hook must keep a gradient's shape, {before.shape}")
        return tuple(new)
