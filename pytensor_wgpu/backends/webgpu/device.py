"""What the backend needs of a WebGPU implementation: the protocol of a device, its limits and its errors.

Buffers, textures, pipelines and bind groups are opaque objects. Dropping the last reference releases one, and
commands hold references to what they use, so nothing can be destroyed while work still needs it.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ...errors import ArgumentError, DeviceError, DeviceLostError, Error, LimitError
from ...ir.graph import Attrs
from ..base import failed_requirement

Handle = Any
# A "texture" is read with textureLoad, and a "storage-texture" is only written. Both hold floats. Any other
# bits go in a "word-texture", since a driver may change those that would be a NaN or a denormal.
BindingKind = Literal[
    "uniform", "read-only-storage", "storage",
    "texture", "storage-texture", "word-texture", "storage-word-texture",
]  # fmt: skip
# A device takes those that it is offered. No browser has 64-bit integers.
OPTIONAL_FEATURES = ("shader-f16", "shader-int64", "subgroups", "timestamp-query")
END_OF_USER_SOURCE = "// The rest is the library's."


class Adapter(NamedTuple):
    name: str
    kind: str  # "discrete GPU", "integrated GPU", "GPU" or "software"
    api: str
    limits: Mapping[str, int]
    driver: str = ""  # its name and version, where the API tells them

    @property
    def is_hardware(self) -> bool:
        return self.kind != "software"

    @property
    def family(self) -> str:
        """The kernel family that suits it."""
        return "gpu" if self.is_hardware else "software"


def has_software_name(name: str) -> bool:
    """Some APIs do not say what kind an adapter is."""
    return any(word in name.lower() for word in ("llvmpipe", "swiftshader", "basic render"))


class Span(NamedTuple):
    """Bytes of a buffer."""

    buffer: Handle
    offset: int
    size: int


class Dispatch(NamedTuple):
    pipeline: Handle
    bind_group: Handle
    x: int
    y: int


class Copy(NamedTuple):
    source: Span
    target: Span


Command = Dispatch | Copy


class Readback(Protocol):
    def wait(self) -> bytes: ...

    async def wait_async(self) -> bytes: ...


class Device(Protocol):
    adapter: Adapter
    limits: Mapping[str, int]
    features: frozenset[str]
    timestamp_period: float  # nanoseconds
    has_timestamps: bool  # whether they are offered, and work
    lost: str | None  # the reason, once it is

    def create_buffer(self, nbytes: int) -> Handle: ...

    def create_texture(self, width: int, height: int, of_words: bool = False) -> Handle:
        """Two-dimensional and `rgba32float`, or `rgba32uint`. Only kernels read and write it."""

    def write(self, buffer: Handle, words: np.ndarray) -> None:
        """Takes effect after all that was submitted, and before all that will be."""

    def create_pipeline(self, source: str, bindings: Sequence[BindingKind]) -> Handle: ...

    def create_bind_group(self, pipeline: Handle, resources: Sequence[Span | Handle]) -> Handle:
        """Spans of buffers, and textures."""

    def record(self, commands: Sequence[Command]) -> Handle:
        """Prepares commands that will be submitted many times."""

    def submit(self, work: Sequence[Command | Handle]) -> None:
        """Commands and recordings, as one submit."""

    def submit_and_read(self, work: Sequence[Command | Handle], spans: Sequence[Span]) -> Readback:
        """Like `submit`, and then reads the spans back, joined."""

    def submit_and_time(self, dispatches: Sequence[Dispatch], on_host: bool = False) -> Readback:
        """Reads back when each of up to 2,048 began and ended: as uint64 ticks.

        That needs timestamp-query. With `on_host`, they run one at a time instead, by the host's clock.
        """

    def destroy(self) -> None: ...


FORKED = "its process was forked"


def lost_device(reason: str) -> DeviceError:
    if reason == FORKED:
        return DeviceError(
            "a forked process cannot use its parent's GPU, or the tensors there. Pass them as arguments, "
            "call multiprocessing.set_start_method('spawn'), or use the device 'cpu'."
        )
    return DeviceLostError(
        f"the WebGPU device was lost ({reason}), and its tensors with it. Choose the device again to get a "
        "new one, and resume from the last checkpoint."
    )


def rejected_shader(message: str, source: str) -> DeviceError:
    shown = source.partition(END_OF_USER_SOURCE)[0]
    listing = "\n".join(f"{number:4} {line}" for number, line in enumerate(shown.splitlines(), 1))
    return DeviceError(f"this adapter could not compile a kernel: {message.strip()}\n\n{listing}")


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


FAULT_BYTES = 16  # `struct Faults` in wgsl/prelude.wgsl

_requirements: list[Attrs] = []
_codes: dict[tuple[str, bool], int] = {}
_registering = threading.Lock()


def fault_code(requirement: Attrs) -> int:
    key = requirement["message"], requirement["is_index"]
    with _registering:
        if key not in _codes:
            _codes[key] = len(_requirements)
            _requirements.append(requirement)
        return _codes[key]


class FaultLog:
    """A run's buffer in which kernels note their first error. The next read-back brings it along."""

    def __init__(self, device: Device) -> None:
        self.span = Span(device.create_buffer(FAULT_BYTES), 0, FAULT_BYTES)
        self.is_unread = False  # whether a kernel that can fail has run since the last read-back


def raised_by(log: bytes) -> Error | None:
    failed, code, offender, _ = np.frombuffer(log, np.int32).tolist()
    if not failed:
        return None
    error = failed_requirement(_requirements[code], offender)
    error.add_note(
        "WebGPU reports this at the next read, so the op may be on an earlier line. On the device 'cpu' it "
        "raises at the call; or print tensors before this line to narrow it down."
    )
    return error
