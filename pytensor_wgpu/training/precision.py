"""Steps in half precision: activations in float16, and a scaled loss so that small gradients survive."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..amp import GradScaler
from ..core import Tensor
from ..core.precision import autocast
from ..optim import Optimizer

# Lower and quicker to grow than PyTorch's, so that a short run does not spend its first steps overflowing.
FIRST_SCALE, GROWTH_INTERVAL = 2.0**12, 500


class Precision:
    """In float32, each method does nothing."""

    def __init__(self, name: str) -> None:
        self.is_half = name == "float16"
        self._scaler = GradScaler(
            init_scale=FIRST_SCALE, growth_interval=GROWTH_INTERVAL, enabled=self.is_half
        )

    def forward(self) -> AbstractContextManager[Any]:
        return autocast() if self.is_half else nullcontext()

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def unscale(self, optimizer: Optimizer) -> Tensor | bool:
        """Gives whether the scale was above 1: gradients that overflowed are then no sign of divergence."""
        is_scaled_up = self.is_half and self._scaler.state_dict()["scale"] > 1
        self._scaler.unscale_(optimizer)
        self._scaler.update()
        return is_scaled_up

    def state(self) -> dict[str, Any]:
        return {"scaler": self._scaler.state_dict()} if self.is_half else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._scaler.load_state_dict(state.get("scaler") or {"scale": FIRST_SCALE, "_growth_tracker": 0})
