"""`Module`: the base of every layer and model."""

from __future__ import annotations

import inspect
import textwrap
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from ..core import Tensor
from ..core.compile import Options
from ..core.devices import cuda_device
from ..core.modes import no_grad, setting
from ..core.ops.checks import as_dtype
from ..core.recording import Recording, active_recording
from ..errors import ArgumentError, DTypeError, Error, ShapeError
from ..ir.dtypes import DType, bfloat16, float16, float32, float64
from .tree import ModuleTree, join_path

__all__ = ["Module"]

Hook = Callable[..., Any]

_observers: ContextVar[tuple[Hook | None, Hook | None]] = ContextVar("observers", default=(None, None))


def observing(observer: Hook, before: Hook | None = None) -> AbstractContextManager[None]:
    """Calls `observer(module, args, output)` after every forward in this block.

    `before(module, args, kwargs)` is called ahead of each. Unlike a hook this changes no module, so no
    compiled function has to record again.
    """
    return setting(_observers, (before, observer))


class HookHandle:
    """Removes its hook on `remove()`, or at the end of a `with` block."""

    def __init__(self, module: Module, table: str, key: int) -> None:
        self._module, self._table, self._key = weakref.ref(module), table, key

    def remove(self) -> None:
        module = self._module()
        if module is not None:
            hooks = getattr(module, self._table)
            setattr(module, self._table, tuple(each for each in hooks if each[0] != self._key))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Module(ModuleTree):
    """The base class of layers and models.

    Subclass it, set layers and parameters as attributes in `__init__`, and define `forward`. Unlike
    PyTorch's, it has no backward or `state_dict` hooks, and it adds `soft_update` and `reset_state`.
    """

    forward: Callable[..., Any]
    _pre_hooks: tuple[tuple[int, Hook, bool], ...]  # a key, the hook, and whether it takes keyword arguments
    _hooks: tuple[tuple[int, Hook, bool], ...]

    def __init__(self) -> None:
        super().__init__()
        self._pre_hooks = self._hooks = ()
        self._training = True

    # Calling

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "_guard_key" not in self.__dict__:
            raise ArgumentError(f"{type(self).__name__}: its __init__ must call super().__init__()")
        recording = active_recording()
        if recording is None:
            return self._run(args, kwargs)
        outer = recording.path
        recording.path = self._path_in(recording)
        try:
            return self._run(args, kwargs)
        finally:
            recording.path = outer

    def _compiled(self, options: Options) -> Module:
        from .compiled import CompiledModule  # which is a subclass

        return CompiledModule(self, options)

    def _path_in(self, recording: Recording) -> str:
        paths = recording.module_paths
        if self._watch() and id(self) not in paths:
            # The first model's paths are those of its `state_dict`. Others start with their class's name.
            prefix = join_path(recording.path, type(self).__name__) if paths else ""
            while prefix in paths.values():
                prefix += "_"
            for path, module in self.named_modules(prefix=prefix):
                paths.setdefault(id(module), path)
        return paths.get(id(self), recording.path)

    def name_layers(self) -> None:
        """For code that calls this module's layers directly: makes a recording tag ops with full paths."""
        if recording := active_recording():
            self._path_in(recording)

    def runs_as(self, kind: type[Module]) -> bool:
        """Whether a call runs only `kind.forward`, with no override or hook, so a fast path is safe."""
        self._watch()
        return getattr(self.forward, "__func__", None) is kind.forward and not (
            self._pre_hooks or self._hooks
        )

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        forward = getattr(self, "forward", None)
        if forward is None:
            raise DTypeError(f"{type(self).__name__} cannot be called: it defines no forward()")
        for _, hook, with_kwargs in self._pre_hooks:
            if with_kwargs:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        before, observer = _observers.get()
        if before:
            before(self, args, kwargs)
        output = forward(*args, **kwargs)
        for _, hook, with_kwargs in self._hooks:
            changed = hook(self, args, kwargs, output) if with_kwargs else hook(self, args, output)
            output = output if changed is None else changed
        if observer:
            observer(self, args, output)
        return output

    def _add_hook(self, table: str, hook: Hook, prepend: bool, with_kwargs: bool) -> HookHandle:
        if not callable(hook):
            raise DTypeError(f"{type(self).__name__}: a hook must be a function, got {type(hook).__name__}")
        entry, hooks = (self._revision, hook, with_kwargs), getattr(self, table)
        setattr(self, table, (entry, *hooks) if prepend else (*hooks, entry))
        return HookHandle(self, table, entry[0])

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Calls `hook(module, args)` before `forward`. What it returns, if anything, replaces `args`."""
        return self._add_hook("_pre_hooks", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Calls `hook(module, args, output)` after `forward`. What it returns, if anything, is the output."""
        return self._add_hook("_hooks", hook, prepend, with_kwargs)

    # Modes

    @property
    def training(self) -> bool:
        if active_recording() is not None:
            self._watch()
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        self._training = mode

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in every child. Dropout and batch norm depend on it."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train: the mode must be True or False, got a {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`: turns dropout off, and makes batch norm use its running statistics."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """`requires_grad_(False)` freezes every parameter."""
        for param in self.parameters():
            param.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for param in self.parameters():
            if set_to_none:
                param.grad = None
            elif param.grad is not None:
                param.grad.zero_()

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Calls `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def reset_state(self) -> None:
        """Resets any state that is carried from one call to the next.

        A module that carries state overrides this, resets its buffers in place, and calls `super()`.
        """
        for child in self.children():
            child.reset_state()

    # Parameters and buffers

    @no_grad()
    def to(
        self, *targets: Any, device: str | None = None, dtype: DType | None = None, **options: Any
    ) -> Self:
        """Moves or casts every parameter, gradient and buffer. They stay the same objects."""
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, str):
                device = target
            else:
                dtype = target
        if not as_dtype("to", dtype, float32).is_floating_point:
            raise DTypeError(f"to: a module takes only a floating point dtype, got {dtype}")
        tensors = [*self.parameters(), *self.buffers()]
        tensors += [each.grad for each in tensors if each.grad is not None]
        moved = [
            each.to(device=device, dtype=dtype if each.is_floating_point() else None, **options)
            for each in tensors
        ]
        # After all conversions, so that a failure leaves the model unchanged.
        for old, new in zip(tensors, moved, strict=True):
            old.data = new
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: str | int | None = None) -> Self:
        return self.to(cuda_device(device))

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Parameters and persistent buffers by name. They share the model's memory."""
        return OrderedDict(
            (prefix + join_path(path, name), tensor if keep_vars else tensor.detach())
            for path, module in self.named_modules(remove_duplicate=False)
            for name, tensor in (module._parameters | module._buffers).items()
            if tensor is not None and name not in module._non_persistent
        )

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copies tensors or arrays in place, so compiled functions see them. It checks them all first."""
        return load_into(f"{type(self).__name__}.load_state_dict", self.state_dict(), state_dict, strict)

    @no_grad()
    def soft_update(self, source: Module, tau: float | Tensor) -> Self:
        """`own = (1 - tau) * own + tau * source` for all of `state_dict`, as for a target network.

        Integer and boolean buffers are copied.
        """
        if not isinstance(source, Module):
            raise DTypeError(f"soft_update: expected a module, got {type(source).__name__}")
        if not isinstance(tau, Tensor) and not 0 <= tau <= 1:
            raise ArgumentError(f"soft_update: tau must lie between 0 and 1, got {tau}")
        own, other = self.state_dict(keep_vars=True), source.state_dict()
        compare_keys("soft_update", own, other, strict=True)
        compare_shapes("soft_update", own, other)
        for tensor, key in {tensor: key for key, tensor in own.items()}.items():  # a tied weight moves once
            target = other[key].to(tensor.device)
            tensor.lerp_(target, tau) if tensor.is_floating_point() else tensor.copy_(target)
        return self

    def half(self) -> Self:
        return self.to(float16)

    def float(self) -> Self:
        return self.to(float32)

    def bfloat16(self) -> Self:
        return self.to(bfloat16)

    def double(self) -> Self:
        """As float64, which only the device "cpu" has."""
        return self.to(float64)

    # Printing

    def extra_repr(self) -> str:
        """What `repr` shows in the brackets: for our layers, each argument that is not at its default."""
        if not type(self).__module__.startswith("pytensor_wgpu."):
            return ""
        shown = []
        for name, argument in inspect.signature(type(self)).parameters.items():
            if name in self._parameters and argument.default is True:
                value = self._parameters[name] is not None
            else:
                value = self._settings.get(name, argument.default)
            if value != argument.default:
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def __repr__(self) -> str:
        extra = self.extra_repr()
        if not self._modules and "\n" not in extra:
            return f"{type(self).__name__}({extra})"
        lines = [*extra.splitlines(), *(f"({name}): {child!r}" for name, child in self._modules.items())]
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _join_first(items: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def compare_keys(op: str, own: Mapping[str, Any], given: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    keys = IncompatibleKeys(
        [key for key in own if key not in given], [key for key in given if key not in own]
    )
    if strict and any(keys):
        named = zip(("missing", "unexpected"), keys, strict=True)
        problems = [f"{kind} keys {_join_first(list(map(repr, names)))}" for kind, names in named if names]
        raise ArgumentError(f"{op}: {'; '.join(problems)}. Nothing was changed.")
    return keys


def compare_shapes(op: str, own: Mapping[str, Tensor], given: Mapping[str, Any]) -> None:
    mismatches = [
        f"{key!r} has shape {tuple(value.shape)} where the model has {own[key].shape}"
        for key, value in given.items()
        if tuple(value.shape) != own[key].shape
    ]
    if mismatches:
        raise ShapeError(f"{op}: {_join_first(mismatches)}. Nothing was changed.")


def _source(op: str, key: str, value: Any, target: Tensor, written: set[int]) -> Any:
    if isinstance(value, Tensor):
        # Another entry may overwrite this one's memory first, as when two layers swap their weights.
        is_itself = value._storage is target._storage and value._layout == target._layout
        return value.clone() if id(value._storage) in written and not is_itself else value
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"it holds {type(value).__name__} of type {array.dtype}")
        # Integers may not fit, so they are converted now. Floats are uploaded one at a time, later.
        return array if target.is_floating_point() else target.new_tensor(array)
    except (TypeError, ValueError, Error) as error:
        raise DTypeError(
            f"{op}: {key!r} is no array of {target.dtype}: {error}. Nothing was changed."
        ) from None


@no_grad()
def load_into(op: str, own: Mapping[str, Tensor], given: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise DTypeError(f"{op}: expected a dict of tensors or arrays, got {type(given).__name__}")
    keys = compare_keys(op, own, given, strict)
    written = {id(target._storage) for target in own.values()}
    sources = {key: _source(op, key, given[key], own[key], written) for key in own if key in given}
    compare_shapes(op, own, sources)
    # A tied weight is written once, and as in PyTorch its last entry wins.
    last = {(id(own[key]._storage), own[key]._layout): key for key in sources}
    for key in last.values():
        own[key].copy_(sources[key])
    return keys
