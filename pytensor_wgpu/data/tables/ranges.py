"""Checks a new table's numbers and dates against the units and ranges that they had in training."""

from __future__ import annotations

import numpy as np

from ...errors import ArgumentError
from ..options import listing, quoted
from .cells import ColumnProfile, Table
from .columns import Column
from .dates import format_date
from .numbers import conversion, is_currency


def profile_of(column: Column, rows: np.ndarray) -> ColumnProfile:
    bounds = []
    if column.type in ("number", "date") and not column.missing[rows].all():
        values = column.values[rows]
        bounds = [float(np.nanmin(values)), float(np.nanmax(values))]
    return ColumnProfile(column.name, column.unit, bounds, column.gaps, column.meant, column.exact)


def _is_far(values: np.ndarray, bounds: list[float]) -> np.ndarray:
    """Beyond the training range by more than its width. Below it, by a factor too, as 3.5 is below 2700."""
    if not bounds:
        return np.zeros(len(values), bool)
    low, high = bounds
    width = high - low or max(1, abs(low))
    is_far = (values < low - width) | (values > high + width)
    if low > high / 50 > 0:
        is_far |= (values < low * min(0.2, low / high)) & ((values != 0) | (low > max(1, high / 4)))
    return is_far


def convert(table: Table, column: Column, trained: ColumnProfile) -> None:
    """Brings a column of numbers to the unit that it had in training, or refuses."""
    if column.missing.all():
        return
    name, row = quoted(column.name), int(column.missing.argmin())
    example, rule = table.where(column.name, row), conversion(column.unit, trained.unit)
    were_shares = trained.bounds and 0 <= trained.bounds[0] <= trained.bounds[1] <= 1
    if column.unit == "%" and not trained.unit and were_shares:
        rule = (0.01, 0)
    if rule is None and trained.unit:
        raise ArgumentError(
            f"{name} is in {quoted(column.unit)}, as with {example}, but the model was trained with "
            f"{quoted(trained.unit)}. Convert the column to {quoted(trained.unit)}."
        )
    if rule is None:
        cause = f"{name} is in {quoted(column.unit)}, and the model was trained on numbers with no unit"
        if _is_far(column.values[~column.missing], trained.bounds).mean() > 0.5:
            raise ArgumentError(
                f"{cause}, {_span(column, trained)}. Convert the likes of {example} to the unit of those, "
                "and write plain numbers."
            )
        if not is_currency(column.unit):
            table.warnings.append(f"{cause}. The unit is taken to be the same.")
    elif rule != (1, 0):
        column.values = column.values * rule[0] + rule[1]
        wanted = quoted(trained.unit) if trained.unit else "shares of 1"
        table.warnings.append(f"Converted {name} from {quoted(column.unit)} to {wanted}, as in training.")
    column.unit = trained.unit


def refuse_shares(table: Table, column: Column, trained: ColumnProfile) -> None:
    """Refuses fractions such as 0.12 in a column without a unit that was trained on percentages."""
    known = column.values[~column.missing]
    if trained.unit != "%" or not trained.bounds or not known.any() or known.min() < 0 or known.max() > 1:
        return
    if trained.bounds[0] > 1 or (trained.bounds[1] > 10 and len(np.unique(known)) > 4):
        example = table.where(column.name, int(column.missing.argmin()))
        raise ArgumentError(
            f"{quoted(column.name)} seems to hold shares of 1, such as {example}, but the model was trained "
            "with percentages. Write each as a percentage, with its % sign."
        )


def warn_of_far_values(table: Table, column: Column, trained: ColumnProfile) -> None:
    if (rows := np.flatnonzero(_is_far(column.values, trained.bounds))).size:
        others = f", like {len(rows) - 1:,} more" * (len(rows) > 1)
        table.warnings.append(
            f"{table.where(column.name, rows[0])} in the column {quoted(column.name)} is far outside the "
            f"training values, {_span(column, trained)}{others}. Check it and its unit: the model can only "
            "guess there."
        )


def warn_of_empty(table: Table, columns: list[Column]) -> None:
    if names := [column.name for column in columns if column.missing.all()]:
        table.warnings.append(
            f"{listing(names, 12)} {'are' if len(names) > 1 else 'is'} wholly empty, so the model does "
            f"without {'them' if len(names) > 1 else 'it'}."
        )


def _span(column: Column, trained: ColumnProfile) -> str:
    low, high = (format_date(each) if column.type == "date" else f"{each:.7g}" for each in trained.bounds)
    return f"from {low} to {high} {trained.unit}".strip()
