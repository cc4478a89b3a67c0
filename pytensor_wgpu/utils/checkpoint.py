"""Gradient checkpointing: less memory for a second forward pass.

The function runs and is tracked as usual, but its steps then let go of the tensors that they saved. When the
backward pass reaches the first of them, the function runs again, and each step takes what its twin saved.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from ..core import Tensor, tape
from ..core.dispatch import is_tensor
from ..core.generator import State, state_filters
from ..core.modes import enable_grad, is_grad_enabled, no_grad, setting
from ..core.nested import map_leaves
from ..core.ops.views import barrier
from ..core.pairs import as_real, from_pairs, is_complex
from ..core.recording import active_recording, continue_in
from ..errors import ArgumentError, DTypeError, GradientError
from ..nn import Module
from ..nn.collector import close_collectors

__all__ = ["checkpoint", "checkpoint_sequential"]

T = TypeVar("T")
_TENSOR, _COMPLEX = object(), object()  # each stands for such a tensor in the arguments


def checkpoint(
    function: Callable[..., T],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> T:
    """`function(*args, **kwargs)`, which keeps only its arguments for the backward pass, and runs again then.

    Results and gradients are unchanged. Every generator gives the same numbers both times, and if `function`
    is a module, its buffers move once. `context_fn` gives two context managers, one for each run. The other
    options are accepted for PyTorch's sake and change nothing.
    """
    if not callable(function):
        raise DTypeError(f"checkpoint: expected a function or a module, got {type(function).__name__}")
    first, second = (nullcontext(), nullcontext()) if context_fn is None else context_fn()
    if not is_grad_enabled():
        with first:
            return function(*args, **kwargs)
    inputs = _tensors_in((args, kwargs))
    rerun = _Rerun(function, (args, kwargs), inputs, second)
    start = _noted(inputs)
    with _filtering_draws(rerun.note_stream), first:
        outputs = function(*args, **kwargs)
    steps, leaves = _made_since(start, outputs)
    rerun.expect(steps)
    # The steps save the inputs and the weights instead, so the tape checks them for changes and frees them.
    weights = _noted(leaves)
    saved, versions = [*(start.saved or []), *(weights.saved or [])], [*start.versions, *weights.versions]
    for number, step in enumerate(steps):
        step.recompute = partial(rerun.saved_by, number, step.recompute)
        step.saved, step.versions = saved, versions
    return outputs


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Runs a `Sequential`, or a list of `functions`, in `segments`. Each but the last is a `checkpoint`."""
    layers = list(functions)
    if not (isinstance(segments, int) and 1 <= segments <= len(layers)):
        raise ArgumentError(
            f"checkpoint_sequential: segments must be from 1 to {len(layers)}, got {segments}"
        )
    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(_Segment(layers[start : start + size]), input)
    return _Segment(layers[last:])(input)


class _Segment:
    def __init__(self, layers: Sequence[Callable[[Any], Any]]) -> None:
        self._layers = layers

    def __call__(self, input: Any) -> Any:
        for layer in self._layers:
            input = layer(input)
        return input

    def buffers(self) -> list[Tensor]:
        return [buffer for layer in self._layers if isinstance(layer, Module) for buffer in layer.buffers()]


