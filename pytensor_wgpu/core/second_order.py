"""Gradients of gradients: a rule runs with tracking on, so its ops join the tape like any others.

No term may go missing silently. So a primitive that a rule emits untracked is differentiated through its
composed form, and where the tape cannot follow a rule, a later backward pass through it raises.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import GradientError
from ..ir.dtypes import summed_as
from ..ir.graph import Attrs, Scalar
from ..ir.ops import OPS
from . import backward  # still loading: its functions are looked up on use
from .dispatch import alias, is_tensor, primitive_observer
from .modes import enable_grad, is_grad_enabled, setting
from .tape import GradFn, Origin, Result, Rule, constant, needs_grad, origin_of, track_many

if TYPE_CHECKING:
    from .tensor import Tensor


def run_tracked(grad_fn: GradFn, rule: Rule, received: Sequence[Tensor | None]) -> list[Tensor | None]:
    """A grad function's step under `create_graph`."""
    saved = grad_fn.unpack(linked=True)
    with setting(primitive_observer, _track_primitive):
        passed = list(rule(*received, *saved))
    incoming = [origin for origin in map(origin_of, received) if origin is not None]
    for n, (parent, gradient) in enumerate(zip(grad_fn.parents, passed, strict=True)):
        if parent is None or gradient is None:
            continue
        if grad_fn.is_once_differentiable:
            passed[n] = _with_source(
                gradient, grad_fn.op, [*incoming, *grad_fn.parents], _refusal(grad_fn.op)
            )
        elif incoming and not (gradient.requires_grad or gradient._is_constant):  # it lost track of them
            passed[n] = _with_source(gradient, grad_fn.op, incoming, _refusal(grad_fn.op))
        elif grad_fn.is_piecewise_linear:
            passed[n] = _with_source(gradient, grad_fn.op, [origin_of(gradient), parent], _and_zeros)
    return passed


def _with_source(tensor: Tensor, op: str, parents: Sequence[Origin | None], rule: Rule) -> Tensor:
    twin, grad_fn = alias(tensor), GradFn(op, parents, rule)
    grad_fn.dtypes.append(tensor.dtype)
    twin._source = Result(grad_fn, 0)
    return twin


def _and_zeros(gradient: Tensor) -> list[Tensor]:
    return [gradient, constant(gradient.new_zeros(gradient.shape))]


def _refuse(op: str, *_: Any) -> NoReturn:
    raise GradientError(
        f"backward: {op} has no second derivative, so its gradient cannot be differentiated. Build it from "
        "other ops, or detach() that gradient."
    )


def _refusal(op: str) -> Rule:
    return partial(_refuse, op)


def _track_primitive(op: str, inputs: Sequence[Any], results: Sequence[Tensor], attrs: Attrs) -> None:
    """An op that has a rule of its own then tracks its results again, which replaces this."""
    if OPS[op].composed_form is None:
        track_many(op, results, inputs, _refusal(op))
        return
    count, wanted = len(results), list(map(needs_grad, inputs))

    def rule(*received: Any) -> list[Tensor | None]:
        return composed_gradients(op, received[count:], attrs, received[:count], wanted)

    track_many(op, results, inputs, rule, *inputs)


def stand_in(tensor: Tensor) -> Tensor:
    """The same values, as a new target: a gradient by it counts no other use of the tensor."""
    return _with_source(tensor, "input", [origin_of(tensor)], lambda g: [g])


def composed_gradients(
    op: str, inputs: Sequence[Any], attrs: Attrs, gradients: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of a primitive's `wanted` inputs, given its results', by way of its composed form."""
    form: Callable[..., Any] | None = OPS[op].composed_form
    assert form is not None
    create_graph = is_grad_enabled()
    given = [stand_in(x) if is_wanted else x for x, is_wanted in zip(inputs, wanted, strict=True)]
    targets = [x._source if is_wanted else None for x, is_wanted in zip(given, wanted, strict=True)]
    with enable_grad(), setting(primitive_observer, _track_primitive):
        made = form(*map(_as_argument, given), **attrs)
    results = made if isinstance(made, tuple) else [made]
    if not any(each.requires_grad for each in results):
        _refuse(op)
    seeds = [
        backward.seed_for(op, result, gradient)
        for result, gradient in zip(results, gradients, strict=False)
        if gradient is not None and result.requires_grad
    ]
    found = backward.propagate(seeds, create_graph, set(filter(None, targets)), create_graph)
    return [g if g is None or g.requires_grad else constant(alias(g)) for g in map(found.get, targets)]


def _as_argument(operand: Any) -> Any:
    """Like a kernel, the form computes in float32 whatever its operands are stored as."""
    if isinstance(operand, Scalar):
        return operand.number
    return (
        operand.to(summed_as(operand.dtype))
        if is_tensor(operand) and operand.is_floating_point()
        else operand
    )
