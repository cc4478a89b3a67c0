"""The private names and old spellings of `torch.nn` that packages import."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

from ... import functional as F
from ... import nn
from ...core import Tensor
from ...core.modes import no_grad
from ...core.ops.checks import expect_choice
from ...core.ops.creation import zeros
from ...core.ops.joining import stack
from ...errors import ArgumentError
from ...functional.activations import dim_by_rank
from ...functional.losses import chosen_reduction
from ...ir.dtypes import DType
from ...nn import init
from ...nn.hooks import EVERY_MODULE
from ...nn.state import IncompatibleKeys
from ...nn.transformer import ACTIVATIONS
from ...nn.utils.parametrizations import with_norm

# torch.nn.modules

T = TypeVar("T", bound=nn.Module)
UninitializedTensorMixin = nn.parameter._Uninitialized
_EXTRA_STATE_KEY_SUFFIX = "_extra_state"
_IncompatibleKeys = IncompatibleKeys
_ConvTransposeMixin = nn.convolution._ConvTransposeNd
_MaxPoolNd = nn.pooling._MaxPool
_AdaptiveAvgPoolNd = nn.pooling._AdaptivePool
_AdaptiveMaxPoolNd = nn.pooling._AdaptiveMaxPool
NonDynamicallyQuantizableLinear = nn.Linear
register_module_forward_pre_hook = EVERY_MODULE.register_forward_pre_hook
register_module_forward_hook = EVERY_MODULE.register_forward_hook
register_module_full_backward_hook = EVERY_MODULE.register_full_backward_hook


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: tuple[Any, ...], n: int) -> tuple[Any, ...]:
    return tuple(each for each in t[::-1] for _ in range(n))


def _addindent(s_: str, numSpaces: int) -> str:
    return s_.replace("\n", "\n" + " " * numSpaces)


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strips `prefix` from the keys that have it, in place."""
    for table in (state_dict, getattr(state_dict, "_metadata", {})):
        for key in list(table):
            if key.startswith(prefix) or (table is not state_dict and f"{key}." == prefix):
                table[key[len(prefix) :]] = table.pop(key)


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    expect_choice("_get_activation_fn", "activation", activation, ACTIVATIONS)
    return ACTIVATIONS[activation]


def _get_clones(module: nn.Module, N: int) -> nn.ModuleList:
    return nn.ModuleList(copy.deepcopy(module) for _ in range(N))


# torch.nn.common_types

_shape_t = int | list[int] | tuple[int, ...]
_size_any_t = int | tuple[int, ...]
_size_1_t = int | tuple[int]
_size_2_t = int | tuple[int, int]
_size_3_t = int | tuple[int, int, int]
_size_4_t = int | tuple[int, int, int, int]
_size_6_t = int | tuple[int, int, int, int, int, int]
_size_any_opt_t = int | tuple[int | None, ...] | None
_size_2_opt_t = int | tuple[int | None, int | None] | None
_size_3_opt_t = int | tuple[int | None, int | None, int | None] | None
_ratio_any_t = float | tuple[float, ...]
_ratio_2_t = float | tuple[float, float]
_ratio_3_t = float | tuple[float, float, float]

# torch.nn.init

uniform, normal, constant, eye, dirac = init.uniform_, init.normal_, init.constant_, init.eye_, init.dirac_
xavier_uniform, xavier_normal, orthogonal = init.xavier_uniform_, init.xavier_normal_, init.orthogonal_
kaiming_uniform, kaiming_normal = init.kaiming_uniform_, init.kaiming_normal_
_no_grad_uniform_, _no_grad_normal_, _no_grad_trunc_normal_ = init.uniform_, init.normal_, init.trunc_normal_

# torch.nn.functional and torch.nn._reduction

relu_, leaky_relu_, elu_, selu_, hardtanh_, threshold_ = (
    partial(each, inplace=True) for each in (F.relu, F.leaky_relu, F.elu, F.selu, F.hardtanh, F.threshold)
)
upsample, upsample_nearest = F.interpolate, F.interpolate
upsample_bilinear = partial(F.interpolate, mode="bilinear", align_corners=True)
_weight_norm = with_norm


