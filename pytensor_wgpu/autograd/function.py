"""`Function`: an op with a gradient of the user's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..core import Tensor, tape
from ..core.devices import Device
from ..core.modes import no_grad
from ..core.ops.creation import zeros
from ..core.ops.mutation import expect_writable, track_write
from ..core.ops.views import sum_to
from ..core.pairs import as_real, like, track_mixed
from ..errors import GradientError
from ..ir.dtypes import DType

__all__ = ["Function", "FunctionCtx", "once_differentiable"]

Kind = tuple[tuple[int, ...], DType, Device]


def _kind(thing: Any) -> Kind | None:
    return (tuple(thing.shape), thing.dtype, thing.device) if isinstance(thing, Tensor) else None


def _is_among(thing: Any, things: Sequence[Any]) -> bool:
    return any(thing is each for each in things)


class FunctionCtx:
    """What `Function.forward` leaves for `Function.backward`. Any other attribute may be set too."""

    def __init__(self, needs_input_grad: tuple[bool, ...] = ()) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._materializes = True

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        return self.saved_tensors

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """They become `saved_tensors`, and are checked for changes and freed after use."""
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """For PyTorch's forward mode. Nothing here would read them, so they are not kept."""

    def mark_non_differentiable(self, *results: Tensor) -> None:
        self._constants = results

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Names the inputs that `forward` changed in place. It must also return them."""
        self._dirty = inputs

    def set_materialize_grads(self, value: bool) -> None:
        """If false, `backward` gets None for an unused result, and not zeros."""
        self._materializes = value


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `backward` that autograd cannot follow, so that a second derivative through it raises."""

    @functools.wraps(backward)
    def untracked(*args: Any) -> Any:
        with no_grad():
            return backward(*args)

    vars(untracked)["is_once_differentiable"] = True
    return untracked


