"""Autograd's old spellings, and the parts of its tools that packages name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ContextDecorator, contextmanager
from typing import Any, NamedTuple

from ...autograd import Function
from ...core import Tensor
from ...core.dispatch import expect_tensors
from ...core.generator import default_generator
from ...core.nested import map_leaves
from ..missing import UnsupportedError, message

__all__ = ["Variable"]


class _AnyTensor(type):
    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, Tensor)

    def __call__(
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Tensor:
        data = Tensor() if data is None else data
        expect_tensors("Variable", data)
        return data.detach().requires_grad_(requires_grad)


class Variable(metaclass=_AnyTensor):
    """`Variable(data, requires_grad)` is a leaf on the memory of `data`. Every tensor is an instance."""


class InplaceFunction(Function):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


def is_inference_mode_enabled() -> bool:
    """Never: `inference_mode` is `no_grad`, so no tensor is restricted."""
    return False


class record_function(ContextDecorator):
    """A label for PyTorch's profiler, which never runs here."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name

    def __enter__(self) -> record_function:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


@contextmanager
def profile(enabled: bool = True, **options: Any) -> Iterator[None]:
    """Scripts wrap their loop in this, and turn it on by a flag."""
    if enabled:
        raise UnsupportedError(message("torch.autograd.profiler.profile"))
    yield


emit_nvtx = profile


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """There is no forward mode, so no tensor has a tangent."""
    return UnpackedDualTensor(tensor, None)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPUs that hold the tensors among `args`, and the state of the random numbers on each."""
    leaves: list[Any] = []
    map_leaves(leaves.append, args)
    is_on_gpu = any(isinstance(each, Tensor) and each.is_cuda for each in leaves)
    return ([0], [default_generator().get_state()]) if is_on_gpu else ([], [])


def set_device_states(devices: Sequence[int], states: Sequence[Tensor], *, device_type: Any = None) -> None:
    for state in states:
        default_generator().set_state(state)


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)
