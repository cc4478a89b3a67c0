"""Finds which layer made a run diverge, by running a step once more and watching every layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..core import Tensor
from ..core.grad_mode import enable_grad
from ..nn import Module, ReLU, Sigmoid, Tanh
from .number_format import figure
from .reading import tensors_in
from .settings import Settings

PATIENCE = 5  # refused steps in a row. Fewer can be bad batches, which are just skipped

Sighting = tuple[str, str, Any]  # what was seen, at which layer, and its size


@enable_grad()
def watch_step(model: Module, inputs: Tensor, loss_of: Callable[[], Tensor]) -> list[Sighting]:
    """The sizes of the inputs, each layer's output, the loss and each gradient, in their order."""
    seen: list[Sighting] = [("inputs", "", inputs.float().abs().amax())]

    def note_output(label: str, module: Module, args: Any, output: Any) -> None:
        floats = [each for each in tensors_in(output) if each.is_floating_point() and each.numel()]
        seen.extend(("output", label, each.detach().abs().amax()) for each in floats)
        if isinstance(module, ReLU) and floats:
            seen.append(("dead", label, (floats[0].detach().amax(0) <= 0).float().mean()))
        elif isinstance(module, Tanh | Sigmoid) and floats:
            centred = floats[0].detach() if isinstance(module, Tanh) else 2 * floats[0].detach() - 1
            seen.append(("saturated", label, (centred.abs() > 0.99).float().mean()))

    labels = {module: _label(path, module) for path, module in model.named_modules()}
    with ExitStack() as hooks:
        for module, label in labels.items():
            hooks.enter_context(module.register_forward_hook(partial(note_output, label)))
        loss = loss_of()
    seen.append(("loss", "", loss.detach().abs()))
    model.zero_grad()
    loss.backward()
    for module, label in reversed(labels.items()):
        gradients = [param.grad for param in module.parameters(recurse=False) if param.grad is not None]
        seen.extend(("gradient", label, gradient.float().square().sum().sqrt()) for gradient in gradients)
    model.zero_grad()
    return seen


def _label(path: str, module: Module) -> str:
    return f"layer {path!r} ({type(module).__name__})" if path else f"the model ({type(module).__name__})"


def explain(seen: list[Sighting], in_validation: bool) -> tuple[str, bool]:
    """The cause in words, and whether it lies in the data."""
    sizes = [(what, label, float(size)) for what, label, size in seen]
    broken = [(what, label) for what, label, size in sizes if not math.isfinite(size)]
    if broken and broken[0][0] == "inputs":
        return "the inputs are not finite", True
    if broken and broken[0][0] != "loss":
        return f"the {broken[0][0]} of {broken[0][1]} was the first to go non-finite", False
    if in_validation and not broken:
        return "the validation loss is not finite, although training's is", True
    # A sum of finite numbers overflowed, or dropout fell otherwise this time: the largest is the best lead.
    kind = "output" if broken else "gradient"
    candidates = [each for each in sizes if each[0] == kind] or sizes
    what, label, size = max(candidates, key=lambda each: each[2])
    return (
        f"the {what} of {label} grew to {figure(size, 2)}, and the loss or its gradient went non-finite",
        False,
    )


def culprit(seen: list[Sighting]) -> str:
    """What there is to add about the layers, when every number is still finite."""
    sizes = [(what, label, float(size)) for what, label, size in seen]
    stuck = [each for each in sizes if each[0] in ("dead", "saturated") and each[2] >= 0.8]
    what, label, share = max(stuck, key=lambda each: each[2], default=("", "", 0))
    found = f"; {share:.0%} of the units of {label} are {what}" if stuck else ""
    _, label, size = max((x for x in sizes if x[0] == "output"), key=lambda x: x[2], default=("", "", 0))
    return found + (f"; the output of {label} reached {figure(size)}" if size > 100 else "")


def cure(settings: Settings, is_in_data: bool) -> str:
    if is_in_data:
        return "Look in the data for NaN, infinite or huge values."
    lr, others = settings.lr, "" if settings.clip else ", or clip the gradients (clip=1)"
    if settings.precision == "float16":
        others += ", or use the precision float32: float16 ends at 65,504"
    if settings.l1 or settings.weight_decay > 3:
        others += ", or lower the penalty on the weights"
    return f"Lower the learning rate from {figure(lr, 6)} to {figure(min(lr / 10, 0.1), 6)} or less{others}."
