"""How tensors print their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from .ops.checks import as_int, expect_choice

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": np.inf},
}
print_options: dict[str, Any] = {}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors print: digits of `precision`, in lines of `linewidth`, with exponents if `sci_mode`.

    One of over `threshold` elements shows only `edgeitems` at each end. A `profile` sets all of these first:
    "default", "short" or "full".
    """
    expect_choice("set_printoptions", "profile", profile, (None, *_PROFILES))
    counts = {"precision": precision, "edgeitems": edgeitems, "max_line_width": linewidth}
    given: dict[str, Any] = {
        name: as_int("set_printoptions", name, each, minimum=0)
        for name, each in counts.items()
        if each is not None
    }
    if threshold is not None:
        is_float = isinstance(threshold, float)
        given["threshold"] = threshold if is_float else as_int("set_printoptions", "threshold", threshold)
    if profile is not None:
        print_options.clear()
    print_options.update(_PROFILES[profile or "default"], **given, sci_mode=sci_mode)


def values_as_text(values: np.ndarray) -> str:
    options = {"precision": 4, **print_options}
    sci_mode = options.pop("sci_mode", None)
    if sci_mode is not None:
        style = f".{options['precision']}{'e' if sci_mode else 'f'}"
        options["formatter"] = {"float_kind": lambda x: format(x, style)}
    return np.array2string(values, separator=", ", prefix="tensor(", **options)
