"""`torch.ops.aten`. Most of its ops take the arguments of the function or method of their name."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from ... import functional as F
from ...core import Tensor
from ..missing import MissingNameError, message
from ..placeholders import is_only_mentioned, placeholder
from .shorthands import sliced

# PyTorch writes these methods in Python, with other arguments than the op's, or has no such op.
_UNLIKE = {"stft", "istft", "unique", "unique_consecutive", "resize", "new", "backward", "numpy", "type"}
_FUNCTIONS = {
    "cat", "stack", "einsum", "arange", "eye", "full", "ones", "zeros", "empty", "rand", "randn", "full_like",
    "ones_like", "zeros_like", "empty_like", "rand_like", "randn_like", "view_as_real", "view_as_complex",
}  # fmt: skip
_LAYERS = {"linear", "gelu", "silu", "mish", "softplus", "conv1d", "conv2d", "conv3d", "pixel_shuffle"}
_OVERLOAD = re.compile(r"default|out|self|other|int|src|value|stable|correction|dtype|(dim|start|[A-Z])\w*")


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if each is None else each for each in indices)]


_OWN: dict[str, Callable[..., Any]] = {
    "slice": sliced,
    "index": _index,
    "alias": lambda x: x[...],
    "sym_size": lambda x, dim=None: x.size(dim),
    "_unsafe_view": lambda x, size: x.view(size),
    "constant_pad_nd": lambda x, pad, value=0: F.pad(x, pad, value=value),
    "sigmoid_backward": lambda gradient, y: gradient * y * (1 - y),
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
}


class AtenOp:
    """An op, or one of its overloads. The arguments choose among those, whichever was named."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.__name__, self._function = name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if _OVERLOAD.fullmatch(name):
            return vars(self).setdefault(name, AtenOp(f"{self.__name__}.{name}", self._function))
        if is_only_mentioned():
            return placeholder(f"torch.ops.{self}.{name}")
        raise MissingNameError(message(f"torch.ops.{self}.{name}"))

    def __repr__(self) -> str:
        return f"aten.{self.__name__}"


def aten_op(name: str) -> AtenOp | None:
    """A plain function, since `compile` cannot compare the state of a cached one."""
    return _made(name)


@functools.cache
def _made(name: str) -> AtenOp | None:
    functions = vars(importlib.import_module("torch"))
    if name in _OWN or name in _LAYERS:
        return AtenOp(name, _OWN.get(name) or getattr(F, name))
    if name in _FUNCTIONS or name == "where":  # whose method has another order
        return AtenOp(name, functions[name])
    if name in _UNLIKE or name[0] == "_" or not callable(getattr(Tensor, name, None)):
        return None
    return AtenOp(name, lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs))
