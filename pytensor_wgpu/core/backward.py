"""The backward pass: runs the tape's grad functions, latest first."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import GradientError
from . import second_order
from .anomaly import check_gradients, nan_checks
from .dispatch import alias, is_tensor, owns_storage
from .modes import autocast, enable_grad, no_grad
from .pairs import as_real, is_complex
from .recording import active_recording
from .tape import Edges, GradFn, Hook, Origin, Result, expect_like

if TYPE_CHECKING:
    from .tensor import Tensor


def _hooked(gradient: Tensor, hooks: dict[int, Hook] | None) -> Tensor:
    for hook in list((hooks or {}).values()):
        changed = hook(gradient)
        if changed is not None:
            expect_like("a hook's result", changed, gradient)
            gradient = changed
    return gradient.clone() if hooks else gradient  # a hook may keep what it saw


def _leads_to(origin: Origin | None, targets: set[Origin], useful: set[GradFn]) -> bool:
    return origin in targets or (isinstance(origin, Result) and origin.grad_fn in useful)


def _grad_fns_toward(targets: set[Origin], starts: Sequence[Origin]) -> set[GradFn]:
    """The grad functions behind `starts` that pass a gradient on to some target."""
    oldest = min((each.grad_fn.time if isinstance(each, Result) else -1 for each in targets), default=-1)
    reached: set[GradFn] = set()
    pending: list[Origin | None] = list(starts)
    while pending:
        origin = pending.pop()
        if isinstance(origin, Result) and origin.grad_fn.time > oldest and origin.grad_fn not in reached:
            reached.add(origin.grad_fn)
            pending += origin.grad_fn.parents
    useful: set[GradFn] = set()
    for grad_fn in sorted(reached, key=lambda grad_fn: grad_fn.time):
        if any(_leads_to(parent, targets, useful) for parent in grad_fn.parents):
            useful.add(grad_fn)
    return useful


def propagate(
    seeds: Sequence[tuple[Origin, Tensor]],
    retain_graph: bool,
    targets: set[Origin] | None = None,
    create_graph: bool = False,
) -> dict[Any, Tensor]:
    """The gradient of every leaf that the seeds reach, or of the targets alone."""
    useful = set() if targets is None else _grad_fns_toward(targets, [origin for origin, _ in seeds])
    found: dict[Any, Tensor] = {}
    at_leaves: dict[Tensor, Tensor] = {}
    at_grad_fns: dict[GradFn, list[Any]] = {}  # a gradient, or None, for each result
    queue: list[tuple[int, GradFn]] = []  # latest first: each runs after all that used its results

    def send(origin: Origin, gradient: Tensor) -> None:
        if targets is not None and not _leads_to(origin, targets, useful):
            return
        if not isinstance(origin, Result):
            storage = gradient._storage  # on another device only where ops may move their operands
            if storage.data.dtype is not origin.dtype or storage.backend is not origin._storage.backend:
                gradient = gradient.to(origin.device, origin.dtype)
            at_leaves[origin] = at_leaves[origin] + gradient if origin in at_leaves else gradient
            return
        grad_fn, position = origin
        if grad_fn.dtypes and gradient._storage.data.dtype is not grad_fn.dtypes[position]:
            gradient = gradient.to(grad_fn.dtypes[position])
        if (received := at_grad_fns.get(grad_fn)) is None:
            received = at_grad_fns[grad_fn] = [None] * grad_fn.results
            heapq.heappush(queue, (-grad_fn.time, grad_fn))
        received[position] = gradient if received[position] is None else received[position] + gradient

    def observe(result: Result, gradient: Tensor) -> Tensor:
        gradient = _hooked(gradient, result.grad_fn.hooks.get(result.position))
        if targets is not None and result in targets:
            found[result] = gradient
        elif result.position in result.grad_fn.retainers:
            result.grad_fn.retainers[result.position](gradient)
        return gradient

    recording, checks_nan = active_recording(), nan_checks.get()
    outer_path = recording.path if recording else ""
    with enable_grad() if create_graph else no_grad(), autocast(enabled=False):
        for seed in seeds:
            send(*seed)
        while queue:
            _, grad_fn = heapq.heappop(queue)
            if recording:
                recording.path = grad_fn.path
            rule, received = grad_fn.rule, at_grad_fns.pop(grad_fn)
            if grad_fn.hooks or grad_fn.retainers or targets is not None:
                received = [
                    g if g is None else observe(Result(grad_fn, n), g) for n, g in enumerate(received)
                ]
                if targets is not None and grad_fn not in useful:
                    continue
                if targets is not None and isinstance(rule, Edges) and len(rule) > 1:
                    rule = rule.only([_leads_to(parent, targets, useful) for parent in grad_fn.parents])
            if create_graph:
                passed: Sequence[Tensor | None] = second_order.run_tracked(grad_fn, rule, received)
            elif grad_fn.saved == []:
                passed = rule(*received)
            else:
                passed = rule(*received, *grad_fn.unpack(linked=grad_fn.is_custom))
            if grad_fn.saved and not retain_graph:
                grad_fn.saved = None
            if checks_nan:
                check_gradients(grad_fn.op, grad_fn.trace, passed)
            for parent, gradient in zip(grad_fn.parents, passed, strict=True):
                if parent is not None and gradient is not None:
                    send(parent, gradient)
        if recording:
            recording.path = outer_path
        return found | {x: _hooked(g, x._hooks) if x._hooks else g for x, g in at_leaves.items()}


def backward(
    seeds: Sequence[tuple[Origin, Tensor]],
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Adds to the `.grad` of every leaf that the seeds reach, or of `inputs` alone."""
    owners: dict[Any, Tensor] = {}
    if inputs is not None:
        listed = [inputs] if is_tensor(inputs) else list(inputs)
        owners = dict(zip(targets_for("backward", listed), listed, strict=True))
    retain_graph = create_graph if retain_graph is None else retain_graph
    taken = {gradient._storage for _, gradient in seeds}
    with enable_grad() if create_graph else no_grad():
        for origin, gradient in propagate(seeds, retain_graph, set(owners) or None, create_graph).items():
            owner = owners[origin] if owners else origin
            if create_graph:  # not in place, since the new graph may have saved the old gradient
                owner.grad = gradient.clone() if owner.grad is None else owner.grad + gradient
            elif owner.grad is not None:
                owner.grad.add_(gradient)
            else:
                # A `.grad` is later changed in place, so it must share its storage with nothing.
                is_free = owns_storage(gradient) and gradient._storage not in taken
                owner.grad = alias(gradient) if is_free else gradient.clone()
                taken.add(gradient._storage)
            if owner._accumulation_hooks:
                for hook in list(owner._accumulation_hooks.values()):
                    hook(owner)


