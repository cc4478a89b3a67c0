"""Collects the attention maps and auxiliary losses that layers report. PyTorch has no counterpart."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Self

from ..core import Tensor
from ..core.modes import no_grad
from ..core.recording import watch
from .module import Module
from .tree import join_path

__all__ = ["Collector", "report_attention", "report_loss"]

_active: ContextVar[tuple[Collector, ...]] = ContextVar("collectors", default=())


def _active_collectors() -> tuple[Collector, ...]:
    watch(_active, "collectors", lambda variable, _: variable.get())
    return _active.get()


def close_collectors() -> None:
    """Stops collecting in this context, so that a recomputed forward pass does not report twice."""
    _active.set(())


class Collector:
    """Gathers what the layers of `model` report during a `with` block, by each layer's path.

        with nn.Collector(model, attention=True) as found:
            loss = F.cross_entropy(model(x), y) + found.total_loss()
        found.attention["blocks.0.attn"]  # (B, heads, queries, keys), before dropout

    A layer that reports twice gets the keys `path` and `path#2`. Collecting changes no result. In a compiled
    function, open the collector inside and return what it found.
    """

    def __init__(self, model: Module, *, attention: bool = False, losses: bool = True) -> None:
        self.attention: dict[str, Tensor] = {}
        self.losses: dict[str, Tensor] = {}
        self._wanted = {"attention": attention, "losses": losses}
        self._paths = {module: path for path, module in model.named_modules()}
        self._tokens: list[Token[tuple[Collector, ...]]] = []

    def __enter__(self) -> Self:
        self._tokens.append(_active.set((*_active_collectors(), self)))
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reset(self._tokens.pop())

    def total_loss(self) -> Tensor | float:
        """The sum of the auxiliary losses, or 0."""
        return sum(self.losses.values(), 0.0)


def _report(kind: str, layer: Module, name: str, compute: Callable[[], Tensor]) -> None:
    collectors = [each for each in _active_collectors() if each._wanted[kind] and layer in each._paths]
    if not collectors:
        return
    value = compute()
    for collector in collectors:
        found, path = getattr(collector, kind), join_path(collector._paths[layer], name)
        key, count = path, 1
        while key in found:
            count += 1
            key = f"{path}#{count}"
        found[key] = value


def report_attention(layer: Module, compute: Callable[[], Tensor], name: str = "") -> None:
    """Gives the active `Collector`s a layer's attention map `(B, heads, queries, keys)`, without dropout.

    `compute` runs only if one wants the map. `name` tells several maps of one layer apart.
    """
    _report("attention", layer, name, lambda: no_grad()(compute)().detach())


def report_loss(layer: Module, compute: Callable[[], Tensor], name: str = "") -> None:
    """As `report_attention`, for an auxiliary loss: a weighted scalar to add to the training loss."""
    _report("losses", layer, name, compute)
