"""Makes a module's tensor a function of other parameters, computed whenever it is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from ...core import Tensor
from ...core.modes import no_grad, setting
from ...errors import ArgumentError
from ..containers import ModuleDict, ModuleList
from ..module import Module
from ..parameter import Parameter

__all__ = [
    "register_parametrization", "remove_parametrizations", "is_parametrized", "type_before_parametrizations",
    "cached", "ParametrizationList",
]  # fmt: skip

_cache: ContextVar[dict[Any, Tensor] | None] = ContextVar("parametrized_tensors", default=None)


@contextmanager
def cached() -> Iterator[None]:
    """In this block each parametrized tensor is computed once, which helps a recurrent layer."""
    with setting(_cache, {} if _cache.get() is None else _cache.get()):
        yield


def _inverted(module: Module, value: Any) -> Any:
    try:
        return module.right_inverse(value) if hasattr(module, "right_inverse") else value
    except NotImplementedError:
        return value


class ParametrizationList(ModuleList):
    """One tensor's parametrizations, and what they start from: `original`, or `original0` and so on."""

    @no_grad()
    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        start: Any = original
        for module in reversed(modules):
            start = _inverted(module, start)
        self.is_tensor, self.unsafe = isinstance(start, Tensor), unsafe
        self.ntensors = 1 if self.is_tensor else len(start)
        if self.is_tensor:
            original.data = start  # the same object, which an optimizer may already hold
        for name, each in zip(self._original_names(), [original] if self.is_tensor else start, strict=True):
            if not isinstance(original, Parameter):
                self.register_buffer(name, each)
            else:
                self.register_parameter(
                    name, original if self.is_tensor else Parameter(each.detach(), original.requires_grad)
                )

    def _original_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{n}" for n in range(self.ntensors)]

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Sets the originals so that the tensor becomes `value`."""
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise ArgumentError(
                    f"{type(module).__name__} has no right_inverse(), so its tensor cannot be set"
                )
            value = module.right_inverse(value)
        for name, each in zip(self._original_names(), [value] if self.is_tensor else value, strict=True):
            getattr(self, name).data = each

    def forward(self) -> Tensor:
        first, *rest = self
        value = first(*(getattr(self, name) for name in self._original_names()))
        for module in rest:
            value = module(value)
        return value


def _computed(name: str) -> property:
    def get(module: Module) -> Tensor:
        steps, known = module.parametrizations[name], _cache.get()
        if known is None:
            return steps()
        if steps not in known:
            known[steps] = steps()
        return known[steps]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


@cache
def _class_with(base: type, names: tuple[str, ...]) -> type:
    """The class with a property for each parametrized tensor."""
    properties = {name: _computed(name) for name in names}
    own = {"__module__": base.__module__, "_class_before_parametrizations": base}
    return type(f"Parametrized{base.__name__}", (base,), properties | own) if names else base


def type_before_parametrizations(module: Module) -> type:
    """The class that the module was made as."""
    return vars(module.__class__).get("_class_before_parametrizations", module.__class__)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `module` has a parametrization: of `tensor_name`, or of any tensor."""
    found = getattr(module, "parametrizations", None)
    return isinstance(found, ModuleDict) and (len(found) > 0 if tensor_name is None else tensor_name in found)


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """Makes `module.<tensor_name>` give `parametrization(original)`, after any earlier parametrizations.

    If it has a `right_inverse`, that gives the original. Unless `unsafe`, the shape and dtype must stay.
    """
    op = "register_parametrization"
    is_further = is_parametrized(module, tensor_name)
    old = getattr(module, tensor_name, None)
    if not isinstance(old, Tensor) or not (is_further or module._table_of(tensor_name)):
        raise ArgumentError(f"{op}: {type(module).__name__} has no parameter or buffer {tensor_name!r}")
    parametrization.train(module.training)
    before, kind = old.detach(), (old.shape, old.dtype)
    steps = None if is_further else ParametrizationList([parametrization], old, unsafe)
    if not unsafe:
        new = parametrization(old) if steps is None else steps()
        if (found := (new.shape, new.dtype) if isinstance(new, Tensor) else type(new).__name__) != kind:
            old.data = before
            raise ArgumentError(f"{op}: {tensor_name!r} would change from {kind} to {found}; see `unsafe`")
    if steps is None:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    module.__class__ = _class_with(type_before_parametrizations(module), tuple(module.parametrizations))
    return module


def remove_parametrizations(module: Module, tensor_name: str, leave_parametrized: bool = True) -> Module:
    """Makes the tensor plain again: with its present values, or without `leave_parametrized` the original."""
    op = "remove_parametrizations"
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"{op}: {tensor_name!r} of {type(module).__name__} is not parametrized")
    steps = module.parametrizations[tensor_name]
    if not (steps.is_tensor or leave_parametrized):
        raise ArgumentError(
            f"{op}: {tensor_name!r} has several originals, so it needs leave_parametrized=True"
        )
    plain = steps.original if steps.is_tensor else steps.original0
    if leave_parametrized:
        with no_grad():
            value = steps()
        if steps.is_tensor:
            plain.data = value
        else:
            plain = Parameter(value, plain.requires_grad) if isinstance(plain, Parameter) else value
    del module.parametrizations[tensor_name]
    module.__class__ = _class_with(type_before_parametrizations(module), tuple(module.parametrizations))
    if not module.parametrizations:
        del module.parametrizations
    (module.register_parameter if isinstance(plain, Parameter) else module.register_buffer)(
        tensor_name, plain
    )
    return module