def _tensors_in(thing: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(lambda leaf: found.append(as_real(leaf)) if is_tensor(leaf) else leaf, thing)
    return found


def _mark_of(leaf: Any) -> Any:
    return _COMPLEX if is_complex(leaf) else _TENSOR if is_tensor(leaf) else leaf


def _unmarked(tensors: Iterator[Tensor], leaf: Any) -> Any:
    return from_pairs(next(tensors)) if leaf is _COMPLEX else next(tensors) if leaf is _TENSOR else leaf


def _noted(tensors: Sequence[Tensor]) -> tape.GradFn:
    """A step outside every graph, for its time and for the tensors' versions."""
    return tape.GradFn("checkpoint", [], list, tensors)


def _made_since(start: tape.GradFn, outputs: Any) -> tuple[list[tape.GradFn], list[Tensor]]:
    """The steps behind `outputs` that came after `start` and saved a tensor, in order; and their leaves."""
    steps: set[tape.GradFn] = set()
    leaves: dict[Tensor, None] = {}
    pending = [tape.origin_of(each) for each in _tensors_in(outputs)]
    while pending:
        origin = pending.pop()
        if is_tensor(origin):
            leaves[origin] = None
        elif (
            isinstance(origin, tape.Result)
            and origin.grad_fn.time > start.time
            and origin.grad_fn not in steps
        ):
            steps.add(origin.grad_fn)
            pending += origin.grad_fn.parents
    saving = [step for step in steps if any(map(is_tensor, step.saved or []))]
    return sorted(saving, key=lambda step: step.time), list(leaves)


def _outline(steps: Sequence[tape.GradFn]) -> list[Any]:
    return [(step.op, [x.shape for x in step.saved or [] if is_tensor(x)]) for step in steps]


def _apart(tensor: Tensor) -> Tensor:
    """The same values. A compiler would else see that the second run repeats the first, and keep that."""
    is_fused = active_recording() or tensor._storage.backend.defers
    return barrier(tensor.detach()) if is_fused else tensor.detach()


def _filtering_draws(choose: Callable[[State], State]) -> AbstractContextManager[None]:
    return setting(state_filters, (*state_filters.get(), choose))


class _Rerun:
    """All that the first run depended on, other than its tensor arguments. It refers to no step."""

    @no_grad()
    def __init__(
        self, function: Callable[..., Any], arguments: Any, inputs: Sequence[Tensor], around: Any
    ) -> None:
        self._function, self._around = function, around
        self._arguments = map_leaves(_mark_of, arguments)
        self._needs_grad = [each.requires_grad for each in inputs]
        self._context = contextvars.copy_context()  # autocast and the recording
        self._context.run(close_collectors)
        self._streams: dict[Tensor, State] = {}  # as the first run found them, by their live key
        buffers = function.buffers() if isinstance(function, Module | _Segment) else ()
        self._buffers = [(buffer, buffer.clone(), buffer._storage.version) for buffer in buffers]
        self._outline: list[Any] = []
        self._saved: dict[int, list[Any]] = {}

    def note_stream(self, state: State) -> State:
        key, draws = state
        if key not in self._streams:
            self._streams[key] = key.clone(), draws.clone()
        return state

    def expect(self, steps: Sequence[tape.GradFn]) -> None:
        self._outline = _outline(steps)
        self._buffers = [each for each in self._buffers if each[0]._storage.version != each[2]]

    def saved_by(self, number: int, inner: Callable[..., list[Any]] | None, saved: list[Any]) -> list[Any]:
        """What a step let go of. `inner` is the same for a checkpoint inside this one."""
        if number not in self._saved:
            # The recording may have stopped since the first run, or may stop during the second.
            recording, context = active_recording(), self._context.copy()
            context.run(continue_in, recording)
            context.run(self._run, saved)
            continue_in(recording)
        found = self._saved.pop(number)
        return found if inner is None else inner(found)

    def _run(self, saved: Sequence[Tensor]) -> None:
        inputs = (
            _apart(each).requires_grad_(needed) for each, needed in zip(saved, self._needs_grad, strict=False)
        )
        args, kwargs = map_leaves(partial(_unmarked, inputs), self._arguments)
        start = _noted([])
        with self._as_before(), enable_grad(), self._around:
            steps, _ = _made_since(start, self._function(*args, **kwargs))
            if _outline(steps) != self._outline:
                raise GradientError(
                    "checkpoint: the function did other work when it ran again for the backward pass. Keep "
                    "its mode and its settings the same until backward() has been called."
                )
            self._saved = {number: step.checked() for number, step in enumerate(steps)}

    @contextmanager
    def _as_before(self) -> Iterator[None]:
        streams = {live: (key.clone(), _apart(draws).clone()) for live, (key, draws) in self._streams.items()}
        latest = [(buffer, buffer.clone()) for buffer, _, _ in self._buffers]
        try:
            for buffer, earlier, _ in self._buffers:
                buffer.copy_(earlier)
            with _filtering_draws(lambda state: streams.get(state[0], state)):
                yield
        finally:
            for buffer, values in latest:
                buffer.copy_(values)