def get_enum(reduction: str) -> int:
    expect_choice("get_enum", "reduction", reduction, ("none", "mean", "sum"))
    return ("none", "mean", "sum").index(reduction)


def legacy_get_string(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> str:
    return chosen_reduction(size_average, reduce, "mean")


_Reduction = SimpleNamespace(get_enum=get_enum, legacy_get_string=legacy_get_string)


def _with_default_dim(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(
        input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
    ) -> Tensor:
        return op(input, dim_by_rank(input, dim) if isinstance(input, Tensor) else dim, dtype)

    function.__name__ = function.__qualname__ = op.__name__
    return function


softmax, log_softmax, softmin = map(_with_default_dim, (F.softmax, F.log_softmax, F.softmin))

# torch.nn.utils

clip_grad_norm = nn.utils.clip_grad_norm_


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: Any = None,
) -> Tensor:
    norms = [each.norm(float(norm_type)) for each in ([tensors] if isinstance(tensors, Tensor) else tensors)]
    total = stack(norms).norm(float(norm_type)) if norms else zeros(())
    if error_if_nonfinite and not total.isfinite():
        raise ArgumentError("get_total_norm: the norm is not finite")
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: Any = None
) -> None:
    factor = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
    for param in [parameters] if isinstance(parameters, Tensor) else parameters:
        if param.grad is not None:
            param.grad.mul_(factor)


def skip_init(module_cls: Callable[..., nn.Module], *args: Any, **kwargs: Any) -> nn.Module:
    """The module, without its random initialisation."""
    with init.skip_init():
        return module_cls(*args, **kwargs)


@no_grad()
def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[nn.Parameter, nn.Parameter]:
    """The weight and the bias of one convolution that equals a convolution and then a batch norm."""
    gain = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    weight = conv_w * gain.view(-1, *[1] * (conv_w.ndim - 1 - transpose))
    bias = ((0 if conv_b is None else conv_b) - bn_rm) * gain + (0 if bn_b is None else bn_b)
    return nn.Parameter(weight.to(conv_w.dtype), conv_w.requires_grad), nn.Parameter(
        bias.to(conv_w.dtype), conv_b is not None and conv_b.requires_grad
    )


def fuse_conv_bn_eval(conv: nn.Module, bn: nn.Module, transpose: bool = False) -> nn.Module:
    """A copy of `conv` that also does the work of `bn`."""
    if conv.training or bn.training or bn.running_mean is None:
        raise ArgumentError("fuse_conv_bn_eval: both layers must be in eval(), with running statistics")
    fused = copy.deepcopy(conv)
    fused.weight, fused.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias, transpose
    )
    return fused


@contextmanager
def _reparametrize_module(
    module: nn.Module,
    parameters_and_buffers: Mapping[str, Tensor],
    tie_weights: bool = False,
    strict: bool = False,
) -> Iterator[None]:
    """In this block the module uses these tensors in place of its own, and perhaps of their ties."""
    own = dict(module.named_parameters(remove_duplicate=False)) | dict(
        module.named_buffers(remove_duplicate=False)
    )
    given = {name: each for name, each in parameters_and_buffers.items() if name in own}
    if tie_weights:
        by_original = {own[name]: each for name, each in given.items()}
        given = {name: by_original[each] for name, each in own.items() if each in by_original}
    if odd := sorted((own.keys() - given.keys()) | (parameters_and_buffers.keys() - own.keys())) * strict:
        raise ArgumentError(f"functional_call: these keys are missing or unexpected: {', '.join(odd[:8])}")

    def put(tensors: Mapping[str, Tensor]) -> None:
        for key in given:
            path, _, name = key.rpartition(".")
            owner = module.get_submodule(path)
            (owner._parameters if name in owner._parameters else owner._buffers)[name] = tensors[key]

    try:
        put(given)
        yield
    finally:
        put(own)
