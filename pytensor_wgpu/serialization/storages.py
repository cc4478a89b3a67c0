"""A storage's bytes in PyTorch's files, and PyTorch's names for their types."""

from __future__ import annotations

import numpy as np

from ..core import Tensor
from ..files.arrays import array_for_file, tensor_from_file
from ..files.atomic import Chunk
from ..files.safetensors import BFLOAT16

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C

STORAGE_CLASSES = {
    "bool": "BoolStorage", "uint8": "ByteStorage", "int8": "CharStorage", "int16": "ShortStorage",
    "int32": "IntStorage", "int64": "LongStorage", "float16": "HalfStorage", "bfloat16": "BFloat16Storage",
    "float32": "FloatStorage", "float64": "DoubleStorage", "complex64": "ComplexFloatStorage",
    "complex128": "ComplexDoubleStorage",
}  # fmt: skip
STORAGE_DTYPES = {
    "torch.storage.UntypedStorage": "uint8",
    **{
        f"{home}.{name}": dtype for dtype, name in STORAGE_CLASSES.items() for home in ("torch", "torch.cuda")
    },
}
# The unsigned ones have no storage class, and become int64 here.
ARRAY_TYPES = {
    name: BFLOAT16 if name == "bfloat16" else np.dtype(name).newbyteorder("<")
    for name in (*STORAGE_CLASSES, "uint16", "uint32", "uint64")
}


def from_bytes(content: Chunk, dtype: str, device: str | None) -> Tensor:
    array = np.frombuffer(content, ARRAY_TYPES[dtype])
    return tensor_from_file(array.view(np.uint8) != 0 if dtype == "bool" else array, device)


def to_bytes(tensor: Tensor) -> memoryview:
    array = np.asarray(array_for_file(tensor), ARRAY_TYPES[tensor.dtype.name], order="C")
    return array.reshape(-1).view(np.uint8).data
