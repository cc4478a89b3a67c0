"""What is minimised: cross-entropy for integer targets, squared error for others, or the user's own loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..core import Tensor
from ..data import IGNORE
from ..errors import DTypeError, ShapeError
from ..functional import cross_entropy, mse_loss
from ..nn import Module

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    """`output_shape` is what the data asks of a model for one example, with logits last."""

    output_shape: tuple[int, ...]
    custom: Loss | None = None
    label_smoothing: float = 0.0

    def outputs(self, model: Module, inputs: Tensor) -> Any:
        """The model's outputs in the data's shape. A custom loss takes them as they come."""
        outputs = model(inputs)
        if self.custom is not None:
            return outputs
        outputs = first_of(outputs)
        if not self.fits(outputs):
            raise ShapeError(
                f"the model gives outputs of shape {outputs.shape} for inputs of shape {inputs.shape}, but "
                f"this data needs {(len(inputs), *self.output_shape)}. Change the size of its last layer."
            )
        return self.shaped(outputs)

    def fits(self, outputs: Any) -> bool:
        """Dimensions of size 1 may be missing or extra."""
        if not (isinstance(outputs, Tensor) and outputs.ndim):
            return False
        return [n for n in outputs.shape[1:] if n != 1] == [n for n in self.output_shape if n != 1]

    def shaped(self, outputs: Tensor) -> Tensor:
        return outputs.reshape(len(outputs), *self.output_shape)

    def share(self, outputs: Any, targets: Tensor, all_targets: Tensor) -> Tensor:
        """What one batch adds to the mean loss over `all_targets`, of which its own are a part."""
        if self.custom is not None:
            return self.custom_loss(outputs, targets) * (len(targets) / len(all_targets))
        if targets.is_floating_point():
            return mse_loss(outputs, targets, reduction="sum") / all_targets.numel()
        total = cross_entropy(
            outputs.flatten(0, -2), targets.flatten(), reduction="sum", label_smoothing=self.label_smoothing
        )
        return total / (all_targets != IGNORE).sum().clamp(min=1)

    def custom_loss(self, outputs: Any, targets: Tensor) -> Tensor:
        assert self.custom is not None
        loss = self.custom(outputs, targets)
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            found = f"shape {loss.shape}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise ShapeError(f"the loss must give one number as a tensor, the mean over a batch, not {found}")
        return loss.reshape(())


def first_of(outputs: Any) -> Tensor:
    """Of several outputs, such as a recurrent layer gives, the first is the prediction."""
    first = outputs[0] if isinstance(outputs, tuple | list) and outputs else outputs
    if not isinstance(first, Tensor):
        raise DTypeError(
            f"the model gives a {type(first).__name__}, not a tensor; pass a `loss` that understands it"
        )
    return first
