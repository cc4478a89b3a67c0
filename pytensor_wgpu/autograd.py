"""Custom gradients, and tools around `Tensor.backward`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .backends.select import CPU
from .core import Tensor, tape
from .core.devices import Device, inside, new_scope
from .core.dispatch import expect_tensors
from .core.generator import manual_seed
from .core.modes import enable_grad, keeps_float64, no_grad, setting
from .core.ops.creation import from_array, zeros
from .errors import GradientError
from .ir.dtypes import DType, float64

__all__ = ["Function", "grad", "gradcheck"]

Kind = tuple[tuple[int, ...], DType, Device]


def _kind(thing: Any) -> Kind | None:
    return (thing.shape, thing.dtype, thing.device) if isinstance(thing, Tensor) else None


def _listed(things: Any) -> list[Any]:
    return list(things) if isinstance(things, tuple | list) else [things]


class FunctionContext:
    """What `Function.forward` leaves for `Function.backward`. Any other attribute may be set too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *results: Tensor) -> None:
        self._constants = results


class Function:
    """An op with a gradient of your own. Define static `forward` and `backward`, and call `apply`.

    `forward(ctx, *inputs)` runs untracked. `backward(ctx, *gradients)` gets a gradient for each result, and
    returns one for each input, or None.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        name = cls.__name__
        if not hasattr(cls, "forward") or not hasattr(cls, "backward"):
            raise GradientError(f"{name} must define the static methods forward and backward")
        context = FunctionContext(tuple(map(tape.needs_grad, inputs)))
        with no_grad():
            returned = cls.forward(context, *inputs)
        listed = list(returned) if isinstance(returned, tuple) else [returned]
        results = [each.detach() if isinstance(each, Tensor) else each for each in listed]
        tracked = [
            n
            for n, each in enumerate(listed)
            if isinstance(each, Tensor) and not any(each is x for x in context._constants)
        ]
        blanks = [_kind(each) for each in listed]
        kinds = [_kind(each) for each in inputs]
        saved, context.saved_tensors, context._constants = context.saved_tensors, (), ()

        def rule(*received: Any) -> list[Tensor | None]:
            known = dict(zip(tracked, received, strict=False))
            gradients = [
                known[n]
                if known.get(n) is not None
                else blank and zeros(blank[0], dtype=blank[1], device=blank[2])
                for n, blank in enumerate(blanks)
            ]
            context.saved_tensors = received[len(tracked) :]
            try:
                return _checked(name, _listed(cls.backward(context, *gradients)), kinds)
            finally:
                context.saved_tensors = ()

        tape.track_many(name, [results[n] for n in tracked], inputs, rule, *saved)
        return tuple(results) if isinstance(returned, tuple) else results[0]


def _checked(name: str, gradients: list[Any], kinds: Sequence[Kind | None]) -> list[Tensor | None]:
    if len(gradients) < len(kinds) or any(extra is not None for extra in gradients[len(kinds) :]):
        raise GradientError(f"{name}.backward returned {len(gradients)} gradients for {len(kinds)} inputs")
    checked: list[Tensor | None] = []
    for n, (gradient, kind) in enumerate(zip(gradients, kinds, strict=False)):
        if gradient is None:
            checked.append(None)
        elif kind and isinstance(gradient, Tensor) and gradient.shape == kind[0]:
            # A copy, because a `.grad` is later changed in place and the user may keep this tensor.
            checked.append(gradient.to(kind[1], kind[2], copy=True))
        else:
            wanted = f"have shape {kind[0]}" if kind else "be None"
            found = gradient.shape if isinstance(gradient, Tensor) else type(gradient).__name__
            raise GradientError(f"{name}.backward: the gradient of input {n} must {wanted}, got {found}")
    return checked


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` by `inputs`. No `.grad` is changed."""
    tape.refuse_second_order("grad", create_graph)
    outputs, inputs = _listed(outputs), _listed(inputs)
    expect_tensors("grad", *outputs, *inputs)
    given = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    if len(given) != len(outputs):
        raise GradientError(f"grad: got {len(given)} grad_outputs for {len(outputs)} outputs")
    if not all(each.requires_grad for each in inputs):
        raise GradientError("grad: every input must require a gradient")
    seeds = [tape.seed_for("grad", *pair) for pair in zip(outputs, given, strict=True)]
    origins = [each._current_source() or each for each in inputs]
    found = tape.propagate(seeds, bool(retain_graph), set(origins))
    if not allow_unused and not found.keys() >= set(origins):
        raise GradientError(
            "grad: an input was not used to compute the outputs; pass allow_unused=True to get None"
        )
    return tuple(found[origin].detach().clone() if origin in found else None for origin in origins)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compares the gradients of `func(*inputs)` with central differences, in float64 on NumPy.

    The inputs are widened and moved in place for the duration, so they may be a module's parameters. Any
    other tensor that `func` uses must be on the CPU. Every evaluation draws the same random numbers.
    `eps` is the differences' step. A gap over `atol + rtol * |estimate|` raises, or without
    `raise_exception` gives False.
    """
    inputs = _listed(inputs)
    tensors = list({id(each): each for each in inputs if isinstance(each, Tensor)}.values())
    if not any(each.requires_grad for each in tensors):
        raise GradientError("gradcheck: no input requires a gradient")

    def evaluate() -> list[Tensor]:
        manual_seed(0)
        return [y for y in _listed(func(*inputs)) if isinstance(y, Tensor) and y.dtype.is_floating_point]

    with _widened(tensors), inside(new_scope("cpu")), enable_grad():
        checked = [each for each in tensors if each.requires_grad]
        for x, exact in zip(checked, _jacobians(evaluate(), checked), strict=True):
            estimate = _central_differences(evaluate, x, eps).reshape(exact.shape)
            wrong = np.argwhere(~np.isclose(exact, estimate, rtol, atol))
            if len(wrong) and raise_exception:
                (element, result), n = wrong[0], [id(each) for each in inputs].index(id(x))
                raise GradientError(
                    f"gradcheck: for element {element} of input {n} and element {result} of the results, "
                    f"backward gives {exact[element, result]:.6g} and finite differences "
                    f"give {estimate[element, result]:.6g} ({len(wrong)} of {exact.size} differ)"
                )
            if len(wrong):
                return False
    return True


@contextmanager
def _widened(tensors: Sequence[Tensor]) -> Iterator[None]:
    originals = [dict(vars(each)) for each in tensors]
    try:
        for each in tensors:
            wide = from_array(each.numpy(), float64 if each.dtype.is_floating_point else each.dtype, CPU)
            requires_grad = each.requires_grad
            each.detach_().data = wide
            each.requires_grad = requires_grad
        with setting(keeps_float64, True):
            yield
    finally:
        for each, original in zip(tensors, originals, strict=True):
            each.__dict__ = original


def _jacobians(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[np.ndarray]:
    """For each input, a matrix of its elements by all the results' elements."""
    jacobians = [np.zeros((x.numel(), sum(y.numel() for y in results))) for x in inputs]
    elements = ((y, n) for y in results for n in range(y.numel()))
    for column, (y, n) in enumerate(elements):
        if y.requires_grad:
            gradients = grad(y.flatten()[n], inputs, retain_graph=True, allow_unused=True)
            for jacobian, gradient in zip(jacobians, gradients, strict=True):
                jacobian[:, column] = 0 if gradient is None else gradient.numpy().ravel()
    return jacobians


def _central_differences(evaluate: Callable[[], list[Tensor]], x: Tensor, eps: float) -> np.ndarray:
    flat, rows = x.detach().view(x.numel()), []
    for n, value in enumerate(flat.tolist()):
        sides = []
        for shifted in (value + eps, value - eps):
            flat[n] = shifted
            sides.append(np.concatenate([y.numpy().ravel() for y in evaluate()]))
        flat[n] = value
        rows.append((sides[0] - sides[1]) / (2 * eps))
    return np.array(rows)
