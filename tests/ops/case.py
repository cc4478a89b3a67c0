"""What a case is. Like the cases and the runner, this needs NumPy alone, so that a browser can load it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Input(NamedTuple):
    draw: Callable  # from a RandomState to an array
    requires_grad: bool = False

    @property
    def fixed(self):
        return self._replace(requires_grad=False)


class Case(NamedTuple):
    name: str
    function: Callable  # from tensors to a tensor, or a sequence of them
    inputs: tuple[Input, ...]
    rtol: float
    atol: float | None  # None stands for `rtol` times the result's mean magnitude
    compiles: bool  # not if it reads a value back
    is_random: bool  # then NumPy is the oracle, since PyTorch has other bits


def case(name, function, *inputs, rtol=5e-5, atol=None, compiles=True, is_random=False):
    return Case(name, function, inputs, rtol, atol, compiles, is_random)


def real(*shape, low=-2.0, high=2.0):
    return Input(lambda random: np.asarray(random.uniform(low, high, shape), np.float32), True)


def positive(*shape):
    return real(*shape, low=0.25, high=3.0)


def unit(*shape):
    return real(*shape, low=0.05, high=0.95)


def tied(*shape):
    """Few distinct values, zero among them."""
    return Input(lambda random: np.asarray(random.randint(-2, 3, shape), np.float32), True)


def ints(*shape, low=-9, high=10, dtype=np.int64):
    return Input(lambda random: np.asarray(random.randint(low, high, shape), dtype))


def uint8(*shape, low=0, high=256):
    return ints(*shape, low=low, high=high, dtype=np.uint8)


def index(size, *shape):
    return ints(*shape, low=0, high=size)


def flags(*shape, odds=0.5):
    return Input(lambda random: np.asarray(random.uniform(size=shape) < odds))


def given(values):
    array = np.array(values)
    is_float = array.dtype.kind == "f"
    return Input(
        lambda _: array.astype({"f": np.float32, "i": np.int64, "b": bool}[array.dtype.kind]), is_float
    )