class Function:
    """An op with a gradient of your own. Define static `forward` and `backward`, and call `apply`.

    `forward(ctx, *inputs)` runs untracked. With a static `setup_context(ctx, inputs, output)`, it takes no
    `ctx`. `backward(ctx, *gradients)` gets a gradient for each result, and returns one for each input, or
    None. It can be differentiated in turn, as far as it uses tensor ops on saved inputs and results.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any]

    def __call__(self, *inputs: Any) -> Any:
        raise GradientError(f"{type(self).__name__}: make forward static, and call `apply` on the class")

    @staticmethod
    def jvp(ctx: FunctionCtx, *tangents: Any) -> Any:
        """A subclass may define this and `vmap`, for PyTorch. Nothing here calls them."""
        raise GradientError("Function: there is no forward mode; use func.jvp, which needs only backward")

    vmap = jvp

    @classmethod
    def apply(cls, *inputs: Any, **keywords: Any) -> Any:
        name = cls.__name__
        if not hasattr(cls, "forward"):
            raise GradientError(f"{name} must define the static methods forward and backward")
        sets_up = hasattr(cls, "setup_context")
        if sets_up or keywords:
            inputs = _positional(name, cls.forward, inputs, keywords, takes_context=not sets_up)
        context = FunctionCtx(tuple(map(tape.needs_grad, inputs)))
        with no_grad():
            returned = cls.forward(*inputs) if sets_up else cls.forward(context, *inputs)
            if sets_up:
                cls.setup_context(context, inputs, returned)
        made = list(returned) if isinstance(returned, tuple) else [returned]
        results = [each.detach() if isinstance(each, Tensor) else each for each in made]
        tracked = [
            n for n, x in enumerate(made) if isinstance(x, Tensor) and not _is_among(x, context._constants)
        ]
        dirty = context._dirty
        if not all(_is_among(each, inputs) and _is_among(each, made) for each in dirty):
            raise GradientError(f"{name}: mark_dirty takes only inputs that forward also returns")
        own = {
            id(made[n]): results[n]
            for n in tracked
            if _is_among(made[n], dirty) or not _is_among(made[n], inputs)
        }
        saved = [own.get(id(each), each) for each in context.saved_tensors]
        context.saved_tensors = context._constants = context._dirty = ()

        rule = functools.partial(
            _run_backward, cls, context, tracked, [*map(_kind, made)], [*map(_kind, inputs)]
        )
        if grad_fn := track_mixed(name, [results[n] for n in tracked], inputs, rule, *saved):
            grad_fn.is_custom = True
            # As in PyTorch, whatever else was saved counts as a constant.
            backward = getattr(cls, "backward", None)
            grad_fn.is_once_differentiable = getattr(backward, "is_once_differentiable", False)
        for n, each in enumerate(made):
            if _is_among(each, dirty):
                expect_writable(name, each)
                base = each if each._base is None else each._base
                track_write(name, each, [tape.origin_of(results[n]), tape.origin_of(base)], True)
                results[n] = each
        if not isinstance(returned, tuple):
            return results[0]
        return type(returned)(*results) if hasattr(returned, "_fields") else tuple(results)


def _positional(
    name: str,
    forward: Callable[..., Any],
    inputs: Sequence[Any],
    keywords: dict[str, Any],
    takes_context: bool,
) -> tuple[Any, ...]:
    bound = inspect.signature(forward).bind(*[None] * takes_context, *inputs, **keywords)
    bound.apply_defaults()
    if bound.kwargs:
        raise GradientError(f"{name}: forward cannot have keyword-only arguments, got {list(bound.kwargs)}")
    return bound.args[takes_context:]


def _run_backward(
    function: type[Function],
    context: FunctionCtx,
    tracked: Sequence[int],
    results: Sequence[Kind | None],
    inputs: Sequence[Kind | None],
    *received: Any,
) -> list[Tensor | None]:
    name, known = function.__name__, dict(zip(tracked, received, strict=False))
    backward = getattr(function, "backward", None) or getattr(function, "vjp", None)
    if backward is None:
        raise GradientError(f"{name} must define the static methods forward and backward")
    gradients = [known.get(n) for n in range(len(results))]
    for n, kind in enumerate(results):
        if gradients[n] is None and kind and context._materializes:
            gradients[n] = zeros(kind[0], dtype=kind[1], device=kind[2])
    outer, context.saved_tensors = context.saved_tensors, received[len(tracked) :]
    try:
        found = backward(context, *gradients)
    finally:
        context.saved_tensors = outer
    return _checked(name, list(found) if isinstance(found, tuple | list) else [found], inputs)


def _checked(name: str, gradients: list[Any], kinds: Sequence[Kind | None]) -> list[Tensor | None]:
    if len(gradients) < len(kinds) or any(extra is not None for extra in gradients[len(kinds) :]):
        raise GradientError(f"{name}.backward returned {len(gradients)} gradients for {len(kinds)} inputs")
    checked: list[Tensor | None] = []
    for n, (gradient, kind) in enumerate(zip(gradients, kinds, strict=False)):
        if gradient is None:
            checked.append(None)
        elif kind and isinstance(gradient, Tensor) and _broadcasts(kind[0], gradient.shape):
            # A copy, because a `.grad` is later changed in place and the user may keep this tensor.
            summed = like(gradient, sum_to(as_real(gradient), kind[0] + (2,) * gradient.is_complex()))
            copy = as_real(summed.to(kind[1], kind[2], copy=True))
            checked.append(copy if copy.requires_grad else tape.constant(copy))
        else:
            wanted = f"have shape {kind[0]}" if kind else "be None"
            found = gradient.shape if isinstance(gradient, Tensor) else type(gradient).__name__
            raise GradientError(f"{name}.backward: the gradient of input {n} must {wanted}, got {found}")
    return checked


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    """As in PyTorch, the gradient of an input that was broadcast is summed for the user."""
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))
