"""The backward pass from several tensors at once: into `.grad`, or as a return value."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..core import Tensor
from ..core import backward as engine
from ..core.dispatch import expect_tensors
from ..core.modes import set_grad_enabled
from ..core.ops.joining import stack
from ..core.pairs import like
from ..core.tape import Origin
from ..errors import GradientError

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def listed(things: Any) -> list[Any]:
    return list(things) if isinstance(things, Iterable) and not isinstance(things, Tensor) else [things]


def _paired(op: str, outputs: Tensors, gradients: Gradients) -> list[tuple[Tensor, Any]]:
    outputs = listed(outputs)
    expect_tensors(op, *outputs)
    given = [None] * len(outputs) if gradients is None else listed(gradients)
    if len(given) != len(outputs):
        raise GradientError(f"{op}: got {len(given)} gradients for {len(outputs)} outputs")
    return list(zip(outputs, given, strict=True))


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """`Tensor.backward(gradient, retain_graph, create_graph, inputs)` for all `tensors` in one pass.

    `grad_tensors` holds the gradient of each, or None for a scalar.
    """
    seeds = [engine.seed_for("backward", *pair) for pair in _paired("backward", tensors, grad_tensors)]
    engine.backward(seeds, retain_graph, create_graph, inputs)


def grad(
    outputs: Tensors,
    inputs: Tensors | dict[str, Tensor],
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs`, weighted by `grad_outputs`, by `inputs`. No leaf's `.grad` is changed.

    Args:
        retain_graph: keeps what the graph saved, for another pass. By default it does so with `create_graph`.
        create_graph: tracks the pass, so that the gradients can be differentiated in turn.
        only_inputs: changes nothing, as in PyTorch.
        allow_unused: gives None for an input that the outputs do not depend on, and not an error.
        is_grads_batched: makes a pass for each row of `grad_outputs`, and stacks the results.
        materialize_grads: gives zeros for an unused input.
    """
    if materialize_grads and allow_unused is False:
        raise GradientError("grad: materialize_grads=True needs allow_unused to be True or None")
    names = list(inputs) if isinstance(inputs, dict) else None
    wanted = list(inputs.values()) if isinstance(inputs, dict) else listed(inputs)
    pairs, targets = _paired("grad", outputs, grad_outputs), engine.targets_for("grad", wanted)
    retain = create_graph if retain_graph is None else bool(retain_graph)
    with set_grad_enabled(create_graph):
        found = (_batched if is_grads_batched else _once)(pairs, targets, retain, create_graph)
        found = list(map(like, wanted, found))
    if any(each is None for each in found) and not (allow_unused or materialize_grads):
        raise GradientError(
            "grad: an input was not used to compute the outputs; pass allow_unused=True to get None"
        )
    if materialize_grads:
        rows = pairs[0][1].shape[:1] if is_grads_batched else ()
        found = [
            x.new_zeros((*rows, *x.shape)).requires_grad_(create_graph) if g is None else g
            for x, g in zip(wanted, found, strict=True)
        ]
    return tuple(found) if names is None else dict(zip(names, found, strict=True))


def _once(pairs: list[tuple[Tensor, Any]], targets: list[Origin], retain: bool, create: bool) -> list[Any]:
    found = engine.propagate([engine.seed_for("grad", *pair) for pair in pairs], retain, set(targets), create)
    return [found[each].clone() if each in found else None for each in targets]


def _batched(pairs: list[tuple[Tensor, Any]], targets: list[Origin], retain: bool, create: bool) -> list[Any]:
    sizes = {len(g) if isinstance(g, Tensor) and g.ndim else 0 for _, g in pairs}
    if len(sizes) != 1 or not (count := sizes.pop()):
        raise GradientError("grad: with is_grads_batched, all grad_outputs need one leading batch dimension")
    rows = [
        _once([(y, g[n]) for y, g in pairs], targets, retain or n < count - 1, create) for n in range(count)
    ]
    return [None if column[0] is None else stack(column) for column in zip(*rows, strict=True)]
