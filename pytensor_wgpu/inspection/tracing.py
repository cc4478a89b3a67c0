"""A forward pass, a backward pass and an update, with every layer's part in them noted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .. import nn
from ..autograd import grad
from ..core import Tensor
from ..core.grad_mode import no_grad
from ..nn.module import observing
from ..optim import Optimizer
from ..training.objective import Objective
from ..training.reading import tensors_in

_CHANNELS_FIRST = (
    "Conv", "BatchNorm", "GroupNorm", "InstanceNorm", "MaxPool", "AvgPool", "AdaptiveMaxPool",
    "AdaptiveAvgPool", "Upsample", "ZeroPad",
)  # fmt: skip


@dataclass(eq=False)
class Call:
    """A layer's first call. `computes` is false if it only handed on its input or a child's output."""

    module: nn.Module
    input_shapes: tuple[tuple[int, ...], ...]
    output: Tensor
    unit_dim: int
    computes: bool
    gradient: Tensor | None = None


class Trace:
    """`calls` is by path, in the order in which the layers finished."""

    def __init__(self, model: nn.Module, attention: bool = False) -> None:
        self.model = model
        self.calls: dict[str, Call] = {}
        self.gradients: dict[Tensor, Tensor] = {}
        self._paths = {module: path for path, module in model.named_modules()}
        self._found = nn.Collector(model, attention=attention)
        self._latest: Tensor | None = None
        self._unit_dim = -1

    @property
    def attention(self) -> dict[str, Tensor]:
        return self._found.attention

    def forward(self, objective: Objective, inputs: Tensor) -> Any:
        with self._found, observing(self._note):
            return objective.outputs(self.model, inputs)

    def loss(self, objective: Objective, outputs: Any, targets: Tensor) -> Tensor:
        return objective.share(outputs, targets, targets) + self._found.total_loss()

    def backward(self, loss: Tensor) -> None:
        trained = [param for param in self.model.parameters() if param.requires_grad]
        if trained and loss.requires_grad:
            pairs = zip(trained, grad(loss, trained, allow_unused=True), strict=True)
            self.gradients = {param: gradient for param, gradient in pairs if gradient is not None}

    @no_grad()
    def update(self, optimizer: Optimizer, clip: float) -> dict[Tensor, Tensor]:
        """Takes the optimizer's step, so call it last, in a dry run. Gives each parameter's change."""
        before = {param: param.detach().clone() for param in self.gradients}
        for param in self.model.parameters():
            param.grad = self.gradients[param].clone() if param in self.gradients else None
        if clip:
            nn.utils.clip_grad_norm_(list(before), clip)
        optimizer.step()
        return {param: param.detach() - old for param, old in before.items()}

    def _note(self, module: nn.Module, arguments: tuple[Any, ...], returned: Any) -> None:
        path, inputs = self._paths.get(module), tensors_in(arguments)
        output = next((each for each in tensors_in(returned) if each.numel()), None)
        if path is None or output is None:
            return
        is_passed_on = output is self._latest and not getattr(module, "inplace", False)
        self._follow_units(module, output)
        self._latest = output
        if path in self.calls:
            return
        shapes = tuple(tuple(each.shape) for each in arguments if isinstance(each, Tensor))
        computes = not is_passed_on and (output is not next(iter(inputs), None) or _is_activation(module))
        call = self.calls[path] = Call(module, shapes, output.detach().clone(), self._unit_dim, computes)
        if output.grad_fn is not None:
            output.register_hook(lambda gradient: setattr(call, "gradient", gradient.clone()))

    def _follow_units(self, module: nn.Module, output: Tensor) -> None:
        """A layer with no units of its own, such as an activation, has those of the layer before it."""
        has_own_units = module._parameters and not _is_activation(module)
        if output.ndim > 2 and type(module).__name__.startswith(_CHANNELS_FIRST):
            self._unit_dim = 1
        elif has_own_units or self._latest is None or not _keeps_channels(self._latest.shape, output.shape):
            self._unit_dim = -1


def _keeps_channels(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    """Channels may be joined, or positions pooled. A change to both is a new arrangement."""
    return len(before) == len(after) > 2 and (before[1] == after[1] or before[2:] == after[2:])


def _is_activation(module: nn.Module) -> bool:
    return type(module).__module__ == nn.ReLU.__module__


def can_die(module: nn.Module) -> bool:
    return _is_activation(module) and not isinstance(module, nn.Softmax | nn.LogSoftmax)
