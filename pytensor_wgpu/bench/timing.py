"""Times a step by the host's clock, in this library or in PyTorch."""

from __future__ import annotations

import inspect
import time
from typing import Any

import numpy as np

from .workloads import Step


async def taken(step: Step) -> Any:
    result = step()
    return await result if inspect.isawaitable(result) else result


async def tail(result: Any) -> np.ndarray:
    """Its last values. Reading them waits for the work."""
    values = result.flatten()[-64:]
    return await values.numpy_async() if hasattr(values, "numpy_async") else values.cpu().numpy()


async def milliseconds(step: Step, seconds: float) -> float:
    """Doubles the steps in a sample until the wait for its result hardly counts; the better of two such."""

    async def sample(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            result = await taken(step)
        await tail(result)
        return time.perf_counter() - start

    await sample(1)
    steps = 1
    while (length := await sample(steps)) < seconds / 3:
        steps *= 2
    return 1e3 * min(length, await sample(steps)) / steps
