"""Going on after a lost GPU: how long to wait for it, and how often to try."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from ..backends.select import find_adapters, reopen_backend
from ..core.devices import Device, backend_for
from ..errors import DeviceError, Error
from .async_utils import off_loop

MAX_RETRIES = 3  # from one checkpoint
WAITS = (1, 2, 4, 8)  # seconds between tries to open a GPU, whose driver takes a while to reset


class Retries:
    """Ends the tries where the work itself makes the GPU fail, each time before the next checkpoint."""

    def __init__(self) -> None:
        self._checkpoint: object = None
        self._count = 0

    def allow(self, checkpoint: object) -> bool:
        """Counts a loss. `checkpoint`, such as a step, says where the work would go on from."""
        self._count = self._count + 1 if checkpoint == self._checkpoint else 1
        self._checkpoint = checkpoint
        return self._count <= MAX_RETRIES


class GpuGoneError(DeviceError):
    """A lost GPU cannot be opened again."""


async def reopened(lost: Device, waits: Sequence[float] | None = None) -> Device:
    """A new device on the same adapter, with the same limits and kernels."""
    for wait in (0, *(WAITS if waits is None else waits)):
        await asyncio.sleep(wait)
        try:
            await find_adapters()
            return Device(await off_loop(reopen_backend, backend_for(lost)))
        except Error as error:
            cause = str(error)
    raise GpuGoneError(f"the GPU was lost, and has not come back: {cause}")


def gave_up(error: Error) -> Error:
    """The error to raise in place of the last loss."""
    if isinstance(error, MemoryError):
        return error
    return DeviceError(
        f"the GPU was lost {MAX_RETRIES + 1} times in a row, with no new checkpoint between. A step may take "
        "longer than its driver allows. Use a smaller batch, update the driver, or choose the device 'cpu'."
    )
