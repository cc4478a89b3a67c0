"""Modules that hold other modules, or parameters, in order or by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from ..core import Tensor
from ..core.ops.checks import as_int
from ..errors import DTypeError, OutOfRangeError
from .module import Module
from .parameter import Parameter

__all__ = ["Sequential", "ModuleList", "ParameterList", "ModuleDict", "ParameterDict"]


class _Container(Module):
    _table: ClassVar[str] = "_modules"

    @property
    def _items(self) -> dict[str, Any]:
        self._watch()
        return vars(self)[self._table]

    def _checked(self, item: Any) -> Any:
        expected = Module if self._table == "_modules" else Tensor
        if item is not None and not isinstance(item, expected):
            hint = f"; call it: {item.__name__}(...)" if isinstance(item, type) else ""
            hint = "; unpack it with *" if isinstance(item, list | tuple) else hint
            raise DTypeError(
                f"{type(self).__name__}: expected a {expected.__name__}, got {type(item).__name__}{hint}"
            )
        return Parameter(item) if isinstance(item, Tensor) and not isinstance(item, Parameter) else item

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container):
    def _renumber(self, items: Iterable[Any]) -> None:
        vars(self)[self._table] = {str(n): self._checked(item) for n, item in enumerate(items)}
        self._changed()

    def _key(self, index: int) -> str:
        if not -len(self) <= as_int(type(self).__name__, "an index", index) < len(self):
            raise OutOfRangeError(
                f"{type(self).__name__}: index {index} is out of range for {len(self)} items"
            )
        return list(self._items)[index]

    def _from_items(self, items: dict[str, Any]) -> Any:
        return (ModuleList if self._table == "_modules" else ParameterList)(items.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._from_items(dict(list(self._items.items())[index]))
        return self._items[self._key(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._table, self._key(index), self._checked(item))

    def __delitem__(self, index: int | slice) -> None:
        gone = list(self._items)[index] if isinstance(index, slice) else [self._key(index)]
        self._renumber(item for key, item in self._items.items() if key not in gone)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._items.values()))

    def append(self, item: Any) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        for item in [self._checked(each) for each in items]:
            number = len(self)
            while str(number) in self._items:  # a slice of a Sequential keeps its names
                number += 1
            self._put(self._table, str(number), item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        items = list(self)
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
                self.add_module(name, self._checked(module))
        else:
            self.extend(modules)

    def _from_items(self, items: dict[str, Any]) -> Sequential:
        return Sequential(items)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list that registers its modules as children, so that the model finds their parameters."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_List):
    """A list that registers its tensors as parameters. Unlike PyTorch's, it holds no other objects."""

    _table = "_parameters"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._register(self._table, key, self._checked(item))

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> Iterable[str]:
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items.items()

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in list(self):
            delattr(self, key)

    def update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dict that registers its modules as children, in the order given."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:  # a subclass's `update` may mean something else
            self.update(modules)


class ParameterDict(_Dict):
    """A dict that registers its tensors as parameters.

    Unlike PyTorch's, it holds no other objects, and only the constructor sorts a plain dict, not `update`.
    """

    _table = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        # PyTorch sorts a plain dict, and an optimizer's saved state depends on the order.
        self.update(sorted(parameters.items()) if type(parameters) is dict else parameters or {})
