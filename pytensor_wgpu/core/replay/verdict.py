"""After a call has been recorded: whether a replay would do the same, and under which guards."""

from __future__ import annotations

import gc
from typing import Any

from ..guard import Guard
from ..recording import placement
from ..tensor import Tensor
from .arguments import Arguments
from .call_recording import CallRecording
from .gradients import refusal_for_gradients
from .ownership import held_only_by
from .results import leaves_of, refusal_for_results


class Verdict:
    """`returned` is a list that holds the call's result, to which nothing else of ours may refer."""

    def __init__(self, recording: CallRecording, arguments: Arguments, returned: list[Any]) -> None:
        assert recording.reads is not None
        self._recording, self._reads = recording, recording.reads
        self._reads.find_cells()
        self.private = self._find_private(returned)  # ids of what the call made, and nothing outside holds
        if self._keeps_tensor():
            gc.collect()  # it may lie in a cycle that nothing holds
            self.private = self._find_private(returned)
        self.guards = self._outside_guards(arguments)
        self.refusal = (
            self._for_state()
            or self._for_tensors()
            or self._for_results(arguments, returned[0])
            or self._for_schedules()
        )
        self.guards += [each for each in recording.guards.values() if id(each.owner) not in self.private]

    def _outside_guards(self, arguments: Arguments) -> list[Guard]:
        """The key covers the containers among the arguments, unless the function has another way to them."""
        guards = [each for each in self._reads.guards.values() if id(each.owner) not in self.private]
        covered = {id(x) for each in arguments.containers for x in (each, getattr(each, "__dict__", each))}
        seen = [each.seen for each in guards if id(each.owner) not in covered]
        if any(id(x) in covered for each in seen for x in (each if type(each) is tuple else [each])):
            covered = set()
        return [each for each in guards if id(each.owner) not in covered and type(each.owner) is not tuple]

    def _find_private(self, returned: list[Any]) -> set[int]:
        return held_only_by(returned, *self._recording.own_references())

    def _keeps_tensor(self) -> bool:
        gate = self._recording.gate
        spared = {id(each.storage) for each in self._recording.stand_ins} | {
            gate is None or id(gate._storage)
        }
        return any(id(each) not in self.private and id(each) not in spared for each in self._recording.made)

    def _for_state(self) -> str | None:
        for guard in self.guards:
            if not _holds(guard):
                return f"it changes `{guard.name}`"
        return next((why for key, why in self._reads.unguardable.items() if key not in self.private), None)

    def _for_tensors(self) -> str | None:
        recording = self._recording
        if self._keeps_tensor() or any(id(each.storage) not in self.private for each in recording.stand_ins):
            return "it keeps a tensor that it made or was given"
        if any(each.changed_attributes() for each in recording.stand_ins):
            return "it changes an attribute of a tensor argument, or the argument has attributes of its own"
        for tensor in self.outside_tensors():
            if placement(tensor) != recording.watched[id(tensor)][1]:
                return "it changes a tensor's hooks, its `requires_grad` or its place in autograd"
            if tensor._base is None and tensor._source is not None:
                return "it uses a tensor through which a gradient may flow back"
        return None

    def outside_tensors(self) -> list[Tensor]:
        watched = (weak() for weak, _ in self._recording.watched.values())
        return [each for each in watched if each is not None and id(each) not in self.private]

    def _for_results(self, arguments: Arguments, returned: Any) -> str | None:
        recording = self._recording
        leaves = list(leaves_of(returned, self.private))
        if not {id(each) for each in arguments.containers}.isdisjoint(map(id, leaves)):
            return "it returns a container that it was given"
        leaves += [x for leaf, x in recording.grads_set.items() if x is not recording.grads_read.get(leaf)]
        reached = {x._storage for x in [*leaves, *self.outside_tensors()] if isinstance(x, Tensor)}
        reached |= {each._storage for each in arguments.tensors}
        return refusal_for_gradients(recording, reached) or refusal_for_results(leaves, self.private)

    def _for_schedules(self) -> str | None:
        changed = self._recording.changed_by_replays
        owners = {owner for owner, _ in changed}
        for guard in [*self.guards, *self._recording.guards.values()]:
            owner = id(guard.owner)
            if owner in owners and (not isinstance(guard.key, str) or (owner, guard.key) in changed):
                return f"it reads `{guard.name}`, which its scheduler changes"
        return None


def _holds(guard: Guard) -> bool:
    try:
        return guard.holds()
    except Exception:  # the state has changed so much that the probe no longer applies
        return False
