"""Compiled functions that compute their results and write nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core import Tensor
from ..core.compile import Compiled, Options
from ..core.grad_mode import enable_grad
from ..core.nested import map_leaves
from ..core.recording import active_recording


def dry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `function` without its writes to weights, moments, buffers, gradients and random counters.

    Inside, what follows a write does see it, so a function can take an optimizer's step and measure it.
    """

    def without_writes(*arguments: Any) -> Any:
        with enable_grad():
            result = function(*arguments)
        # Copies, since a weight itself would show none of the writes.
        result = map_leaves(lambda x: x.detach().clone() if isinstance(x, Tensor) else x, result)
        recording = active_recording()
        assert recording is not None
        recording.latest.update(recording.initial)
        recording.grads_set.clear()
        recording.after_replay.clear()
        recording.gate = None
        return result

    return Compiled(without_writes, Options(fullgraph=True, is_atomic=True, always_records=True))
