"""What optimizers written for PyTorch import from `torch.optim.optimizer`, or call on their base class."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...core import Tensor
from ...core.modes import set_grad_enabled
from ...ir.dtypes import DType, float32, float64, get_default_dtype
from ...optim.optimizer import Optimizer, Params, required
from ..missing import unsupported

__all__ = [
    "Optimizer", "required", "ParamsT", "params_t", "_params_t", "StateDict",
    "_use_grad_for_differentiable", "_default_to_fused_or_foreach", "_get_capturable_supported_devices",
    "_get_scalar_dtype", "_get_value",
]  # fmt: skip

ParamsT = params_t = _params_t = Params
StateDict = dict[str, Any]

# Packages list these in their tables of optimizers.
Adafactor = unsupported("torch.optim.Adafactor")
SparseAdam = unsupported("torch.optim.SparseAdam")


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def in_mode(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return in_mode


def _default_to_fused_or_foreach(
    params: Sequence[Tensor], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """Neither: a loop over the tensors gives the same graph here."""
    return False, False


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda", "webgpu", "cpu"]


def _get_scalar_dtype(is_fused: bool | None = None) -> DType:
    return float64 if get_default_dtype() is float64 and not is_fused else float32


def _get_value(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else x


def _group_tensors(
    lists: Sequence[Sequence[Tensor | None]], with_indices: bool = False
) -> dict[tuple[Any, Any], tuple[list[list[Tensor | None]], list[int]]]:
    """Splits parallel lists by the device and dtype of the first list's tensors. An empty list stays so."""
    groups: dict[tuple[Any, Any], tuple[list[list[Tensor | None]], list[int]]] = {}
    for position, first in enumerate(lists[0]):
        assert first is not None
        parts, indices = groups.setdefault((first.device, first.dtype), ([[] for _ in lists], []))
        for part, whole in zip(parts, lists, strict=True):
            part += whole[position : position + 1]
        indices += [position] * with_indices
    return groups


def _needs_nothing(self: Optimizer) -> None:
    """`step` has its hooks from the moment that its class is defined, and there are no CUDA graphs."""


for _name, _method in {
    "_group_tensors_by_device_and_dtype": staticmethod(_group_tensors),
    "_patch_step_function": _needs_nothing,
    "_hook_for_profile": _needs_nothing,
    "_cuda_graph_capture_health_check": _needs_nothing,
    "_accelerator_graph_capture_health_check": _needs_nothing,
}.items():
    setattr(Optimizer, _name, _method)
