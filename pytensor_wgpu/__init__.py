"""Tensors, autograd and neural networks on WebGPU, with PyTorch's names and habits."""

import importlib as _importlib
from math import inf, nan, pi
from typing import Any as _Any

from . import amp, autograd, cuda, distributions, functional, linalg, models, nn, optim, utils
from .amp import GradScaler
from .autograd import gradcheck
from .core.boundary import guard_ops as _guard_ops
from .core.compile import compile
from .core.devices import Device as device
from .core.devices import get_default_device, set_device, set_device_async, stats
from .core.dispatch import is_tensor
from .core.generator import Generator, manual_seed
from .core.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from .core.legacy import ByteTensor, FloatTensor, IntTensor, LongTensor
from .core.ops.arithmetic import (
    add,
    addcdiv,
    addcmul,
    allclose,
    atan2,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    clamp,
    clamp_max,
    clamp_min,
    div,
    eq,
    equal,
    floor_divide,
    fmod,
    ge,
    gt,
    isclose,
    le,
    lerp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    lt,
    masked_fill,
    maximum,
    minimum,
    mul,
    ne,
    pow,
    remainder,
    sub,
)
from .core.ops.creation import (
    arange,
    as_tensor,
    empty,
    eye,
    from_numpy,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from .core.ops.derived import (
    addmm,
    atanh,
    baddbmm,
    bincount,
    cdist,
    count_nonzero,
    cumprod,
    diag_embed,
    diff,
    hstack,
    index_copy,
    logaddexp,
    logit,
    masked_select,
    median,
    mv,
    take_along_dim,
    trace,
    vstack,
)
from .core.ops.einsum import einsum
from .core.ops.indexing import gather, index_add, index_select, nonzero, scatter, scatter_add
from .core.ops.joining import cat, diag, flip, repeat_interleave, roll, stack, tile, tril, triu
from .core.ops.matmul import bmm, dot, matmul, mm, outer
from .core.ops.random import (
    bernoulli,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
)
from .core.ops.reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    cumsum,
    logsumexp,
    max,
    mean,
    min,
    norm,
    prod,
    std,
    sum,
    var,
)
from .core.ops.softmax import log_softmax, softmax
from .core.ops.sorting import argsort, sort, topk
from .core.ops.statistics import bucketize, isin, quantile, searchsorted, std_mean, unique, var_mean, where
from .core.ops.unary import (
    abs,
    acos,
    asin,
    atan,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    frac,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    nan_to_num,
    neg,
    reciprocal,
    relu,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
    trunc,
)
from .core.ops.views import (
    broadcast_tensors,
    chunk,
    clone,
    diagonal,
    flatten,
    meshgrid,
    movedim,
    narrow,
    permute,
    reshape,
    select,
    split,
    squeeze,
    t,
    transpose,
    unbind,
    unflatten,
    unsqueeze,
)
from .core.ops.views import expand as broadcast_to
from .core.precision import autocast, is_autocast_enabled
from .core.sharding import shards
from .core.size import Size
from .core.tensor import Tensor
from .custom import custom_op
from .errors import Error
from .files import load, save
from .ir.dtypes import DType as dtype
from .ir.dtypes import bool_ as bool
from .ir.dtypes import finfo, float16, float32, int32, int64, uint8
from .profiler import profile

__version__ = "0.1.0"

# PyTorch's other spellings.
float = float32
half = float16
int = int32
long = int64
clip = clamp
concat = cat
empty_like = zeros_like

# fmt: off
__all__ = [
    "autograd", "distributions", "functional", "linalg", "models", "nn", "optim", "utils",
    "Tensor", "Size", "Generator", "Error", "device", "dtype", "finfo", "is_tensor",
    "float32", "int32", "bool", "float", "int", "long", "int64", "uint8", "inf", "nan", "pi",
    "set_device", "set_device_async", "get_default_device",
    "stats", "manual_seed", "compile", "gradcheck", "save", "load",
    "float16", "half", "amp", "autocast", "is_autocast_enabled", "GradScaler",
    "custom_op", "profile", "shards",
    "no_grad", "enable_grad", "set_grad_enabled", "is_grad_enabled", "inference_mode",
    "broadcast_to", "clip", "concat", "empty_like", "cuda",
    "FloatTensor", "LongTensor", "IntTensor", "ByteTensor",
    "tensor", "as_tensor", "from_numpy", "zeros", "ones", "empty", "full", "zeros_like", "ones_like",
    "full_like", "arange", "linspace", "eye",
    "rand", "randn", "rand_like", "randn_like", "randint", "randperm", "normal", "bernoulli", "multinomial",
    "add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "atan2", "maximum", "minimum",
    "clamp", "lerp", "addcmul", "addcdiv", "where", "masked_fill", "eq", "ne", "lt", "le", "gt", "ge",
    "isclose", "allclose", "equal", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not",
    "logical_and", "logical_or", "logical_xor", "logical_not",
    "neg", "abs", "sign", "floor", "ceil", "trunc", "round", "frac", "square", "reciprocal", "sqrt",
    "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos",
    "atan", "sinh", "cosh", "tanh", "sigmoid", "erf", "relu", "isnan", "isinf", "isfinite", "nan_to_num",
    "sum", "prod", "mean", "var", "std", "norm", "amax", "amin", "argmax", "argmin", "max", "min", "all",
    "any", "logsumexp", "cumsum",
    "sort", "argsort", "topk",
    "clone", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "t",
    "movedim", "broadcast_tensors", "meshgrid", "narrow", "select", "diagonal", "split", "chunk", "unbind",
    "cat", "stack", "tile", "repeat_interleave", "flip", "roll", "tril", "triu", "diag",
    "gather", "scatter", "scatter_add", "index_select", "index_add", "nonzero",
    "softmax", "log_softmax",
    "matmul", "mm", "bmm", "dot", "outer",
    "einsum",
    "clamp_min", "clamp_max", "addmm", "baddbmm", "trace", "cdist", "logaddexp", "cumprod", "diff", "median",
    "count_nonzero", "bincount", "masked_select", "take_along_dim", "index_copy", "hstack", "vstack",
    "mv", "diag_embed", "logit", "atanh", "var_mean", "std_mean", "quantile", "unique", "isin",
    "searchsorted", "bucketize",
]
# fmt: on

globals().update(_guard_ops(globals(), __all__))


def __getattr__(name: str) -> _Any:
    """These load on first use, so that a page that needs none of them starts sooner."""
    if name in ("arena", "data", "export", "inspection", "training", "zoo"):
        return _importlib.import_module(f".{name}", __name__)
    if name in ("save_graph", "load_graph"):
        return getattr(__getattr__("export"), name)
    if name == "Trainer":
        return __getattr__("training").Trainer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
