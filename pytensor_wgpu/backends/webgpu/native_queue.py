"""A device's queue in wgpu-native. Every call that panics on a lost device is made here, guarded.

wgpu-py's promises are not used, since they make it wait on a thread of its own, without the guard.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any

import numpy as np
from wgpu.backends.wgpu_native import lib_path
from wgpu.backends.wgpu_native._api import ffi, lib, libf

from .panics import Guard, GuardedThread, PanicError, is_on_guarded_thread

# A loop that never reads back waits now and then, or the queue would grow without bound.
_SUBMITS_AHEAD = 16
_UPLOADS_AHEAD = 2**25
_SMALL_WRITE = 2**16  # these go with the next submit, which saves a switch of threads

_GUARD = Guard(lib_path)


class NativeQueue:
    """Its methods raise `PanicError`, or wgpu-py's errors."""

    def __init__(self, request_device: Callable[[], Any]) -> None:
        """Opens the device, which also panics if the GPU is full, and sees that it takes work."""
        self._thread = GuardedThread(_GUARD)
        try:
            self.device = self._thread.call(request_device)
        except BaseException:
            self._thread.stop()
            raise
        self._queue = self.device.queue
        self._writes: deque[tuple[Any, np.ndarray]] = deque()
        self._submits = self._uploaded = self._earlier_index = 0
        self._map_statuses: list[int] = []
        self._on_map = ffi.callback("WGPUBufferMapCallback", _recorder(self._map_statuses))
        self._map_callback = ffi.new(
            "WGPUBufferMapCallbackInfo *",
            {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._on_map},
        )
        self.is_writing = False  # stays true if a write panics
        try:
            self.wait(self.submit())
        except BaseException:
            self.close()
            raise

    def write(self, buffer: Any, words: np.ndarray) -> None:
        if words.nbytes <= _SMALL_WRITE:
            self._writes.append((buffer, words.copy()))
        else:
            self._thread.call(self._write, (buffer, words))
        self._uploaded += words.nbytes
        if self._uploaded > _UPLOADS_AHEAD:  # each upload holds a staging copy until a submit has finished
            self._uploaded = 0
            self.wait(self.submit())

    def submit(self, *commands: Any) -> int:
        """Takes command buffers, and gives the index to wait for."""
        return self._thread.call(self._submit, commands)

    def wait(self, index: int) -> None:
        self._thread.call(self._wait, index)

    def read(self, staging: Any, nbytes: int, index: int) -> bytes:
        """What that submit has copied into a buffer that can be mapped."""
        return self._thread.call(self._read, staging, nbytes, index)

    def close(self) -> None:
        """Makes it safe to release the device, which waits for it, and so panics if it is lost."""
        if is_on_guarded_thread():  # where the garbage collector happens to run, and which must not wait
            Thread(target=self.close).start()
            return
        self.finish()
        self._thread.stop()

    def finish(self) -> None:
        """Waits for all work or, if the device is lost, gives back the memory that the work holds."""
        self._writes.clear()
        try:
            self.wait(0)
        except PanicError:
            if self._queue._internal is not None:
                self._abandon()

    def _abandon(self) -> None:
        """Keeps the device for ever, and releases its queue."""
        lib.wgpuDeviceAddRef(self.device._internal)
        handle, self._queue._internal = self._queue._internal, None
        with suppress(PanicError, RuntimeError):  # no thread may start while Python exits
            thread = GuardedThread(_GUARD)
            thread.call(lib.wgpuQueueRelease, handle)
            thread.stop()

    # On the guarded thread

    def _write(self, *more: tuple[Any, np.ndarray]) -> None:
        self.is_writing = True
        try:
            while self._writes:
                buffer, words = self._writes.popleft()
                self._queue.write_buffer(buffer, 0, words)
            for buffer, words in more:
                self._queue.write_buffer(buffer, 0, words)
        finally:
            self.is_writing = False

    def _submit(self, commands: tuple[Any, ...]) -> int:
        self._write()
        handles = [each._internal for each in commands]
        index = libf.wgpuQueueSubmitForIndex(self._queue._internal, len(handles), handles)
        self._submits += 1
        if self._submits % _SUBMITS_AHEAD == 0:
            if self._earlier_index:
                self._wait(self._earlier_index)
            self._earlier_index = index
        return index

    def _wait(self, index: int) -> None:
        """0 stands for the last submit."""
        libf.wgpuDevicePoll(self.device._internal, True, [index] if index else ffi.NULL)

    def _read(self, staging: Any, nbytes: int, index: int) -> bytes:
        self._map_statuses.clear()
        libf.wgpuBufferMapAsync(staging._internal, lib.WGPUMapMode_Read, 0, nbytes, self._map_callback[0])
        while not self._map_statuses:
            self._wait(index)
            index = 0
        if self._map_statuses != [lib.WGPUMapAsyncStatus_Success]:
            raise RuntimeError("could not map a buffer")
        data = ffi.buffer(libf.wgpuBufferGetMappedRange(staging._internal, 0, nbytes), nbytes)[:]
        libf.wgpuBufferUnmap(staging._internal)
        return data


def _recorder(statuses: list[int]) -> Any:
    return lambda status, *_: statuses.append(status)
