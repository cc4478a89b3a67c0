"""A diffusion's noise schedule: how a sample is drowned in steps, and how one step is undone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...core import Tensor
from ...core.ops.creation import tensor
from ...core.ops.random import randn_like
from ..layer import Layer

Betas = Literal["cosine", "linear"] | Sequence[float]


class NoiseSchedule(Layer):
    """Step j of 1 to `steps` adds a variance `beta[j - 1]`, and leaves `kept[j] = prod(1 - beta[:j])` of the
    signal's.

    With "cosine", `kept[j] = cos²(π/2 * j / (steps + 1))`. With "linear", `-log(1 - beta)` rises evenly, as
    in DDPM's 1,000 steps whatever `steps` is. Or list the betas.
    """

    def __init__(self, steps: int, betas: Betas) -> None:
        time = np.arange(steps + 1) / (steps + 1)
        if betas == "cosine":
            self.kept = np.cos(math.pi / 2 * time) ** 2
        elif betas == "linear":
            self.kept = np.exp(-0.1 * time - 9.95 * time**2)
        else:
            self.kept = np.cumprod([1.0, *(1 - np.array(betas, np.float64))])
        self.beta = 1 - self.kept[1:] / self.kept[:-1]
        self.register_buffer("shares", tensor(np.sqrt([self.kept, 1 - self.kept]).T), persistent=False)

    def add(self, clean: Tensor, step: Tensor, noise: Tensor) -> Tensor:
        """`sqrt(kept[j]) * clean + sqrt(1 - kept[j]) * noise`, with a step j for each row of the batch."""
        shares = self.shares.index_select(0, step).view(-1, *[1] * (clean.ndim - 1), 2)
        return shares[..., 0] * clean + shares[..., 1] * noise

    def undo(self, x: Tensor, step: int, noise: Tensor) -> Tensor:
        """Draws the sample of the step before, given an estimate of the `noise` in x. The last adds none."""
        beta, kept, kept_before = map(float, (self.beta[step - 1], self.kept[step], self.kept[step - 1]))
        mean = (x - beta / math.sqrt(1 - kept) * noise) / math.sqrt(1 - beta)
        return mean + math.sqrt(beta * (1 - kept_before) / (1 - kept)) * randn_like(x) if step > 1 else mean
