"""The limits that a device is opened with."""

from __future__ import annotations

from collections.abc import Mapping

from ...errors import ArgumentError, LimitError

# A browser's default for each limit that matters here, and the least that the kernels can work with.
_DEFAULT_AND_LEAST = {
    "max-storage-buffer-binding-size": (2**27, 256),
    "max-buffer-size": (2**28, 2**16),
    "max-storage-buffers-per-shader-stage": (8, 8),
    "max-compute-workgroup-storage-size": (2**14, 2**14),
    "max-compute-invocations-per-workgroup": (256, 128),
    "max-compute-workgroup-size-x": (256, 128),
    "max-compute-workgroups-per-dimension": (65535, 2**13),
    "max-texture-dimension-2d": (8192, 1),
}
LIMIT_NAMES = tuple(_DEFAULT_AND_LEAST)
BROWSER_LIMITS = {name: default for name, (default, _) in _DEFAULT_AND_LEAST.items()}


def chosen_limits(asked: str | Mapping[str, int] | None, offered: Mapping[str, int]) -> dict[str, int]:
    """The adapter's own limits for None, a browser's for "spec", and those with changes for a dict."""
    if asked is None:
        return {name: offered[name] for name in LIMIT_NAMES}
    if asked != "spec" and not isinstance(asked, Mapping):
        raise ArgumentError(f"limits must be 'spec' or a dict of limits, not {asked!r}")
    limits = {name: min(default, offered[name]) for name, (default, _) in _DEFAULT_AND_LEAST.items()}
    for name, value in asked.items() if isinstance(asked, Mapping) else ():
        if name not in limits:
            raise ArgumentError(f"unknown limit {name!r}: choose from {', '.join(LIMIT_NAMES)}")
        least = _DEFAULT_AND_LEAST[name][1]
        if not isinstance(value, int) or value < least:
            raise ArgumentError(f"the limit {name} must be an integer of at least {least}, not {value!r}")
        if value > offered[name]:
            raise LimitError(f"{name} = {value} is more than this adapter's {offered[name]}")
        limits[name] = value
    return limits
