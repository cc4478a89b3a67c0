"""Jacobians, Hessians and their products with vectors, for a function of a tensor or a tuple of them.

With `create_graph`, the results can be differentiated in turn. With `strict`, an output that does not depend
on an input is an error, and not zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core import Tensor
from ..core.dispatch import expect_tensors
from ..core.modes import enable_grad, set_grad_enabled
from ..core.ops.joining import stack
from ..core.second_order import stand_in
from ..errors import GradientError
from .gradients import grad

__all__ = ["jacobian", "hessian", "vjp", "jvp", "hvp", "vhp"]

Function = Callable[..., Any]


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    vectors: Sequence[Tensor],
    create: bool,
    strict: bool = False,
) -> list[Tensor]:
    """`grad` that keeps the graph, and gives zeros where there is no dependence."""
    used = [(y, v) for y, v in zip(outputs, vectors, strict=True) if y.requires_grad]
    found = [None] * len(inputs)
    if used:
        found = grad([y for y, _ in used], inputs, [v for _, v in used], True, create, allow_unused=True)
    if strict and (len(used) < len(outputs) or any(g is None for g in found)):
        raise GradientError("an output does not depend on an input; pass strict=False to get zeros")
    return [x.new_zeros(x.shape) if g is None else g for x, g in zip(inputs, found, strict=True)]


def push_forward(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    vectors: Sequence[Tensor],
    create: bool,
    strict: bool = False,
) -> list[Tensor]:
    """The Jacobian times `vectors`. `pull_back` is linear in its own vectors, and this is its transpose."""
    probes = [stand_in(y.new_zeros(y.shape)) for y in outputs]
    return pull_back(pull_back(outputs, inputs, probes, True, strict), probes, vectors, create, strict)


def jacobians_of(
    output: Tensor, inputs: Sequence[Tensor], create: bool, strict: bool = False
) -> list[Tensor]:
    """For each input, a tensor of shape `(*output.shape, *input.shape)`. It takes a pass for each element."""
    if output.is_complex():
        raise GradientError("a Jacobian needs real outputs; use view_as_real")
    if not output.numel():
        return [x.new_zeros((*output.shape, *x.shape)) for x in inputs]
    ones = output.new_ones(output.shape).flatten()
    places = ones.long().cumsum(0) - 1
    rows = [
        pull_back([output], inputs, [(ones * (places == n)).view(output.shape)], create, strict)
        for n in range(output.numel())
    ]
    with set_grad_enabled(create):
        return [stack(each).view((*output.shape, *each[0].shape)) for each in zip(*rows, strict=True)]


def _tensors(op: str, things: Any) -> tuple[Tensor, ...]:
    found = things if isinstance(things, tuple) else (things,)
    expect_tensors(op, *found)
    return found


def _like(model: Any, things: Sequence[Any]) -> Any:
    return tuple(things) if isinstance(model, tuple) else things[0]


def _evaluate(
    op: str, func: Function, inputs: Any, create: bool
) -> tuple[list[Tensor], Any, tuple[Tensor, ...]]:
    with enable_grad():
        given = [
            stand_in(x) if create and x.requires_grad else x.detach().requires_grad_()
            for x in _tensors(op, inputs)
        ]
        returned = func(*given)
    return given, returned, _tensors(op, returned)


def _vectors(op: str, v: Any, like: Sequence[Tensor]) -> Sequence[Tensor]:
    if v is None and len(like) == 1 and like[0].numel() == 1:
        return [like[0].new_ones(like[0].shape)]
    shapes = None if v is None else [each.shape for each in _tensors(op, v)]
    if shapes != (wanted := [each.shape for each in like]):
        raise GradientError(f"{op}: v must hold tensors of shapes {wanted}, got {shapes}")
    return _tensors(op, v)


def _result(returned: Any, create: bool) -> Any:
    return returned if create else _like(returned, [y.detach() for y in _tensors("", returned)])


def _gradient(op: str, func: Function, inputs: Any, create: bool, strict: bool) -> tuple[Any, Any, Any]:
    given, value, _ = _evaluate(op, func, inputs, create)
    if isinstance(value, tuple) or value.numel() != 1:
        raise GradientError(f"{op}: the function must return one tensor with one element")
    return (
        given,
        _result(value, create),
        pull_back([value], given, [value.new_ones(value.shape)], True, strict),
    )


def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and `v` times its Jacobian."""
    given, returned, outputs = _evaluate("vjp", func, inputs, create_graph)
    found = pull_back(outputs, given, _vectors("vjp", v, outputs), create_graph, strict)
    return _result(returned, create_graph), _like(inputs, found)


def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """`func(*inputs)`, and its Jacobian times `v`."""
    given, returned, outputs = _evaluate("jvp", func, inputs, create_graph)
    found = push_forward(outputs, given, _vectors("jvp", v, given), create_graph, strict)
    return _result(returned, create_graph), _like(returned, found)


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each output of `func` by each of `inputs`. The last two options change nothing."""
    given, returned, outputs = _evaluate("jacobian", func, inputs, create_graph)
    return _like(returned, [_like(inputs, jacobians_of(y, given, create_graph, strict)) for y in outputs])


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar `func` at `inputs`. The last two options change nothing."""
    given, _, first = _gradient("hessian", func, inputs, create_graph, strict)
    return _like(inputs, [_like(inputs, jacobians_of(g, given, create_graph, strict)) for g in first])


def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The scalar `func(*inputs)`, and its Hessian times `v`."""
    given, value, first = _gradient("hvp", func, inputs, create_graph, strict)
    return value, _like(inputs, push_forward(first, given, _vectors("hvp", v, given), create_graph, strict))


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The scalar `func(*inputs)`, and `v` times its Hessian. If it is smooth, that is a faster `hvp`."""
    given, value, first = _gradient("vhp", func, inputs, create_graph, strict)
    return value, _like(inputs, pull_back(first, given, _vectors("vhp", v, given), create_graph, strict))
