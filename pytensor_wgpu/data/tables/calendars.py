"""When a series' steps fall: at even intervals, at set times of the week, or on set days of the month."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from ...errors import ArgumentError
from .dates import DAY

WEEK, MONTH = 7 * DAY, 365.2425 / 12 * DAY
_MONDAY = 4 * DAY  # 1970 began on a Thursday
_LAST_DAY = 31
_MAX_PAIRS = 50_000
_MAX_SLOTS = WEEK // 60
_JITTER = 0.12  # of a step


@dataclass(frozen=True)
class Calendar:
    """`step` is the usual interval, and it is all that an evenly spaced series needs.

    With `slots`, steps fall at those seconds after Monday's midnight. With `months`, they fall on `days`
    of every so many months; a day that is not among `weekdays` (0 is Monday) rolls forward or back to one.
    """

    step: float
    slots: list[float] = field(default_factory=list)
    months: int = 0
    days: list[int] = field(default_factory=list)
    weekdays: list[int] = field(default_factory=list)
    rolls_back: bool = False

    def __post_init__(self) -> None:
        if bool(self.months) != bool(self.days) or not set(self.weekdays) <= set(range(7)):
            raise ArgumentError("the saved preprocessing is damaged: its calendar has no valid days")

    @classmethod
    def fit(cls, before: np.ndarray, after: np.ndarray, is_dated: bool) -> Calendar:
        """From pairs of consecutive times: the simplest calendar that gets the most of them right."""
        before, after = before[-_MAX_PAIRS:], after[-_MAX_PAIRS:]
        if not len(before):
            return cls(float(DAY if is_dated else 1))
        steps = np.sort(after - before)
        step = float(steps[(len(steps) - 1) // 2])
        if not is_dated:  # the mean undoes the rounding of decimal years
            return cls(float(steps[abs(steps / step - 1) < _JITTER].mean()))
        times = np.union1d(before, after)
        candidates = [*_monthly(times, step), cls(step), *_weekly(times, step)]
        return min(candidates, key=lambda each: each.misses(before, after))

    @property
    def season(self) -> int:
        """The steps in a day, a week or a year of dates, whichever is the first to hold several."""
        if self.months:
            return max(1, 12 * len(self.days) // self.months)
        if self.slots and self.step < WEEK:
            days = len({slot // DAY for slot in self.slots}) if self.step < DAY else 1
            return len(self.slots) // days
        return max(
            1, round((DAY if self.step < DAY else WEEK if self.step < WEEK else 12 * MONTH) / self.step)
        )

    def misses(self, before: np.ndarray, after: np.ndarray) -> int:
        errors = abs(self.later(before, 1) - after)
        return int((errors > min(_JITTER * self.step, DAY / 2)).sum())

    def regular_share(self, before: np.ndarray, after: np.ndarray) -> float:
        """The share of steps that come about when they are due."""
        return float((abs(self.later(before, 1) - after) < _JITTER * self.step).mean())

    def later(self, times: np.ndarray, steps: Any) -> np.ndarray:
        """The times so many steps on. Dates are seconds on the local clock."""
        if self.months:
            month, day = _month_and_day(times)
            nearest = abs(day[..., None] - np.array(self.days)).argmin(-1)
            turns, place = np.divmod(nearest + steps, len(self.days))
            month = month + turns * self.months
            first, following = (each.astype("datetime64[D]") for each in (month, month + 1))
            dates = np.minimum(first + np.array(self.days)[place], following) - 1
            if self.weekdays:
                mask = [each in self.weekdays for each in range(7)]
                dates = np.busday_offset(dates, 0, "backward" if self.rolls_back else "forward", mask)
            return dates.astype(float) * DAY + times % DAY
        if self.slots:  # a step that a holiday brought forward counts as the one that was due
            week, within = np.divmod(times - _MONDAY + self.step / 4, WEEK)
            turns, place = np.divmod(
                np.searchsorted(self.slots, within, "right") - 1 + steps, len(self.slots)
            )
            return _MONDAY + (week + turns) * WEEK + np.array(self.slots)[place]
        return times + steps * self.step


def _month_and_day(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dates = (times // DAY).astype(np.int64).astype("datetime64[D]")
    month = dates.astype("datetime64[M]")
    return month, (dates - month).astype(int) + 1


def _weekdays(times: np.ndarray) -> np.ndarray:
    return ((times - _MONDAY) % WEEK // DAY).astype(int)


def _monthly(times: np.ndarray, step: float) -> Iterator[Calendar]:
    if not (12 * DAY <= step <= 19 * DAY or step >= 25 * DAY):
        return
    months, day = max(1, round(step / MONTH)), _month_and_day(times)[1]
    ends = _month_and_day(times + DAY)[1] == 1
    usual = np.argsort(-np.bincount(np.where(ends, _LAST_DAY, day)), kind="stable").tolist()
    if step < 25 * DAY:
        choices = [sorted(usual[:2]), [1, 15], [15, _LAST_DAY]]
    else:
        choices = [[each] for each in dict.fromkeys([usual[0], int(day.min()), int(day.max()), _LAST_DAY])]
    yield from (Calendar(step, months=months, days=days) for days in choices)
    # Business days, or one weekday: the third Friday is the 15th, rolled forward to a Friday.
    weekday = int(np.bincount(_weekdays(times)).argmax())
    for days, weekdays, back in product(choices, ([0, 1, 2, 3, 4], [weekday]), (False, True)):
        if len(times) >= 5:
            yield Calendar(step, months=months, days=days, weekdays=weekdays, rolls_back=back)


def _weekly(times: np.ndarray, step: float) -> Iterator[Calendar]:
    if not 60 <= step <= WEEK:
        return
    times = times - _MONDAY
    tries = []
    if step <= DAY:  # too short a series to show its week still shows its hours
        hours = _usual_slots(times, DAY) if np.ptp(times) > DAY else np.zeros(0)
        tries += [(DAY * np.arange(days)[:, None] + hours).ravel() for days in (7, 5)]
    if np.ptp(times) >= 2 * WEEK - 3 * DAY:
        tries.append(_usual_slots(times, WEEK))
    yield from (Calendar(step, slots.tolist()) for slots in tries if 0 < len(slots) <= _MAX_SLOTS)


def _usual_slots(times: np.ndarray, period: int) -> np.ndarray:
    """The times within a period that often have a step. A holiday removes none, and a stray row adds none."""
    slots, seen = np.unique(times % period, return_counts=True)
    shares = seen / ((times[-1] - slots) // period - np.ceil((times[0] - slots) / period) + 1).clip(1)
    return slots[shares >= 0.3 * shares.max()] if seen.max() > 1 else slots[:0]
