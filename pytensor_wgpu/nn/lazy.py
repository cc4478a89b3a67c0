"""Layers that learn their input's size from their first call, and then become the ordinary layer."""

from __future__ import annotations

from typing import Any, ClassVar

from ..core import Tensor
from ..core.dispatch import expect_tensors
from ..core.modes import no_grad
from ..core.recording import outside_recording, stop_recording
from ..errors import ShapeError
from ..functional.convolution import expect_channels_first
from ..ir.dtypes import DType
from .convolution import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from .linear import Linear
from .module import Module
from .norms import BatchNorm1d, BatchNorm2d, BatchNorm3d, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from .parameter import Parameter, UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyLinear", "LazyConv1d", "LazyConv2d", "LazyConv3d", "LazyConvTranspose1d", "LazyConvTranspose2d",
    "LazyConvTranspose3d", "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyInstanceNorm1d",
    "LazyInstanceNorm2d", "LazyInstanceNorm3d",
]  # fmt: skip


class LazyModuleMixin:
    """A first base for a module whose `initialize_parameters(*inputs)` runs before its first `forward`.

    The module then takes the class `cls_to_become`, if there is one.
    """

    cls_to_become: ClassVar[type | None] = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no initialize_parameters()")

    def has_uninitialized_params(self: Any) -> bool:
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))


def _initialize(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    stop_recording("it makes a lazy layer's parameters")
    with outside_recording(), no_grad():
        module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise ShapeError(f"{type(module).__name__}: initialize_parameters() left a tensor without a shape")
    module._initialize_hook.remove()
    del module._initialize_hook
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


class _Lazy(LazyModuleMixin, Module):
    """Is built as the ordinary layer for the smallest input, and then drops its tensors."""

    def _drop_tensors(self, *names: str) -> None:
        for name in names:
            if (old := getattr(self, name)) is not None:
                kind = UninitializedParameter if isinstance(old, Parameter) else UninitializedBuffer
                setattr(self, name, kind(device=old.device, dtype=old.dtype))

    def _materialize(self, **shapes: tuple[int, ...]) -> None:
        """Tensors that a `state_dict` has filled stay as they are."""
        if self.has_uninitialized_params():
            for name, shape in shapes.items():
                if is_lazy(tensor := getattr(self, name)):
                    tensor.materialize(shape)
            self.reset_parameters()

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]


class LazyLinear(_Lazy, Linear):
    """A `Linear` whose `in_features` is its first input's last size."""

    cls_to_become = Linear

    def __init__(
        self, out_features: int, bias: bool = True, device: str | None = None, dtype: DType | None = None
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        self._drop_tensors("weight", "bias")

    def initialize_parameters(self, input: Tensor) -> None:
        expect_tensors("LazyLinear", input)
        self.in_features = input.size(-1) if is_lazy(self.weight) else self.weight.shape[1]
        self._materialize(weight=(self.out_features, self.in_features), bias=(self.out_features,))


class _LazyConv(_Lazy):
    def __init__(self, out_channels: int, kernel_size: Any, *args: Any, **kwargs: Any) -> None:
        groups = args[3] if len(args) > 3 else kwargs.get("groups", 1)
        super().__init__(groups, out_channels, kernel_size, *args, **kwargs)
        self.in_channels = 0
        self._drop_tensors("weight", "bias")

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        op, rank = type(self).__name__, len(self.kernel_size)
        expect_channels_first(op, input, rank)
        if input.shape[-rank - 1] % self.groups:
            raise ShapeError(f"{op}: groups={self.groups} must divide the channels of shape {input.shape}")
        self.in_channels = input.shape[-rank - 1]
        self._materialize(weight=self._weight_shape(), bias=(self.out_channels,))


class _LazyNorm(_Lazy):
    _TENSORS = ("weight", "bias", "running_mean", "running_var")

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(1, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.num_features = 0
        self._drop_tensors(*self._TENSORS)

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        self.num_features = input.shape[0 if self._input_layouts[input.ndim].startswith("(C") else 1]
        self._materialize(**dict.fromkeys(self._TENSORS, (self.num_features,)))


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` without the argument `in_channels`."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` without the argument `in_channels`."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` without the argument `in_channels`."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """A `ConvTranspose1d` without the argument `in_channels`."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """A `ConvTranspose2d` without the argument `in_channels`."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """A `ConvTranspose3d` without the argument `in_channels`."""

    cls_to_become = ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    """A `BatchNorm1d` without the argument `num_features`."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    """A `BatchNorm2d` without the argument `num_features`."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    """A `BatchNorm3d` without the argument `num_features`."""

    cls_to_become = BatchNorm3d


class LazyInstanceNorm1d(_LazyNorm, InstanceNorm1d):
    """An `InstanceNorm1d` without the argument `num_features`. By default it is affine, with statistics."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyNorm, InstanceNorm2d):
    """An `InstanceNorm2d` without the argument `num_features`. By default it is affine, with statistics."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyNorm, InstanceNorm3d):
    """An `InstanceNorm3d` without the argument `num_features`. By default it is affine, with statistics."""

    cls_to_become = InstanceNorm3d
