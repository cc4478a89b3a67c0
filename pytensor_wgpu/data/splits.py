"""The three forms that examples come in. Each has a length, and `take` gives a batch by index."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

IGNORE = -100  # a target that no loss counts: cross_entropy's default ignore_index


@dataclass(frozen=True, eq=False)
class Examples:
    """Ready arrays, float32 or int32, an example to a row. The 2-D sets also keep their `points`."""

    inputs: np.ndarray
    targets: np.ndarray
    points: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs[indices], self.targets[indices]


@dataclass(frozen=True, eq=False)
class Windows:
    """A float32 series (T, C). Example i is `window` steps from i, then `horizon` steps of some channels."""

    values: np.ndarray
    window: int
    horizon: int
    target_channels: tuple[int, ...]

    def __len__(self) -> int:
        return max(0, len(self.values) - self.window - self.horizon + 1)

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.asarray(indices)[:, None]
        ahead = starts + self.window + np.arange(self.horizon)
        targets = self.values[ahead[..., None], list(self.target_channels)]  # (B, horizon, K)
        return self.values[starts + np.arange(self.window)], targets


@dataclass(frozen=True, eq=False)
class TokenStream:
    """Unsigned tokens, often memory-mapped. Example i is `context` tokens from i, and the same one later."""

    tokens: np.ndarray
    context: int

    def __len__(self) -> int:
        return max(0, len(self.tokens) - self.context)

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        runs = np.asarray(self.tokens[np.asarray(indices)[:, None] + np.arange(self.context + 1)])
        return runs[:, :-1].astype(np.int32), runs[:, 1:].astype(np.int32)


Split = Examples | Windows | TokenStream
