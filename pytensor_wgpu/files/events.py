"""TensorBoard's event files, written without TensorBoard.

A file is a series of records: a length, an `Event` message, and a checksum of each. The numbers below are
the fields of event.proto, summary.proto and the plugins' own messages.
"""

from __future__ import annotations

import os
import secrets
import struct
import time
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError
from .atomic import StrPath
from .protobuf import Double, Message

_FLOAT32, _FLOAT64, _STRING = 1, 2, 7  # a tensor's dtype
_SESSION_START = _SESSION_SUCCESS = 1
_PNG_COLOUR_TYPES = {3: 2, 4: 6}  # by the number of channels
# By Python type: a hyperparameter's DataType, and its field in a `Value`.
_HPARAM_TYPES = {str: (1, 3), float: (3, 2)}

Summary = list[Message]
Hparam = str | float


class EventFile:
    """A new event file in `folder`. Nothing is buffered, so a killed program loses no event."""

    def __init__(self, folder: StrPath, suffix: str = "") -> None:
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}.{secrets.token_hex(2)}{suffix}"
        self.path = Path(folder, name)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("xb")
        except OSError as error:
            raise FileError(f"cannot write to {folder}: {error.strerror}") from None
        self._write({3: "brain.Event:2"})

    def add_summary(
        self, summary: Summary, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        self._write({5: Message({1: summary})}, global_step, walltime)

    def purge(self, step: int) -> None:
        """Hides what earlier files logged from `step` on."""
        self._write({7: Message({1: _SESSION_START})}, step)

    def close(self) -> None:
        self._file.close()

    def _write(self, fields: dict[int, Any], step: int | None = None, walltime: float | None = None) -> None:
        when = Double(time.time() if walltime is None else walltime)
        event = bytes(Message({1: when, 2: None if step is None else int(step), **fields}))
        length = struct.pack("<Q", len(event))
        try:
            self._file.write(length + _checksum(length) + event + _checksum(event))
            self._file.flush()
        except OSError as error:
            raise FileError(f"cannot write {self.path}: {error.strerror}") from None


@cache
def _crc_table() -> list[int]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(0x82F63B78)
    return table.tolist()


def _checksum(content: bytes) -> bytes:
    """CRC-32C, rotated and offset as the record format asks."""
    crc, table = 0xFFFFFFFF, _crc_table()
    for byte in content:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _plugin(name: str, content: Message | None = None) -> Message:
    return Message({1: Message({1: name, 2: content})})


def _single(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def scalar(tag: str, value: float) -> Message:
    return Message({1: tag, 2: _single(value)})


def tensor_scalar(tag: str, value: float, is_double: bool) -> Message:
    tensor = {1: _FLOAT64, 6: Double(value)} if is_double else {1: _FLOAT32, 5: _single(value)}
    return Message({1: tag, 8: Message(tensor), 9: _plugin("scalars")})


def text(tag: str, content: str) -> Message:
    tensor = Message({1: _STRING, 2: Message({2: Message({1: 1})}), 8: content})
    return Message({1: f"{tag}/text_summary", 8: tensor, 9: _plugin("text")})


def histogram(tag: str, values: np.ndarray, limits: np.ndarray, counts: np.ndarray) -> Message:
    """Of flat float64 `values`. `limits` are the buckets' right edges."""
    moments = values.min(), values.max(), values.size, values.sum(), values @ values
    buckets = {6: limits.astype("<f8").tobytes(), 7: counts.astype("<f8").tobytes()}
    return Message({1: tag, 5: Message(dict(enumerate(map(Double, moments), 1)) | buckets)})


def image(tag: str, pixels: np.ndarray) -> Message:
    """Of uint8 `pixels`: (height, width, 3 or 4)."""
    height, width, channels = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter: none
    header = struct.pack(">IIBB3x", width, height, 8, _PNG_COLOUR_TYPES[channels])
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    )
    return Message({1: tag, 4: Message({1: height, 2: width, 3: channels, 4: png})})


def hparams(
    settings: Mapping[str, Hparam], metrics: Sequence[str], domains: Mapping[str, Sequence[Hparam]]
) -> tuple[Summary, Summary, Summary]:
    """The experiment, the start of its session and the end of it."""

    def value(each: Hparam) -> Message:
        return Message({_HPARAM_TYPES[type(each)][1]: each if isinstance(each, str) else Double(each)})

    def summary(name: str, field: int, content: dict[int, Any]) -> Summary:
        return [Message({1: f"_hparams_/{name}", 9: _plugin("hparams", Message({field: Message(content)}))})]

    choices = {name: Message({1: list(map(value, domain))}) for name, domain in domains.items()}
    infos = [Message({1: k, 4: _HPARAM_TYPES[type(x)][0], 5: choices.get(k)}) for k, x in settings.items()]
    return (
        summary("experiment", 2, {4: infos, 5: [Message({1: Message({2: tag})}) for tag in metrics]}),
        summary("session_start_info", 3, {1: [Message({1: k, 2: value(x)}) for k, x in settings.items()]}),
        summary("session_end_info", 4, {1: _SESSION_SUCCESS}),
    )
