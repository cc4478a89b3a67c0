"""The type of `Tensor.shape`."""

import math


class Size(tuple[int, ...]):
    """A shape. It is a tuple, and prints as one."""

    def numel(self) -> int:
        return math.prod(self)
