"""Modules that hold other modules, or parameters, in order or by name."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from ..core import Tensor
from ..core.ops.checks import as_int
from ..errors import DTypeError, OutOfRangeError
from .module import Module
from .parameter import Parameter
from .printing import module_repr

__all__ = ["Sequential", "ModuleList", "ParameterList", "ModuleDict", "ParameterDict"]


class _Container(Module):
    _repr_fields = ""
    _table_name: ClassVar[str] = "_modules"

    @property
    def _members(self) -> dict[str, Any]:
        self._guard_module()
        return vars(self)[self._table_name]

    def _checked_item(self, item: Any) -> Any:
        expected = Module if self._table_name == "_modules" else Tensor
        if item is not None and not isinstance(item, expected | Module):
            hint = f"; call it: {item.__name__}(...)" if isinstance(item, type) else ""
            hint = "; unpack it with *" if isinstance(item, list | tuple) else hint
            raise DTypeError(
                f"{type(self).__name__}: expected a {expected.__name__}, got {type(item).__name__}{hint}"
            )
        return Parameter(item) if isinstance(item, Tensor) and not isinstance(item, Parameter) else item

    def __len__(self) -> int:
        return len(self._members)


class _List(_Container):
    def _renumber(self, items: Iterable[Any]) -> None:
        setattr(self, self._table_name, {str(n): self._checked_item(item) for n, item in enumerate(items)})

    def _key_at(self, index: int) -> str:
        if not -len(self) <= as_int(type(self).__name__, "an index", index) < len(self):
            raise OutOfRangeError(
                f"{type(self).__name__}: index {index} is out of range for {len(self)} items"
            )
        return list(self._members)[index]

    def _from_items(self, items: dict[str, Any]) -> Any:
        return (ModuleList if self._table_name == "_modules" else ParameterList)(items.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._from_items(dict(list(self._members.items())[index]))
        return self._members[self._key_at(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put_member(self._table_name, self._key_at(index), self._checked_item(item))

    def __delitem__(self, index: int | slice) -> None:
        gone = list(self._members)[index] if isinstance(index, slice) else [self._key_at(index)]
        self._renumber(item for key, item in self._members.items() if key not in gone)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._members.values()))

    def append(self, item: Any) -> Self:
        return _List.extend(self, [item])

    def extend(self, items: Iterable[Any]) -> Self:
        for item in [self._checked_item(each) for each in items]:
            number = len(self._members)
            while str(number) in self._members:  # a slice of a Sequential keeps its names
                number += 1
            self._put_member(self._table_name, str(number), item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        items = list(self._members.values())
        items.insert(index, item)
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> Any:
        item = self[index]
        del self[index]
        return item

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[Any]) -> Any:
        return self._from_items({}).extend([*self, *items])


class Sequential(_List):
    """Runs its modules in order, each on the output of the last. Takes modules, or one dict of named ones."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, self._checked_item(module))
        else:
            _List.extend(self, modules)

    def _from_items(self, items: dict[str, Any]) -> Sequential:
        return type(self)(items) if type(self).__init__ is Sequential.__init__ else Sequential(items)

    def __mul__(self, count: int) -> Sequential:
        return Sequential(*list(self) * as_int("Sequential", "the count", count, 1))

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list that registers its modules as children, so that the model finds their parameters."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        _List.extend(self, () if modules is None else modules)

    def __repr__(self) -> str:
        """Equal neighbours are shown once."""
        children, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            children.append(
                (f"{start}-{start + count - 1}", f"{count} x {text}") if count > 1 else (str(start), text)
            )
            start += count
        return module_repr(self, children)


class ParameterList(_List):
    """A list that registers its tensors as parameters. It may hold modules too, such as other lists."""

    _table_name = "_parameters"

    @property
    def _members(self) -> dict[str, Any]:
        self._guard_module()
        tensors, modules = vars(self)["_parameters"], vars(self)["_modules"]
        return (
            dict(sorted((tensors | modules).items(), key=lambda item: int(item[0]))) if modules else tensors
        )

    def _put_member(self, table: str, name: str, value: Any) -> None:
        super()._put_member("_modules" if isinstance(value, Module) else table, name, value)

    def _renumber(self, items: Iterable[Any]) -> None:
        kept = [self._checked_item(each) for each in items]
        for key in list(self._members):
            delattr(self, key)
        self.extend(kept)

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        _List.extend(self, () if values is None else values)


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._members[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._register_member(self._table_name, key, self._checked_item(item))

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def keys(self) -> Iterable[str]:
        return self._members.keys()

    def values(self) -> Iterable[Any]:
        return self._members.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members.items()

    def get(self, key: str, default: Any = None) -> Any:
        return self._members.get(key, default)

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def clear(self) -> None:
        for key in list(self._members):
            delattr(self, key)

    def update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict that registers its modules as children, in the order given."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:  # a subclass may mean something else by `update`
            self.update(modules)


class ParameterDict(_Dict):
    """A dict that registers its tensors as parameters.

    Unlike PyTorch's, it holds no other objects, and only the constructor sorts a plain dict, not `update`.
    """

    _table_name = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        # PyTorch sorts a plain dict, and an optimizer's saved state depends on the order.
        if parameters is not None:
            self.update(sorted(parameters.items()) if type(parameters) is dict else parameters)
