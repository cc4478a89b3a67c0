"""A tensor's `backward`, and the hooks that watch its gradient."""

# mypy: disable-error-code="misc"
# (`self` is a Tensor, which is a subclass)

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..errors import DTypeError, GradientError
from . import backward
from .recording import stop_recording, watch_tensor
from .tape import Hook, HookHandle, Result, version_of

if TYPE_CHECKING:
    from .tensor import Tensor


def _expect_hookable(op: str, tensor: Tensor, hook: object) -> None:
    if not tensor.requires_grad:
        raise GradientError(f"{op}: this tensor does not require a gradient")
    if not callable(hook):
        raise DTypeError(f"{op}: expected a function, got {type(hook).__name__}")
    watch_tensor(tensor)


class GradMethods:
    """A base class of `Tensor`."""

    _retained_at: Result | None = None  # the source that `retain_grad` listens to
    _hooks: dict[int, Hook] | None = None
    _accumulation_hooks: dict[int, Callable[[Tensor], object]] | None = None

    def backward(
        self: Tensor,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Adds this tensor's gradient to the `.grad` of every leaf that it came from, or of `inputs` alone.

        With `create_graph`, those gradients can be differentiated in turn.
        """
        backward.backward([backward.seed_for("backward", self, gradient)], retain_graph, create_graph, inputs)

    def register_hook(self: Tensor, hook: Hook) -> HookHandle:
        """Calls `hook(gradient)` during backward. A tensor that it returns replaces the gradient."""
        _expect_hookable("register_hook", self, hook)
        if source := self._source:
            return HookHandle(source.grad_fn.hooks.setdefault(source.position, {}), hook)
        if self._hooks is None:
            self._hooks = {}
        return HookHandle(self._hooks, hook)

    def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], object]) -> HookHandle:
        """Calls `hook(leaf)` each time that backward has added to this leaf's `.grad`."""
        _expect_hookable("register_post_accumulate_grad_hook", self, hook)
        if not self.is_leaf:
            raise GradientError("register_post_accumulate_grad_hook: only a leaf accumulates a gradient")
        if self._accumulation_hooks is None:
            self._accumulation_hooks = {}
        return HookHandle(self._accumulation_hooks, hook)

    def retain_grad(self: Tensor) -> None:
        """Makes backward fill `.grad` although this tensor is not a leaf."""
        if not self.requires_grad:
            raise GradientError("retain_grad: this tensor does not require a gradient")
        if self._source is None:
            return
        reference = weakref.ref(self)

        def keep(gradient: Tensor) -> None:
            if (tensor := reference()) is not None:
                tensor.grad = gradient.clone() if tensor.grad is None else tensor.grad + gradient

        if old := self._retained_at:
            old.grad_fn.retainers.pop(old.position)
        self._retained_at = self._source
        self._source.grad_fn.retainers[self._source.position] = keep

    @property
    def retains_grad(self: Tensor) -> bool:
        return self._retained_at is not None

    @property
    def _version(self: Tensor) -> int:
        stop_recording("it reads a tensor's version")
        return version_of(self)
