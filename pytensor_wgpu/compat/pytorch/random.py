"""`torch.random`: the state of the default generator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...core.generator import default_generator, manual_seed
from ...core.tensor import Tensor

__all__ = ["manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state", "fork_rng"]


def seed() -> int:
    return default_generator().seed()


def initial_seed() -> int:
    return default_generator().initial_seed()


def get_rng_state(device: Any = None) -> Tensor:
    return default_generator().get_state()


def set_rng_state(new_state: Tensor, device: Any = None) -> None:
    default_generator().set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for state in new_states:
        set_rng_state(state)


@contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """After the block, draws go on as if it had not run."""
    if not enabled:
        yield
        return
    with default_generator().preserved():
        yield
