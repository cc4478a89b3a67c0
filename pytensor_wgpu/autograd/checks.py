"""Checks of first and second derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..backends.select import CPU
from ..core import Tensor
from ..core.devices import inside, new_scope
from ..core.generator import manual_seed
from ..core.modes import enable_grad, keeps_float64, setting
from ..core.ops.creation import from_array
from ..core.pairs import as_real
from ..errors import ArgumentError, GradientError
from ..ir.dtypes import float64
from .functional import pull_back
from .gradients import grad, listed

# PyTorch's options that choose how it checks, or add checks of its own machinery.
_NEEDLESS_OPTIONS = {
    "fast_mode", "nondet_tol", "check_undefined_grad", "check_grad_dtypes", "check_batched_grad",
    "check_backward_ad", "check_rev_over_rev", "gen_non_contig_grad_outputs",
}  # fmt: skip


def _floats(returned: Any) -> list[Tensor]:
    return [y for y in map(as_real, listed(returned)) if isinstance(y, Tensor) and y.dtype.is_floating_point]


def _distinct_tensors(inputs: Sequence[Any]) -> list[Tensor]:
    return list({id(each): each for each in map(as_real, inputs) if isinstance(each, Tensor)}.values())


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    **options: Any,
) -> bool:
    """Compares the gradients of `func(*inputs)` with central differences, in float64 on NumPy.

    The inputs are widened and moved in place for the duration, so they may be a module's parameters. Any
    other tensor that `func` uses must be on the CPU. Every evaluation draws the same random numbers.
    `eps` is the differences' step. A gap over `atol + rtol * |estimate|` raises, or without
    `raise_exception` gives False. PyTorch's other `options` change nothing, or else are refused.
    """
    if unknown := [name for name, value in options.items() if value and name not in _NEEDLESS_OPTIONS]:
        raise ArgumentError(f"gradcheck: {unknown[0]} is not supported")
    inputs = listed(inputs)
    tensors = _distinct_tensors(inputs)
    if not any(each.requires_grad for each in tensors):
        raise GradientError("gradcheck: no input requires a gradient")

    def evaluate() -> list[Tensor]:
        manual_seed(0)
        return _floats(func(*inputs))

    with _widened(tensors), inside(new_scope("cpu")), enable_grad():
        checked = [each for each in tensors if each.requires_grad]
        for x, exact in zip(checked, _jacobians(evaluate(), checked), strict=True):
            estimate = _central_differences(evaluate, x, eps).reshape(exact.shape)
            wrong = np.argwhere(~np.isclose(exact, estimate, rtol, atol))
            if len(wrong) and raise_exception:
                (element, result), n = wrong[0], [id(as_real(each)) for each in inputs].index(id(x))
                raise GradientError(
                    f"gradcheck: for element {element} of input {n} and element {result} of the results, "
                    f"backward gives {exact[element, result]:.6g} and finite differences "
                    f"give {estimate[element, result]:.6g} ({len(wrong)} of {exact.size} differ)"
                )
            if len(wrong):
                return False
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck` of the gradients of `func(*inputs)`, with its `options`.

    `grad_outputs` are the gradients of the results, and random by default.
    """
    inputs = listed(inputs)
    tensors = _distinct_tensors(inputs)
    if grad_outputs is None:
        with _widened(tensors), inside(new_scope("cpu")):
            random, results = np.random.RandomState(0), _floats(func(*inputs))
            grad_outputs = [
                from_array(np.asarray(random.uniform(-1, 1, y.shape)), float64, CPU).requires_grad_()
                for y in results
            ]

    def gradients(*arguments: Any) -> list[Tensor]:
        wanted = [each for each in tensors if each.requires_grad]
        return pull_back(_floats(func(*inputs)), wanted, arguments[len(inputs) :], create=True)

    return gradcheck(gradients, [*inputs, *listed(grad_outputs)], **options)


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
