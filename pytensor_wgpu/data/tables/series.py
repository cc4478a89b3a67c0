"""Time series from tables: rows in time order, cut into windows, with the latest held out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ArgumentError, ShapeError
from ..dataset import Dataset
from ..options import Options, quoted
from ..preprocessor import Encoded, Supervised
from ..request import Request
from ..scaling import Scaling, Targets
from ..sources import File, hash_files
from ..splits import Windows
from .cells import Table
from .columns import Column
from .dates import DAY, format_date
from .numbers import plain
from .preprocessing import columns_of
from .reading import read_table, typed_table
from .roles import task_for
from .survey import Survey

_WINDOW, _HORIZON = 96, 24
_FEWEST_ROWS = 50  # to be taken for a series unasked
_MONTH = 365.2425 / 12 * DAY


@dataclass(frozen=True)
class SeriesPreprocessor(Supervised):
    """`time` names the column that orders the rows, if one does; `step` is its usual increase."""

    kind = "series"

    habits: Options
    channels: list[str]
    scaling: Scaling
    window: int
    horizon: int
    time: str | None
    time_type: str
    step: float

    def fields(self) -> list[dict[str, Any]]:
        pairs = zip(self.channels, self.scaling.mean, strict=True)
        return [{"name": name, "type": "number", "example": f"{mean:.6g}"} for name, mean in pairs]

    def encode(self, value: Any) -> np.ndarray:
        """From the latest steps: a list of rows, or an array (steps, channels) in the data's own units."""
        if isinstance(value, np.ndarray):
            if value.shape[1:] != (len(self.channels),):
                raise ShapeError(
                    f"encode: expected the shape (steps, {len(self.channels)}), got {value.shape}"
                )
            value = [dict(zip(self.channels, row, strict=True)) for row in value[-self.window :].tolist()]
        return self.ordered(typed_table(value), Options(), self.window)[0][None, -self.window :]

    def decode(self, outputs: np.ndarray) -> dict[str, list[Any]]:
        """A row for each step ahead, one forecast after another."""
        return self.targets.decode(np.reshape(outputs, (-1, len(self.targets.names))))

    def windows(self, values: np.ndarray) -> Windows:
        return Windows(values, self.window, self.horizon, tuple(map(self.channels.index, self.targets.names)))

    def ordered(self, table: Table, options: Options, needed: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Scaled values (T, C) and their times, from a new table."""
        timed = {self.time: self.time_type} if self.time and table.match(self.time) else {}
        columns = columns_of(table, options, self.habits, dict.fromkeys(self.channels, "number") | timed)
        time = columns.pop() if timed else None
        rows = _in_time_order(table, time)
        if len(rows) < needed:
            raise ArgumentError(
                f"{quoted(table.name)} has {len(rows):,} steps, and the model needs {needed:,}"
            )
        values = _filled(np.stack([column.values[rows] for column in columns], 1))
        return self.scaling.apply(values), time.values[rows] if time else None

    def _read(self, files: list[File], options: Options) -> Encoded:
        table = read_table(files, options, self.channels)
        values, times = self.ordered(table, options, self.window)
        keys: dict[str, list[Any]] = {"step": list(range(1, self.horizon + 1))}
        if self.time and times is not None:
            keys[self.time] = [self._later(float(times[-1]), steps) for steps in keys["step"]]
        return Encoded(values[None, -self.window :], keys, table.warnings)

    def _examples(self, files: list[File], options: Options, warnings: list[str]) -> Windows:
        table = read_table(files, options, self.channels)
        values = self.ordered(table, options, self.window + self.horizon)[0]
        warnings += table.warnings
        return self.windows(values)

    def _later(self, time: float, steps: int) -> str:
        if self.time_type != "date":
            return plain(round(time + steps * self.step, 9))
        months = round(self.step / _MONTH)
        if not months or abs(self.step - months * _MONTH) > 2 * DAY:
            return format_date(time + steps * self.step)
        # Months differ in length. Counting from the next day keeps a month's last day its last.
        tomorrow = np.datetime64(int(time + DAY), "s")
        month = tomorrow.astype("datetime64[M]")
        return format_date((month + months * steps + (tomorrow - month)).astype(float) - DAY)


def is_series(survey: Survey, options: Options) -> bool:
    if options.task is not None:
        return options.task == "forecast"
    if options.time or options.window or options.horizon:
        return True
    amounts = survey.targets and all(target.type == "number" for target in survey.targets)
    time = _evenly_spaced(survey)
    return bool(
        amounts and time and len(survey.table) >= _FEWEST_ROWS and task_for(survey.targets) == "regression"
    )


def _evenly_spaced(survey: Survey) -> Column | None:
    """The first date column that runs one way, mostly in equal steps. Weekends may be missing."""
    for column in survey.columns.values():
        if column.type == "date" and column.missing.mean() < 0.02 and len(column.values) > 2:
            steps = np.diff(column.values[~column.missing])
            usual = np.median(steps)
            if usual and (steps * usual > 0).mean() > 0.98 and (abs(steps / usual - 1) < 0.12).mean() > 0.7:
                return column
    return None


def _time_column(survey: Survey, options: Options) -> Column | None:
    if options.time is None:
        return _evenly_spaced(survey) or next((c for c in survey.columns.values() if c.type == "date"), None)
    name = survey.table.find(options.time, "the option time")
    column = survey.columns.get(name)
    if name in survey.target_names:
        raise ArgumentError(f"{quoted(name)} cannot be both the time and the target; name another target")
    return column if column and column.type in ("date", "number") else survey.retype(name, "date")


def _in_time_order(table: Table, time: Column | None) -> np.ndarray:
    if time is None:
        return np.arange(len(table))
    rows = np.flatnonzero(~time.missing)
    rows = rows[np.argsort(time.values[rows], kind="stable")]
    steps, name = np.diff(time.values[rows]), quoted(time.name)
    if len(rows) < len(table):
        table.warnings.append(f"Left out {len(table) - len(rows):,} rows with no {name}.")
    if (repeats := np.flatnonzero(steps == 0)).size:
        first = table.where(time.name, rows[repeats[0] + 1])
        if repeats.size > max(2, 0.05 * len(rows)):
            raise ArgumentError(
                f"{name} repeats {repeats.size:,} times, as with {first}, so there may be several series. "
                "Give one at a time, or set the option task to regression."
            )
        table.warnings.append(f"{name} repeats, as with {first}; each row counts as a step.")
    if steps.size and (gaps := np.flatnonzero(steps > 1.5 * np.median(steps))).size:
        first = table.where(time.name, rows[gaps[0] + 1])
        table.warnings.append(
            f"{name} has {gaps.size:,} gaps, the first before {first}; each row counts as a step."
        )
    return rows


def _filled(values: np.ndarray) -> np.ndarray:
    """A gap takes the last value before it, since a later one would tell the future."""
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))[:, None]), axis=0)
    return np.take_along_axis(values, latest, axis=0)


def series_dataset(request: Request, survey: Survey, files: list[File], val_files: list[File]) -> Dataset:
    options, table = request.options, survey.table
    survey.announce_target(options)
    time = _time_column(survey, options)
    rows = _in_time_order(table, time)
    held = 0 if val_files else max(1, round(len(rows) * (options.val_share or 0.2)))
    cut = len(rows) - held
    fitted = request.reused(SeriesPreprocessor) or _fit(survey, options, time, rows[:cut], held)
    if cut < fitted.window + fitted.horizon or 0 < held < fitted.horizon:
        raise ArgumentError(
            f"{quoted(request.name)} has {cut:,} steps to train on and {held:,} to validate on, too few for "
            f"a window of {fitted.window} and a horizon of {fitted.horizon}. Lower those options."
        )
    columns = [survey.columns[table.find(name, "the model")] for name in fitted.channels]
    values = fitted.scaling.apply(_filled(np.stack([column.values[rows] for column in columns], 1)))
    # A validation window may look back into the training steps; all that it forecasts lies after them.
    later = (
        fitted._examples(val_files, options, table.warnings)
        if val_files
        else fitted.windows(values[cut - fitted.window :])
    )
    details = survey.report(
        dict.fromkeys(fitted.channels, "input") | ({time.name: "time"} if time else {})
    ) | {
        "time": fitted.time,
        "step": fitted.step,
        "window": fitted.window,
        "horizon": fitted.horizon,
        "channels": fitted.channels,
        "split": "a separate file" if val_files else f"in time order: the last {held:,} steps are held out",
    }
    train, digest = fitted.windows(values[:cut]), hash_files(files + val_files)
    return Dataset(request.name, "forecast", train, later, fitted, digest, survey.warnings(), details)


def _fit(
    survey: Survey, options: Options, time: Column | None, rows: np.ndarray, held: int
) -> SeriesPreprocessor:
    for target in survey.targets:
        if (target if target.type == "number" else survey.retype(target.name, "number")).missing[rows].all():
            raise ArgumentError(f"the target {quoted(target.name)} has no values to train on")
    inputs = [column for column in survey.inputs() if column is not time]
    survey.unused |= {each.name: "a series takes only numbers" for each in inputs if each.type != "number"}
    channels = [
        name for name, column in survey.columns.items() if name not in survey.unused and column is not time
    ]
    scaling = Scaling.fit(np.stack([survey.columns[name].values[rows] for name in channels], 1))
    places = [channels.index(name) for name in survey.target_names]
    of_targets = Scaling([scaling.mean[at] for at in places], [scaling.deviation[at] for at in places])
    window = options.window or max(1, min(_WINDOW, len(rows) // 5))
    horizon = options.horizon or max(1, min(_HORIZON, window // 4, (held or len(rows)) // 3))
    step = float(np.median(np.diff(time.values[rows]))) if time and len(rows) > 1 else 1.0
    time_name, time_type = (time.name, time.type) if time else (None, "number")
    targets = Targets(survey.target_names, scaling=of_targets)
    return SeriesPreprocessor(
        targets, survey.habits(), channels, scaling, window, horizon, time_name, time_type, step
    )
