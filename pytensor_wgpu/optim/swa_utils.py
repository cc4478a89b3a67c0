"""Averages of a model's weights, like `torch.optim.swa_utils`: equal (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..core import Tensor
from ..core.modes import no_grad
from ..core.ops.arithmetic import where
from ..core.ops.checks import as_int, expect_choice
from ..core.ops.creation import tensor
from ..core.recording import cannot_replay
from ..errors import ArgumentError
from ..nn import Module
from ..nn.norms import _BatchNorm
from .optimizer import Optimizer
from .scheduler import LRScheduler, PerGroup, cosine

__all__ = [
    "AveragedModel", "SWALR", "update_bn",
    "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
]  # fmt: skip

Average = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _stateless(function: Any) -> Any:
    """Marks a function that may as well be called for the first model, with its result dropped."""
    function = no_grad(function)
    function.is_stateless = True
    return function


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that gives all the models so far equal weight."""
    return _stateless(lambda average, current, count: average + (current - average) / (count + 1))


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps `decay` of the average, and takes the rest from the current model."""
    if not 0 <= decay <= 1:
        raise ArgumentError(f"the decay of an average must lie in [0, 1], got {decay}")
    return _stateless(lambda average, current, count: decay * average + (1 - decay) * current)


def _for_lists(function: Average) -> MultiAverage:
    @_stateless
    def update(averages: Sequence[Tensor], currents: Sequence[Tensor], count: Any) -> None:
        for average, current in zip(averages, currents, strict=True):
            average.copy_(function(average, current, count))

    return update


def get_swa_multi_avg_fn() -> MultiAverage:
    """`get_swa_avg_fn` as a `multi_avg_fn`, which changes a list of averages in place."""
    return _for_lists(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn(decay)` as a `multi_avg_fn`, which changes a list of averages in place."""
    return _for_lists(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, as `module` on `device`, whose weights `update_parameters(model)` averages.

    `avg_fn(average, current, n_averaged)` gives a new average, by default the plain mean. A `multi_avg_fn`
    takes lists, and works in place. Buffers are averaged if `use_buffers`, and otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: str | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ArgumentError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        home = next((param.device for param in self.module.parameters()), device)
        self.register_buffer("n_averaged", tensor(0, device=home))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Takes `model` into the average. With this module's functions it reads nothing back."""
        pairs = _paired(self.module.parameters(), model.parameters())
        buffers = _paired(self.module.buffers(), model.buffers())
        pairs, copied = (pairs + buffers, []) if self.use_buffers else (pairs, buffers)
        count, average_of = self.n_averaged, self.avg_fn or get_swa_avg_fn()
        if not hasattr(self.multi_avg_fn or average_of, "is_stateless") and not count:
            copied += pairs
        elif self.multi_avg_fn is None:
            for average, current in pairs:
                seen = count.to(average.device)
                average.copy_(where(seen == 0, current, average_of(average, current, seen)))
        else:
            for kind in dict.fromkeys((str(average.device), average.dtype) for average, _ in pairs):
                members = [pair for pair in pairs if (str(pair[0].device), pair[0].dtype) == kind]
                averages, currents = map(list, zip(*members, strict=True))
                seen = count.to(kind[0])
                self.multi_avg_fn(averages, currents, seen)
                for average, current in members:
                    average.copy_(where(seen == 0, current, average))
        for own, current in copied:
            own.copy_(current)
        count += 1


def _paired(own: Iterable[Tensor], others: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    own, others = list(own), list(others)
    if [each.shape for each in own] != [each.shape for each in others]:
        raise ArgumentError("update_parameters: the model is not like the one that the average was made from")
    return [(mine.detach(), other.detach().to(mine.device)) for mine, other in zip(own, others, strict=True)]


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: str | None = None) -> None:
    """Sets the running statistics of the `model`'s batch norms to their means over one pass of `loader`.

    A batch is a tensor, or a list or tuple that starts with one. It is moved to `device`, if that is given.
    """
    cannot_replay("it calls update_bn")
    norms = [each for each in model.modules() if isinstance(each, _BatchNorm)]
    if not norms:
        return
    momenta, was_training = [each.momentum for each in norms], model.training
    try:
        for each in norms:
            each.reset_running_stats()
            each.momentum = None
        model.train()
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for each, momentum in zip(norms, momenta, strict=True):
            each.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rate to `swa_lr` in `anneal_epochs` steps, by the `anneal_strategy` "cos" or "linear"."""

    _SETTINGS = ("anneal_epochs",)

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: PerGroup,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        expect_choice("SWALR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self._anneal_strategy = anneal_strategy
        self.anneal_epochs = as_int("SWALR", "anneal_epochs", anneal_epochs, 0)
        targets = self._per_group(optimizer, "swa_lr", swa_lr)
        for group, target in zip(optimizer.param_groups, targets, strict=True):
            group["swa_lr"] = target
        super().__init__(optimizer, last_epoch)

    def _distance(self, step: int) -> float:
        """The share of the way to `swa_lr` that is left."""
        progress = min(max(step / max(self.anneal_epochs, 1), 0), 1)
        return cosine(1, 0, progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        step = max(self._step_count - 1, not self.anneal_epochs)
        before = self._distance(step - 1)
        left = self._distance(step) / before if before else 0
        pairs = zip(self._scaled_lrs(1), self.optimizer.param_groups, strict=True)
        return [group["swa_lr"] + (lr - group["swa_lr"]) * left for lr, group in pairs]
