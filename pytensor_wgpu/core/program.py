"""One recording of a function, lowered for its device and ready to be replayed."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.select import default_backend
from ..errors import CompileError, GradientError
from ..ir.graph import Graph, Operand, Value
from . import tape
from .dispatch import alias, operand, packed, readable, wrap, write
from .expansion import expand
from .grad_mode import no_grad
from .nested import map_leaves
from .pending import settle
from .recording import Recording, grad_home, placement, recording_into
from .storage import Storage
from .tensor import Tensor


class _ResultSlot:
    """Stands for a tensor in the function's result."""

    def __init__(self, position: int, shape: tuple[int, ...], requires_grad: bool) -> None:
        self.position, self.shape, self.requires_grad = position, shape, requires_grad


class Program:
    """Records `call(stand_ins)`, where the stand-ins replace `arguments`. Nothing runs until `replay`."""

    def __init__(self, call: Callable[[list[Tensor]], Any], arguments: Sequence[Tensor]) -> None:
        self._recording = recording = Recording()
        self._results: list[Value] = []
        with recording_into(recording):
            inputs = self._record(call, arguments)
            # Tensors that the function kept somewhere get their values from the first replay.
            if recording.made:
                gc.collect()
            self._kept = {storage: self._add_result(storage.data) for storage in recording.made}
            writes = self._state_writes()
        self._watched = [(x, seen) for weak, seen in recording.watched.values() if (x := weak()) is not None]
        self.is_reusable = not self._kept
        self._backend = recording.backend or default_backend()
        self.graph = Graph(inputs, list(recording.initial.values()), recording.nodes, self._results, writes)
        self.graph = self.graph.without_dead_nodes()
        self._written = [storage for storage, value in recording.initial.items() if value in writes]
        graph, constants = expand(self.graph, self._backend)
        self._plan = self._backend.lower(
            graph, [storage.memory for storage in [*recording.initial, *constants]]
        )

    def _record(self, call: Callable[[list[Tensor]], Any], arguments: Sequence[Tensor]) -> list[Value]:
        """Every tensor made here must be gone when this returns, or it counts as kept by the function."""
        recording = self._recording
        inputs = [Value(tuple(each.shape), each.dtype) for each in arguments]
        stand_ins = [
            wrap(recording.new_storage(each._storage.backend, value)).requires_grad_(each.requires_grad)
            for each, value in zip(arguments, inputs, strict=True)
        ]
        returned = call(stand_ins)
        with no_grad():
            self._template = map_leaves(self._slot_for, returned)
            self._changed_arguments = {
                n: self._add_tensor(each)
                for n, each in enumerate(stand_ins)
                if each._storage.data is not inputs[n]
            }
            self._argument_grads = {
                n: self._add_tensor(each.grad) for n, each in enumerate(stand_ins) if each.grad is not None
            }
            self._keep_grads()
            self._gate = None if recording.gate is None else operand(packed(recording.gate.bool().view(())))
        recording.gate = None
        return inputs

    def _add_result(self, value: Value) -> int:
        self._results.append(value)
        return len(self._results) - 1

    def _add_tensor(self, tensor: Tensor) -> int:
        return self._add_result(operand(packed(tensor)).value)

    def _slot_for(self, thing: Any) -> Any:
        if not isinstance(thing, Tensor):
            return thing
        return _ResultSlot(self._add_tensor(thing), tuple(thing.shape), thing.requires_grad)

    def _keep_grads(self) -> None:
        """Makes each `.grad` that was set a write to that tensor's home."""
        recording = self._recording
        finals = {}
        for leaf, gradient in recording.grads_set.items():
            if gradient is not None:
                finals[leaf] = operand(
                    packed(gradient) if gradient._storage.is_symbolic else gradient.clone()
                ).value
                recording.grads_set[leaf] = grad_home(leaf)
        for leaf, value in finals.items():
            recording.overwrite(grad_home(leaf)._storage, value)
        recording.ungated.update(
            grad_home(leaf)._storage
            for leaf in [*finals, *recording.grads_read]
            if leaf._grad_home is not None
        )

    def _state_writes(self) -> dict[Value, Value]:
        recording, writes = self._recording, {}
        for storage, old in recording.initial.items():
            new = recording.latest[storage]
            if new is old:
                continue
            if self._gate and storage not in recording.ungated:
                layout = old.whole().layout
                choices = [
                    Operand(self._gate.value, self._gate.layout.expanded(old.shape)),
                    Operand(new, layout),
                    old.whole(),
                ]
                (new,) = recording.add("where", choices, {}, [(old.shape, old.dtype)])
            writes[old] = new
        return writes

    def still_holds(self) -> bool:
        """Whether all that the recording assumed of the world outside is still so."""
        recording = self._recording
        if any(placement(tensor) != seen for tensor, seen in self._watched):
            return False
        for probe, seen in recording.guards.values():
            now = probe()
            if now is not seen and not (isinstance(now, int | float | str | tuple) and now == seen):
                return False
        return all((leaf._grad is None) == (home is None) for leaf, home in recording.grads_read.items())

    def replay(self, arguments: Sequence[Tensor]) -> Any:
        recording = self._recording
        self._refuse_aliased_writes(arguments)
        for callback in recording.before_replay:
            callback()
        for leaf, home in recording.grads_read.items():
            if home is not None and leaf._grad is not None and leaf._grad is not home:
                write(home, leaf._grad)
                leaf._grad = home
        settle(recording.initial)
        memories = self._plan.run([readable(each) for each in arguments])

        for storage in self._written:
            storage.version += 1
        for leaf, gradient in recording.grads_set.items():
            leaf._grad = gradient
        for storage, position in self._kept.items():
            storage.data = memories[position]
        made = [wrap(Storage(self._backend, memory)) for memory in memories]
        for n, position in self._changed_arguments.items():
            write(arguments[n], alias(made[position]).view(arguments[n].shape))
        if self._argument_grads:
            grads = self._argument_grads.items()
            tape.backward(
                [tape.seed_for("compile", arguments[n], made[at].view(arguments[n].shape)) for n, at in grads]
            )
        for callback in recording.after_replay:
            callback()
        return map_leaves(
            lambda slot: _filled(slot, made) if isinstance(slot, _ResultSlot) else slot, self._template
        )

    def _refuse_aliased_writes(self, arguments: Sequence[Tensor]) -> None:
        """Arguments are copied in, so a write would go unseen through a second name for the same memory."""
        storages = [each._storage for each in arguments]
        for n, storage in enumerate(storages):
            if n in self._changed_arguments and arguments[n]._layout.repeats:
                raise CompileError(
                    "a compiled function writes to an expanded argument, whose elements share memory; "
                    "pass a clone()"
                )
            is_state = storage in self._recording.initial
            is_shared = is_state or storages.count(storage) > 1
            if (n in self._changed_arguments and is_shared) or (is_state and storage in self._written):
                raise CompileError(
                    "a compiled function changes a tensor in place that it also gets under another name, "
                    "as an argument. Pass a clone(), or use it under one name only."
                )


def _filled(slot: _ResultSlot, made: Sequence[Tensor]) -> Tensor:
    with no_grad():
        result = made[slot.position].view(slot.shape)
    if slot.requires_grad:
        result._source = tape.Result(tape.Step("a compiled function", [], _refuse_gradient), 0)
    return result


def _refuse_gradient(gradient: Tensor) -> list[Tensor]:
    raise GradientError(
        "backward: gradients do not flow back into a compiled function from outside. Call backward() inside "
        "it, so that the forward pass, the backward pass and the update are recorded together."
    )
