"""Just enough of Protocol Buffers to write ONNX models and TensorBoard's events.

A message is a list of chunks, so that weights are copied once, into the finished file.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

from .atomic import Chunk

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class Double(float):
    """The value of a `double` field. A plain float takes 32 bits."""


class Message:
    """Fields by number. A list is a repeated field, and None an absent one."""

    def __init__(self, fields: Mapping[int, Any]) -> None:
        self.chunks: list[Chunk] = []
        for number, value in fields.items():
            for each in value if isinstance(value, list) else [] if value is None else [value]:
                self._add(number << 3, each)
        self.size = sum(map(len, self.chunks))

    def __bytes__(self) -> bytes:
        return b"".join(self.chunks)

    def _add(self, key: int, value: Any) -> None:
        if isinstance(value, int):
            self.chunks.append(_varint(key | _VARINT) + _varint(value))
        elif isinstance(value, Double):
            self.chunks.append(_varint(key | _FIXED64) + struct.pack("<d", value))
        elif isinstance(value, float):
            self.chunks.append(_varint(key | _FIXED32) + struct.pack("<f", value))
        elif isinstance(value, Message):
            self.chunks += [_varint(key | _DELIMITED) + _varint(value.size), *value.chunks]
        else:
            content = value.encode(errors="replace") if isinstance(value, str) else value
            self.chunks += [_varint(key | _DELIMITED) + _varint(len(content)), content]


def _varint(number: int) -> bytes:
    number, groups = number % 2**64, bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])
