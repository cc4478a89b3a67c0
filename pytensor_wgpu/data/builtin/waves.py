"""An hourly series with a daily and a weekly rhythm, and weather that drives demand some hours later."""

from __future__ import annotations

import numpy as np

from ..draws import Draws

_LAG = 6  # hours


def waves_csv(draws: Draws, size: int, noise: float) -> bytes:
    hours, (gusts, jitter) = np.arange(size + _LAG), draws.normal(2, size + _LAG)
    # Whole numbers add up exactly in any order, so the series is the same on every machine.
    weather = np.convolve(np.round(100 * gusts), np.arange(72.0, 0, -1))[: len(hours)] / 35_000
    temperature = 12 + 4 * np.sin(2 * np.pi * (hours - 9) / 24) + 3 * weather
    rhythm = 8 * np.sin(2 * np.pi * hours / 12) + 10 * np.sin(2 * np.pi * hours / 168)
    demand = 80 + (rhythm + 20 * noise * jitter)[_LAG:] - 2 * temperature[:-_LAG]
    times = (np.datetime64("2024-01-01T00:00") + 60 * hours[:size]).astype(str)
    rows = (
        f"{row[0]},{row[1]:.2f},{row[2]:.2f}\n" for row in zip(times, temperature[_LAG:], demand, strict=True)
    )
    return ("time,temperature,demand\n" + "".join(rows)).encode()
