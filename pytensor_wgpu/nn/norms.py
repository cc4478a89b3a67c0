"""Normalisation layers. Weights start at 1 and biases at 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from .. import functional as F
from ..core import Tensor
from ..core.dispatch import expect_tensors
from ..core.ops.checks import as_int, as_shape
from ..core.ops.creation import ones, zeros
from ..errors import ArgumentError, ShapeError
from ..ir.dtypes import DType, int32
from . import init
from .module import Module
from .parameter import Parameter, new_parameter

__all__ = [
    "LayerNorm", "RMSNorm", "GroupNorm", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm",
    "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "LocalResponseNorm",
]  # fmt: skip


class _Norm(Module):
    def __init__(
        self, shape: tuple[int, ...], weight: bool, bias: bool | None, device: str | None, dtype: DType | None
    ) -> None:
        super().__init__()
        self.register_parameter(
            "weight", Parameter(ones(shape, device=device, dtype=dtype)) if weight else None
        )
        if bias is not None:
            self.register_parameter(
                "bias", new_parameter(*shape, device=device, dtype=dtype) if weight and bias else None
            )

    def _initialise_subclass(self) -> None:
        """The tensors start with our own values, so only another `reset_parameters` needs to run."""
        if type(self).reset_parameters not in (_Norm.reset_parameters, _NormBase.reset_parameters):
            self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if getattr(self, "bias", None) is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """Gives each example's features a mean of 0 and a variance of 1.

    `y = (x - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions, `normalized_shape`.
    """

    _repr_fields = "normalized_shape eps= elementwise_affine= bias="

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = as_shape("LayerNorm", [normalized_shape])
        super().__init__(shape, elementwise_affine, bool(bias), device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self._initialise_subclass()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Gives each example's features a root mean square of 1.

    `y = x / sqrt(mean(x²) + eps) * weight` over the last dimensions, `normalized_shape`.
    """

    _repr_fields = "normalized_shape eps= elementwise_affine="

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = as_shape("RMSNorm", [normalized_shape])
        super().__init__(shape, elementwise_affine, None, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self._initialise_subclass()

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Normalises each example over groups of its channels.

    `y = (x - mean) / sqrt(variance + eps) * weight + bias` on `(N, num_channels, ...)`, with a weight and a
    bias for each channel.
    """

    _repr_fields = "num_groups num_channels eps= affine= bias="

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        channels = as_int("GroupNorm", "num_channels", num_channels, 1)
        if channels % as_int("GroupNorm", "num_groups", num_groups, 1):
            raise ArgumentError(f"GroupNorm: num_groups={num_groups} must divide num_channels={channels}")
        super().__init__((channels,), affine, bool(bias), device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, channels, eps, affine
        self._initialise_subclass()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _NormBase(_Norm):
    """A norm of each channel that can keep running statistics."""

    _repr_fields = "num_features eps= momentum= affine= bias= track_running_stats="
    _version = 2
    _optional_state = ("num_batches_tracked",)
    _input_layouts: ClassVar[dict[int, str]] = {}  # by rank; empty for any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        size = as_int(type(self).__name__, "num_features", num_features, 1)
        super().__init__((size,), affine, bool(bias), device, dtype)
        self.num_features, self.eps, self.momentum, self.affine = size, eps, momentum, affine
        self.track_running_stats = tracks = track_running_stats
        self.register_buffer("running_mean", zeros(size, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("running_var", ones(size, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), device=device, dtype=int32) if tracks else None)
        self._initialise_subclass()

    def reset_running_stats(self) -> None:
        if self.running_mean is not None:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def _check_input_dim(self, input: Tensor) -> None:
        op, layouts = type(self).__name__, self._input_layouts
        expect_tensors(op, input)
        if layouts and input.ndim not in layouts:
            raise ShapeError(f"{op}: expected {' or '.join(layouts.values())}, got shape {input.shape}")


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if not self.training and self.running_mean is not None:
            return F.batch_norm(
                input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        if not self.track_running_stats or self.running_mean is None:
            return F.batch_norm(input, None, None, self.weight, self.bias, True, eps=self.eps)
        momentum = 1 / (self.num_batches_tracked + 1) if self.momentum is None else self.momentum
        output = F.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, True, momentum, self.eps
        )
        self.num_batches_tracked.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalises each feature over the batch.

    `y = (x - mean) / sqrt(variance + eps) * weight + bias` on `(N, C)` or `(N, C, L)`. Training uses the
    batch's statistics and moves the running ones toward them by `momentum` (None keeps a plain average);
    `eval()` uses the running ones. `num_batches_tracked` is int32, where PyTorch's is int64.
    """

    _input_layouts: ClassVar = {2: "(N, C)", 3: "(N, C, L)"}


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of images over the batch.

    As `BatchNorm1d`, on `(N, C, H, W)`.
    """

    _input_layouts: ClassVar = {4: "(N, C, H, W)"}


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of volumes over the batch: as `BatchNorm1d`, on `(N, C, D, H, W)`."""

    _input_layouts: ClassVar = {5: "(N, C, D, H, W)"}


class SyncBatchNorm(_BatchNorm):
    """A batch norm of `(N, C, ...)` over all processes, of which there is one."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Replaces each batch norm in `module` by one of this class, on the same tensors."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(module.num_features, *settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(converted, name, getattr(module, name))
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input.unsqueeze(0) if input.ndim == min(self._input_layouts, default=0) else input
        uses_own = self.training or not self.track_running_stats
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return F.instance_norm(batch, *tensors, uses_own, self.momentum or 0.0, self.eps).view(input.shape)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each example over its length.

    `y = (x - mean) / sqrt(variance + eps)` on `(N, C, L)`, with a weight and a bias for each channel if
    `affine`. With `track_running_stats`, `eval()` uses running statistics instead, as a batch norm does.
    """

    _input_layouts: ClassVar = {3: "(N, C, L)", 2: "(C, L)"}


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each image over its pixels.

    As `InstanceNorm1d`, on `(N, C, H, W)`.
    """

    _input_layouts: ClassVar = {4: "(N, C, H, W)", 3: "(C, H, W)"}


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each volume: as `InstanceNorm1d`, on `(N, C, D, H, W)`."""

    _input_layouts: ClassVar = {5: "(N, C, D, H, W)", 4: "(C, D, H, W)"}


class LocalResponseNorm(Module):
    """`x / (k + alpha * mean(x²))^beta`, with the mean over `size` neighbouring channels of `(N, C, ...)`."""

    _repr_fields = "size alpha= beta= k="

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
