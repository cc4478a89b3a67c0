"""Rebuilds the return value of a recorded call from the outputs of each replay."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...errors import GradientError
from ...ir.graph import Value
from ...ir.layout import Layout, dense
from .. import tape
from ..devices import Device
from ..dispatch import operand, packed, wrap
from ..nested import map_leaves
from ..pairs import from_pairs, is_plain_complex
from ..recording import is_plain
from ..storage import Storage, after_write
from ..tensor import Tensor
from .arguments import MAX_DEPTH, Placeholder, parts_of, rebind_view

# Builds a value from the plan's results, the call's tensor arguments, and the tensors built so far.
Build = Callable[[Sequence[Storage], Sequence[Tensor], dict[int, Tensor]], Any]

NEEDS_GRADIENT = "a gradient may flow back through its result (use pw.no_grad, or call backward inside)"


def leaves_of(thing: Any, local_ids: set[int], depth: int = 0) -> Iterator[Any]:
    """The leaves of a return value. Only tuples and containers that the call made are opened."""
    if is_plain_complex(thing) and id(thing) in local_ids:
        thing = thing._pairs
    is_opened = depth < MAX_DEPTH and (id(thing) in local_ids or type(thing) is tuple)
    if (parts := parts_of(thing) if is_opened else None) is None:
        yield thing
        return
    for each in (*parts, *parts.values()) if isinstance(parts, dict) else parts:
        yield from leaves_of(each, local_ids, depth + 1)


def with_own_memory(result: Any, start: int) -> Any:
    """Copies each tensor whose storage is older than the call, so that later calls cannot change it."""
    if not _has_older_tensor(result, start):
        return result
    return map_leaves(
        lambda x: x.clone() if isinstance(x, Tensor) and _has_older_tensor(x, start) else x, result
    )


def _has_older_tensor(thing: Any, start: int, depth: int = 0) -> bool:
    if isinstance(thing, Tensor):
        return thing._storage.number < start
    if thing is None or depth == MAX_DEPTH or (parts := parts_of(thing)) is None:
        return False
    return any(
        _has_older_tensor(x, start, depth + 1) for x in (parts.values() if isinstance(parts, dict) else parts)
    )


def refusal_for_results(leaves: Sequence[Any], local_ids: set[int]) -> str | None:
    made = [each for each in leaves if id(each) in local_ids]
    for each in made:
        if not isinstance(each, Tensor):
            if not (is_plain(each) or type(each) is Device or _is_own_array(each)):
                return f"it returns a new {type(each).__name__}, which a replay cannot make again"
        elif type(each) is not Tensor or any(not name.startswith("_") for name in vars(each)):
            return "it returns a tensor with attributes of its own"
        elif each._storage in after_write:
            return "it returns a copy that stands for a view"
        elif each.requires_grad and not _graph_is_freed(each):
            return NEEDS_GRADIENT
    return None


def _is_own_array(thing: Any) -> bool:
    return type(thing) is np.ndarray and thing.base is None and not thing.dtype.hasobject


def _graph_is_freed(result: Tensor) -> bool:
    """Whether a backward pass has freed part of this tensor's autograd graph, so that none can follow."""
    pending: list[tape.Origin | None] = [result._current_source()]
    seen: set[tape.GradFn] = set()
    while pending:
        if isinstance(origin := pending.pop(), tape.Result) and origin.grad_fn not in seen:
            if origin.grad_fn.saved is None:
                return True
            seen.add(origin.grad_fn)
            pending += origin.grad_fn.parents
    return False


class ResultBuilder:
    """`build` makes the return value from the plan's outputs, `values`. Create it inside the recording."""

    def __init__(self, returned: Any, local_ids: set[int], placeholders: Sequence[Placeholder]) -> None:
        self.values: list[Value] = []
        self._local_ids = local_ids
        self._arguments = {id(each.tensor): place for place, each in enumerate(placeholders)}
        self._argument_storages = {id(each.storage): place for place, each in enumerate(placeholders)}
        tensors = {id(x): x for x in leaves_of(returned, local_ids) if isinstance(x, Tensor)}
        self._use_counts = Counter(id(each._storage) for each in tensors.values())
        self._places: dict[int, int] = {}
        self._tensors: dict[int, Build] = {}
        self.build = self._builder(returned)
        del self._local_ids

    def _builder(self, thing: Any) -> Build:
        if (place := self._arguments.get(id(thing))) is not None:
            return lambda made, arguments, built: arguments[place]
        if id(thing) not in self._local_ids and type(thing) is not tuple:
            return lambda made, arguments, built: thing
        if is_plain_complex(thing):
            pairs = self._builder(thing._pairs)
            return lambda *given: from_pairs(pairs(*given))
        if isinstance(thing, Tensor):
            if id(thing) not in self._tensors:
                self._tensors[id(thing)] = self._tensor_builder(thing, len(self._tensors))
            return self._tensors[id(thing)]
        if (parts := parts_of(thing)) is None:
            original = copy.copy(thing) if isinstance(thing, np.ndarray) else None
            return lambda made, arguments, built: thing if original is None else original.copy()
        if isinstance(parts, dict):
            return _mapping_builder(thing, {key: self._builder(value) for key, value in parts.items()})
        items, kind = [self._builder(each) for each in parts], type(thing)
        if kind is list:
            return lambda *given: [each(*given) for each in items]
        return lambda *given: tuple.__new__(kind, [each(*given) for each in items])

    def _tensor_builder(self, tensor: Tensor, number: int) -> Build:
        storage, layout, is_tracked = tensor._storage, tensor._layout, tensor.requires_grad
        place, outside = -1, None if storage.is_symbolic else storage
        argument, is_view = self._argument_storages.get(id(storage)), tensor._base is not None
        if argument is not None:
            return partial(_view_of_argument, argument, layout, is_view)
        if outside is None and self._use_counts[id(storage)] == 1:
            place, layout = self.add(tensor), dense(layout.shape)
        elif outside is None:
            if id(storage) not in self._places:
                self._places[id(storage)] = self.add(wrap(storage))
            place = self._places[id(storage)]

        def build(made: Sequence[Storage], arguments: Sequence[Tensor], built: dict[int, Tensor]) -> Tensor:
            if number not in built:
                built[number] = result = wrap(outside or made[place], layout)
                if is_tracked:
                    result._source = tape.Result(tape.GradFn("a compiled function", [], _refuse_gradient), 0)
            return built[number]

        return build

    def add(self, tensor: Tensor) -> int:
        """Makes the tensor an output of the plan, and returns its index."""
        self.values.append(operand(packed(tensor)).value)
        return len(self.values) - 1


def _view_of_argument(
    place: int, layout: Layout, is_view: bool, made: object, arguments: Sequence[Tensor], built: object
) -> Tensor:
    result = wrap(arguments[place]._storage, layout)
    result._base = arguments[place] if is_view else None
    rebind_view(result, arguments[place])
    return result


def _mapping_builder(original: Any, builders: dict[Any, Build]) -> Build:
    """For a dict or a dataclass."""
    put = type(original).__setitem__ if isinstance(original, dict) else object.__setattr__
    template = copy.copy(original)
    for key in builders:
        put(template, key, None)

    def build(*given: Any) -> Any:
        result = copy.copy(template)
        for key, builder in builders.items():
            put(result, key, builder(*given))
        return result

    return build


def _refuse_gradient(gradient: Tensor) -> list[Tensor]:
    raise GradientError(
        "backward: the tensors saved for this gradient were freed by the backward() inside the compiled "
        "function. Pass retain_graph=True to that call, or detach() its result."
    )
