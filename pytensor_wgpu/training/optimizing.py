"""Makes a run's optimizer, and keeps its groups in line with the settings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ..core import Tensor
from ..errors import ArgumentError
from ..nn import Module
from ..optim import SGD, Adam, AdamMini, AdamW, Optimizer
from .settings import Settings


class Groups:
    """An optimizer, and for each of its groups a factor on the rate, and whether the penalties apply."""

    def __init__(self, optimizer: Optimizer, rules: list[tuple[float, bool]], is_users: bool) -> None:
        self.optimizer, self.is_users = optimizer, is_users
        self._rules = rules
        self._applied: tuple[float, float, float] | None = None

    @classmethod
    def made_for(cls, model: Module, settings: Settings, factors: Mapping[str, float]) -> Groups:
        members: dict[tuple[float, bool], list[tuple[str, Tensor]]] = defaultdict(list)
        for name, param in model.named_parameters():
            members[factors.get(name, 1.0), param.ndim > 1].append((name, param))
        groups = [{"params": params} for params in members.values()]
        if settings.optimizer == "sgd":
            return cls(SGD(groups, momentum=settings.momentum), list(members), False)
        betas = settings.momentum, settings.beta2
        if settings.optimizer == "adam-mini":
            return cls(AdamMini(groups, betas=betas, head_size=_head_size(model)), list(members), False)
        kind = Adam if settings.optimizer == "adam" else AdamW
        return cls(kind(groups, betas=betas, weight_decay=0), list(members), False)

    @classmethod
    def around(cls, optimizer: Optimizer) -> Groups:
        """The first group follows the run's rate, and the others keep their ratio to it."""
        rates = [group.get("lr", 0) for group in optimizer.param_groups]
        return cls(optimizer, [(rate / rates[0] if rates[0] else 1.0, False) for rate in rates], True)

    def check(self, settings: Settings) -> None:
        if self.is_users and (settings.weight_decay or settings.l1):
            raise ArgumentError("with an optimizer of your own, set weight_decay and l1 on that optimizer")

    def apply(self, settings: Settings, step: int) -> None:
        """Writes only on a change, so that under a constant rate a user's own scheduler can work."""
        values = lr, weight_decay, l1 = settings.lr_at(step), settings.weight_decay, settings.l1
        if values == self._applied:
            return
        self._applied = values
        for group, (factor, is_penalised) in zip(self.optimizer.param_groups, self._rules, strict=False):
            group["lr"] = lr * factor
            if is_penalised:
                group.update(weight_decay=weight_decay, l1=l1)

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        self.optimizer.load_state_dict(state)
        self._applied = None


def _head_size(model: Module) -> int | None:
    """Of the model's attention layers, if they agree."""
    sizes = {vars(each).get(name) for each in model.modules() for name in ("head_size", "head_dim")} - {None}
    return sizes.pop() if len(sizes) == 1 else None


def slots_of(settings: Settings) -> int:
    """How many numbers the optimizer keeps for each weight."""
    return {"sgd": int(settings.momentum > 0), "adam-mini": 1}.get(settings.optimizer, 2)
