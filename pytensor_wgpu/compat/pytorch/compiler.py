"""`torch.compile`, and the hints that programs give to PyTorch's compilers. Ours needs none of those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core import compile as compiling
from ...errors import ArgumentError
from ...nn.compiled import CompiledModule as OptimizedModule
from .settings import flags

__all__ = [
    "compile", "config", "disable", "allow_in_graph", "assume_constant_result", "is_compiling",
    "is_dynamo_compiling", "is_exporting", "reset", "cudagraph_mark_step_begin", "graph_break",
    "mark_dynamic",
    "maybe_mark_dynamic", "mark_static", "mark_static_address", "set_stance", "OptimizedModule",
]  # fmt: skip


def compile(model: Any = None, *, fullgraph: bool = False, **options: Any) -> Any:
    """`fullgraph` is dropped: PyTorch's compiler takes in some reads that end a recording of ours."""
    return compiling.compile(model, **options)


def disable(fn: Callable[..., Any] | None = None, *args: Any, **kwargs: Any) -> Any:
    return disable if fn is None else fn


allow_in_graph = assume_constant_result = wrap = disable
set_stance = flags


def is_compiling() -> bool:
    """False: a recording runs the same Python as any other call."""
    return False


is_dynamo_compiling = is_exporting = is_fx_tracing = _are_functorch_transforms_active = is_compiling


def reset(*args: Any, **kwargs: Any) -> None:
    """A hint, which changes nothing."""


cudagraph_mark_step_begin = graph_break = mark_dynamic = maybe_mark_dynamic = mark_static = reset
mark_static_address = _log_api_usage_once = _get_tracing_state = reset


class _Config:
    """Keeps whatever is set, in any group, such as `config.triton.cudagraphs`."""

    cache_size_limit = recompile_limit = compiling.MAX_RECORDINGS
    patch = staticmethod(flags)

    def __getattr__(self, name: str) -> _Config:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Config())

    def __bool__(self) -> bool:
        return False


config = _Config()


def _assert(condition: Any, message: Any = "an assertion failed") -> None:
    if not condition:
        raise AssertionError(message)


def _check(condition: Any, message: Any = None) -> None:
    if not condition:
        raise ArgumentError(message() if callable(message) else message or "a check failed")


_assert_async = _check
sym_int, sym_float, sym_max, sym_min = int, float, max, min
