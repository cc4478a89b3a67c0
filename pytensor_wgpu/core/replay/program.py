"""One recording of a function, lowered for its device and ready to be replayed."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ...backends.select import default_backend
from ...ir.graph import Graph
from ..dispatch import owns_storage, readable, wrap
from ..grad_mode import no_grad
from ..guard import Guards
from ..pending import settle
from ..recording import placement, recording_into
from ..storage import Storage
from ..tensor import Tensor
from .call_recording import CallRecording, lower
from .gradients import Gradients, leave_homes
from .results import Results, leaves_of
from .stand_ins import span_of, write_argument
from .verdict import Verdict


class Program:
    """Nothing runs until `replay`. `on_death` is called when an object that it depends on is gone."""

    def __init__(
        self, recording: CallRecording, verdict: Verdict, returned: Any, on_death: Callable[[Any], None]
    ) -> None:
        self._backend = recording.backend or default_backend()
        self._watched = [recording.watched[id(each)] for each in verdict.outside_tensors()]
        self.guards = Guards(verdict.guards, on_death)
        self._before, self._after = recording.before_replay, recording.after_replay
        self._callbacks_run = recording.callbacks_run  # by the call that was recorded
        own, shared = _sorted_gradients(recording, list(leaves_of(returned, verdict.private)))
        self._shared_grads = list(map(weakref.ref, shared))
        with recording_into(recording), no_grad():
            results = Results((returned, *shared.values()), verdict.private, recording.stand_ins)
            self._build = results.build
            self._changed_arguments = {
                place: results.add(wrap(each.storage))
                for place, each in enumerate(recording.stand_ins)
                if each.is_written
            }
            self._gradients = Gradients(recording, own)
        writes, inputs = recording.state_writes(self._backend), [each.input for each in recording.stand_ins]
        graph = Graph(inputs, list(recording.initial.values()), recording.nodes, results.values, writes)
        self.graph = graph.without_dead_nodes()
        self._state, self._reservation = recording.initial, recording.reservation
        self._written = {storage for storage, value in self._state.items() if value in writes}
        leave_homes(self._state)
        self._plan = lower(self.graph, self._backend, self._state)

    def first_change(self) -> str | None:
        """In words, something that the recording assumed of the world outside and that is no longer so."""
        if (name := self.guards.first_broken()) is not None:
            return f"`{name}` changed"
        for weak, seen in self._watched:
            if (tensor := weak()) is not None and placement(tensor) != seen:
                return "a tensor's `.data`, `requires_grad` or hooks changed"
        return None if self._gradients.are_as_expected() else "a `.grad` was set or cleared"

    def writes_alias(self, arguments: Sequence[Tensor]) -> bool:
        """Arguments are copied in, so a write would go unseen through a second name for the same memory."""
        storages = [each._storage for each in arguments]
        return not self._written.isdisjoint(storages) or any(
            storages[n] in self._state or storages.count(storages[n]) > 1 for n in self._changed_arguments
        )

    def replay(self, arguments: Sequence[Tensor]) -> Any:
        spans = list(map(span_of, arguments))
        skipped, self._callbacks_run = self._callbacks_run, 0
        for callback in self._before[skipped:]:
            callback()
        visitors = self._gradients.before_run()
        settle(self._state)
        made = [Storage(self._backend, each) for each in self._plan.run([readable(each) for each in spans])]
        for storage in self._written:
            storage.version += 1
        self._gradients.after_run(visitors)
        for n, place in self._changed_arguments.items():
            write_argument(spans[n], made[place])
        returned, *gradients = self._build(made, arguments, {})
        for weak, gradient in zip(self._shared_grads, gradients, strict=True):
            if (leaf := weak()) is not None:
                leaf._grad = gradient
        for callback in self._after:
            callback()
        return returned


def _sorted_gradients(
    recording: CallRecording, results: list[Any]
) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
    """The new gradients whose memory nothing else has, and the rest."""
    new = {
        leaf: gradient
        for leaf, gradient in recording.grads_set.items()
        if gradient is not None and gradient is not recording.grads_read.get(leaf)
    }
    others = [*(x for x in results if isinstance(x, Tensor)), *(each.tensor for each in recording.stand_ins)]
    sharers = Counter(each._storage for each in [*new.values(), *others])
    own = {
        leaf: x
        for leaf, x in new.items()
        if x._storage.is_symbolic and owns_storage(x) and sharers[x._storage] == 1
    }
    return own, {leaf: gradient for leaf, gradient in new.items() if leaf not in own}
