"""The geometry of a sliding window, as the attributes of a convolution hold it."""

from typing import NamedTuple


class Window(NamedTuple):
    """How a window slides along one dimension."""

    size: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def places(self, length: int) -> int:
        return (self.before + length + self.after - self.reach) // self.stride + 1
