"""Tensors, shapes, dtypes and devices print as PyTorch's do, since that is part of a program's output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core import Tensor
from ...core.devices import Device
from ...core.printing import print_options
from ...core.recording import active_recording, stop_recording
from ...core.tape import GradFn
from ...errors import CannotWaitError
from ...ir.dtypes import DType, bool_, complex64, complex128, float64, get_default_dtype, int64
from ...ir.layout import Size

_PREFIX = "tensor("
_own_repr = Tensor.__repr__


def _shown(values: np.ndarray, edge: int) -> np.ndarray:
    for dim, size in enumerate(values.shape):
        if size > 2 * edge:
            values = values.take([*range(edge), *range(size - edge, size)], dim)
    return values


def _number_format(
    values: np.ndarray, precision: int, sci_mode: bool | None
) -> tuple[Callable[[Any], str], int]:
    """One style and width for all numbers. Zeros, NaN and infinities have no say in them."""
    if values.dtype.kind == "c":
        (real, real_width), (imag, imag_width) = (
            _number_format(part, precision, sci_mode) for part in (values.real, values.imag)
        )

        def both(number: Any) -> str:
            second = imag(number.imag).strip()
            return f"{real(number.real)}{'' if second[0] == '-' else '+'}{second}j"

        return both, real_width + imag_width + 1
    if values.dtype.kind != "f":
        digits = max(len(str(each)) for each in values.flat)
        return lambda number: str(number).rjust(digits), digits
    deciding = values[np.isfinite(values) & (values != 0)].astype(np.float64)
    sizes, are_whole = np.abs(deciding), bool((deciding == np.ceil(deciding)).all())
    if sci_mode is None:
        low, high = (sizes.min(), sizes.max()) if sizes.size else (1, 1)
        sci_mode = high / low > 1000 or high > 1e8 or low < 1e-4

    def text(number: Any) -> str:
        if sci_mode or not are_whole:
            return f"{number:.{precision}{'e' if sci_mode else 'f'}}"
        return f"{number:.0f}{'.' if np.isfinite(number) else ''}"

    width = max((len(text(each)) for each in deciding), default=1)
    return lambda number: text(number).rjust(width), width


def _values_as_text(values: np.ndarray) -> str:
    options = {"precision": 4, "threshold": 1000, "edgeitems": 3, "max_line_width": 80, **print_options}
    edge = options["edgeitems"] if values.size > options["threshold"] else values.size
    text, width = _number_format(_shown(values, edge), options["precision"], options.get("sci_mode"))

    def nested(part: np.ndarray, indent: int) -> str:
        if not part.ndim:
            return text(part[()])
        is_cut = len(part) > 2 * edge
        rows = [*range(edge), *range(len(part) - edge, len(part))] if is_cut else range(len(part))
        items = [nested(part[row, ...], indent + 1) for row in rows]
        if is_cut:
            items.insert(edge, "..." if part.ndim > 1 else " ...")
        if part.ndim == 1:
            count = max(1, (options["max_line_width"] - indent) // (width + 2))
            items = [", ".join(items[n : n + count]) for n in range(0, len(items), count)]
        return "[" + ("," + "\n" * max(part.ndim - 1, 1) + " " * (indent + 1)).join(items) + "]"

    return nested(values, len(_PREFIX))


def tensor_as_text(tensor: Tensor) -> str:
    """It names no device, so that a program that names none prints what it does on PyTorch."""
    stop_recording("it prints a tensor")
    if active_recording() or tensor._storage.is_symbolic or tensor.is_meta:
        return _own_repr(tensor)
    try:
        values = tensor._read()
    except CannotWaitError:
        return _own_repr(tensor)
    text, notes = _PREFIX + (_values_as_text(values) if values.size else "[]"), []
    if not values.size and tensor.ndim != 1:
        notes.append(f"size={values.shape}")
    usual = (int64, bool_, complex128 if get_default_dtype() is float64 else complex64)
    if tensor.dtype not in (get_default_dtype(), *(usual if values.size else ())):
        notes.append(f"dtype={dtype_as_text(tensor.dtype)}")
    if tensor.requires_grad:
        notes.append("requires_grad=True" if tensor.is_leaf else f"grad_fn={tensor.grad_fn}")
    used = len(text) - text.rfind("\n") + 1
    for note in notes:
        fits = used + len(note) + 2 <= print_options.get("max_line_width", 80)
        text += f", {note}" if fits else f",\n{' ' * len(_PREFIX)}{note}"
        used = used + len(note) + 2 if fits else len(_PREFIX) + len(note)
    return text + ")"


def dtype_as_text(dtype: DType) -> str:
    return f"torch.{dtype.name}"


def device_as_text(device: Device) -> str:
    """Programs also test it, as in `"cuda" in str(device)`."""
    return "cuda" if device == "webgpu" else str.__str__(device)


ADDITIONS: list[tuple[type, str, Any]] = [
    (Tensor, "__repr__", tensor_as_text),
    (Size, "__repr__", lambda shape: f"torch.Size({list(shape)})"),
    (DType, "__repr__", dtype_as_text),
    (DType, "__str__", dtype_as_text),
    (GradFn, "__repr__", lambda function: f"<{function.name()}>"),
    (Device, "__str__", device_as_text),
    (Device, "__repr__", lambda device: f"device(type={device_as_text(device)!r})"),
]