def targets_for(op: str, inputs: Sequence[Any]) -> list[Origin]:
    if not inputs:
        raise GradientError(f"{op}: inputs must not be empty")
    for each in inputs:
        if not is_tensor(each):
            raise GradientError(f"{op}: expected a tensor for each input, got {type(each).__name__}")
        if not each.requires_grad:
            raise GradientError(f"{op}: every input must require a gradient")
    return [each._current_source() or each for each in map(as_real, inputs)]


def seed_for(op: str, output: Tensor, gradient: Tensor | None) -> tuple[Origin, Tensor]:
    if not output.requires_grad:
        raise GradientError(
            f"{op}: this tensor does not require a gradient. It was made under no_grad, or none of the "
            "tensors it came from has requires_grad=True."
        )
    if output._pairs is not None:
        if gradient is None or not is_complex(gradient):
            raise GradientError(f"{op}: a complex tensor needs a complex gradient; see abs() and real")
        output, gradient = output._pairs, gradient._pairs
    if gradient is None:
        if output.numel() != 1:
            raise GradientError(
                f"{op}: a tensor of shape {output.shape} needs a gradient; reduce it to a scalar"
            )
        gradient = output.new_ones(output.shape)
    elif not is_tensor(gradient) or gradient.shape != output.shape:
        found = gradient.shape if is_tensor(gradient) else type(gradient).__name__
        raise GradientError(f"{op}: the gradient must be a tensor of shape {output.shape}, got {found}")
    with enable_grad():  # `create_graph` holds inside `no_grad` too
        return output._current_source() or output, gradient.to(output.device, output.dtype)
