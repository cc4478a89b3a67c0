"""Makes one batch out of several examples."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from ...backends.select import PLACEMENT
from ...core import Tensor
from ...core.devices import backend_for
from ...core.ops.creation import tensor
from ...core.ops.joining import stack
from ...core.pairs import as_real, from_pairs, is_complex
from ...errors import DTypeError, ShapeError
from ...ir.dtypes import float64

__all__ = ["default_collate", "default_convert", "collate", "default_collate_fn_map"]

Rules = Mapping[Any, Callable[..., Any]]


def _expect_one_size(sizes: set[Any]) -> None:
    if len(sizes) > 1:
        raise ShapeError(
            f"DataLoader: the examples differ in size ({', '.join(sorted(map(str, sizes))[:4])}); pass a "
            "collate_fn that pads them, as nn.utils.rnn.pad_sequence does"
        )


def _from_array(array: Any) -> Tensor:
    """A PyTorch program's float64 stays where the device has it. In our own, it becomes float32 as usual."""
    if array.dtype.kind == "c":
        return from_pairs(_from_array(np.stack([array.real, array.imag], -1)))
    keeps_float64 = array.dtype == np.float64 and PLACEMENT.choose and backend_for(None).has_float64
    return tensor(np.asarray(array), dtype=float64 if keeps_float64 else None)


def _tensors(batch: Sequence[Tensor], *, collate_fn_map: Rules | None = None) -> Tensor:
    _expect_one_size({np.shape(each) for each in batch})
    return from_pairs(stack([*map(as_real, batch)])) if is_complex(batch[0]) else stack(list(batch))


def _arrays(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Tensor:
    _expect_one_size({np.shape(each) for each in batch})
    if (array := np.stack(batch)).dtype.kind in "OSUV":
        raise DTypeError(f"DataLoader: cannot make a batch of arrays of {array.dtype}; pass a collate_fn")
    return _from_array(array)


def _numbers(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Tensor:
    return _from_array(np.array(batch)) if isinstance(batch[0], float) else tensor(list(batch))


def _texts(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Sequence[Any]:
    return batch


default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: _tensors,
    str: _texts,
    bytes: _texts,
    np.ndarray: _arrays,
    np.generic: _arrays,
    Real: _numbers,
}


def with_items(container: Any, items: Any) -> Any:
    """A mapping or a sequence of the same class with other items, or else `items`: a dict or a list."""
    if isinstance(container, tuple):
        return type(container)(*items) if hasattr(container, "_fields") else items
    with suppress(TypeError):
        if not isinstance(container, MutableMapping | MutableSequence):
            return type(container)(items)
        twin = copy.copy(container)  # which keeps any attributes
        for key, item in items.items() if isinstance(items, dict) else enumerate(items):
            twin[key] = item
        return twin
    return items


def collate(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Any:
    """Joins the examples of `batch`, with the function that `collate_fn_map` has for each type in them."""
    first, rules = batch[0], collate_fn_map or {}
    rule = rules.get(type(first)) or next((rules[kind] for kind in rules if isinstance(first, kind)), None)
    if rule:
        return rule(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        named = {key: collate([each[key] for each in batch], collate_fn_map=rules) for key in first}
        return with_items(first, named)
    if isinstance(first, Sequence) and not isinstance(first, str):
        _expect_one_size({len(each) for each in batch})
        return with_items(first, [collate(each, collate_fn_map=rules) for each in zip(*batch, strict=True)])
    advice = "add ToTensor() to the transform" if hasattr(first, "getbands") else "pass a collate_fn"
    raise DTypeError(f"DataLoader: cannot make a batch of {type(first).__name__}; {advice}")


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks the tensors, arrays and numbers of `batch`, also in sequences and dicts. Texts are kept."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """Makes tensors of the NumPy arrays and scalars in `data`, also in sequences and dicts."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "OSUV" else _from_array(data)
    if isinstance(data, Mapping):
        return with_items(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return with_items(data, [default_convert(each) for each in data])
    return data
