"""`torch.types`: names for annotations."""

import os
from typing import IO

from ...core import Tensor
from ...core.devices import Device as _device
from ...ir.dtypes import DType as _dtype
from ...ir.layout import Size

__all__ = [
    "Tensor", "Size", "Number", "Device", "FileLike", "_device", "_dtype", "_size", "_int", "_float", "_bool",
]  # fmt: skip

Number = int | float | bool
Device = _device | str | int | None
FileLike = str | os.PathLike | IO[bytes]
_size = Size | list[int] | tuple[int, ...]
_int, _float, _bool = int, float, bool
