"""Small helpers that packages import: of `torch._utils`, `torch.overrides` and `torch.utils.dlpack`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...core import Tensor
from ...core.ops.joining import cat
from ...core.overrides import call_override, overriding
from ...errors import ArgumentError, DTypeError
from ...files.arrays import tensor_from_file
from ..missing import unsupported

TorchFunctionMode = unsupported("torch.overrides.TorchFunctionMode")


def _flatten_dense_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return cat([each.reshape(-1) for each in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Views of `flat`, in the shapes of `tensors`."""
    parts = flat.split([each.numel() for each in tensors])
    return tuple(part.view(like.shape) for part, like in zip(parts, tensors, strict=True))


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return bool(overriding(relevant_args))


def has_torch_function_variadic(*args: Any) -> bool:
    return has_torch_function(args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    return call_override(public_api, relevant_args, args, kwargs)


def is_tensor_like(inp: Any) -> bool:
    return isinstance(inp, Tensor) or has_torch_function([inp])


class _Capsule:
    """NumPy takes only an object that makes a capsule."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def from_dlpack(ext_tensor: Any, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A copy of another library's array, or of a capsule, in the host's memory."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach().to(device=device, copy=bool(copy))
    if copy is False:
        raise ArgumentError("from_dlpack: a tensor never shares memory with an array, so copy=False fails")
    try:
        array = np.from_dlpack(ext_tensor if hasattr(ext_tensor, "__dlpack__") else _Capsule(ext_tensor))
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise DTypeError(f"from_dlpack: cannot read this {type(ext_tensor).__name__} ({error})") from None
    return tensor_from_file(array, device)


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule that holds a copy."""
    return tensor.__dlpack__()
