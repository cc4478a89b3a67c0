"""Where layers hand over their attention maps and auxiliary losses, when someone has asked for them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Self

from ..core import Tensor
from ..core.grad_mode import no_grad
from ..core.recording import watch
from .module import Module
from .tree import joined

_open: ContextVar[tuple[Collector, ...]] = ContextVar("collectors", default=())


def _open_collectors() -> tuple[Collector, ...]:
    watch(_open, "collectors", lambda variable, _: variable.get())
    return _open.get()


def close_collectors() -> None:
    """For the rest of this context, whose work has been reported once already."""
    _open.set(())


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
        self._tokens.append(_open.set((*_open_collectors(), self)))
        return self

    def __exit__(self, *exception: object) -> None:
        _open.reset(self._tokens.pop())

    def total_loss(self) -> Tensor | float:
        """The sum of the auxiliary losses, or 0."""
        return sum(self.losses.values(), 0.0)


def _report(kind: str, layer: Module, name: str, compute: Callable[[], Tensor]) -> None:
    takers = [each for each in _open_collectors() if each._wanted[kind] and layer in each._paths]
    if not takers:
        return
    value = compute()
    for collector in takers:
        found, path = getattr(collector, kind), joined(collector._paths[layer], name)
        key, count = path, 1
        while key in found:
            count += 1
            key = f"{path}#{count}"
        found[key] = value


def report_attention(layer: Module, compute: Callable[[], Tensor], name: str = "") -> None:
    """Offers a map `(B, heads, queries, keys)`. `compute` runs only if wanted; it must not use dropout."""
    _report("attention", layer, name, lambda: no_grad(compute)().detach())


def report_loss(layer: Module, compute: Callable[[], Tensor], name: str = "") -> None:
    """Offers a scalar, already weighted, to be added to the training loss. `compute` runs only if wanted."""
    _report("losses", layer, name, compute)
