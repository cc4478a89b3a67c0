"""Tensors, autograd and neural networks on WebGPU, with PyTorch's names and habits."""

# ruff: noqa: F403  (each module of ops lists its own public names)

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from . import amp, autograd, cuda, functional, models, nn, optim, utils
from . import device_checks as _device_checks  # noqa: F401  (it fills the self-check's table)
from .amp import GradScaler
from .autograd import gradcheck
from .core.boundary import guard_ops as _guard_ops
from .core.compile import compile
from .core.conversions import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)
from .core.devices import Device as device
from .core.devices import get_default_device, set_device, set_device_async, shards, stats
from .core.dispatch import is_tensor
from .core.einops_backend import support_einops as _support_einops
from .core.generator import Generator, manual_seed
from .core.modes import (
    autocast,
    enable_grad,
    get_autocast_dtype,
    inference_mode,
    is_autocast_enabled,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from .core.ops.arithmetic import *
from .core.ops.arranging import *
from .core.ops.complex import *
from .core.ops.creation import *
from .core.ops.derived import *
from .core.ops.dtypes import *
from .core.ops.elementary import *
from .core.ops.formats import channels_last, channels_last_3d, contiguous_format, preserve_format, strided
from .core.ops.indexing import *
from .core.ops.joining import *
from .core.ops.matmul import *
from .core.ops.matrices import *
from .core.ops.products import *
from .core.ops.random import *
from .core.ops.reductions import *
from .core.ops.sampling import *
from .core.ops.scans import *
from .core.ops.scattering import *
from .core.ops.signal import *
from .core.ops.softmax import *
from .core.ops.sorting import *
from .core.ops.special import *
from .core.ops.spellings import *
from .core.ops.statistics import *
from .core.ops.unary import *
from .core.ops.views import *
from .core.printing import set_printoptions
from .core.tensor import Tensor
from .custom import custom_op
from .errors import Error
from .files import save
from .ir.dtypes import DType as dtype
from .ir.dtypes import (
    bfloat16,
    complex64,
    complex128,
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from .ir.dtypes import bool_ as bool
from .ir.layout import Size
from .profiler import profile, tune, tune_async
from .serialization import load

__version__ = "0.1.0"

newaxis = None

# PyTorch's other spellings.
float = float32
double = float64
half = float16
short = int16
int = int32
long = int64
cfloat = complex64
cdouble = complex128

__all__ = [
    "amp", "autograd", "cuda", "distributions", "functional", "linalg", "models", "nn", "optim", "utils",
    "Tensor", "Size", "Generator", "Error", "device", "dtype", "finfo", "is_tensor",
    "float32", "float16", "int64", "int32", "uint8", "bool", "float", "half", "int", "long",
    "bfloat16", "float64", "int8", "int16", "double", "short", "iinfo", "get_default_dtype",
    "set_default_dtype", "get_autocast_dtype",
    "BFloat16Tensor", "BoolTensor", "CharTensor", "DoubleTensor", "HalfTensor", "ShortTensor",
    "FloatTensor", "LongTensor", "IntTensor", "ByteTensor", "inf", "nan", "pi",
    "contiguous_format", "preserve_format", "channels_last", "channels_last_3d", "strided",
    "complex64", "complex128", "cfloat", "cdouble",
    "e", "newaxis", "set_printoptions",
    "set_device", "set_device_async", "get_default_device", "stats", "profile", "shards",
    "tune", "tune_async",
    "manual_seed", "compile", "gradcheck", "custom_op", "save", "load",
    "autocast", "is_autocast_enabled", "GradScaler",
    "no_grad", "enable_grad", "set_grad_enabled", "is_grad_enabled", "inference_mode",
]  # fmt: skip

_ops = _guard_ops(globals(), list(globals()))
globals().update(_ops)
__all__.extend(_ops)
_support_einops()

if _typing.TYPE_CHECKING:
    from . import arena as arena
    from . import data as data
    from . import distributions as distributions
    from . import export as export
    from . import fft as fft
    from . import func as func
    from . import inspection as inspection
    from . import linalg as linalg
    from . import special as special
    from . import tasks as tasks
    from . import training as training
    from . import zoo as zoo
    from .compat import install_as_torch as install_as_torch
    from .export import load_graph as load_graph
    from .export import save_graph as save_graph
    from .training import Trainer as Trainer
else:
    # These load on first use, so that a page that needs none of them starts sooner.
    _LAZY_PACKAGES = (
        "arena", "data", "distributions", "export", "fft", "func", "inspection", "linalg", "special", "tasks",
        "training", "zoo",
    )  # fmt: skip
    _LAZY_NAMES = {
        "load_graph": "export",
        "save_graph": "export",
        "Trainer": "training",
        "install_as_torch": "compat",
    }

    def __getattr__(name: str) -> object:
        if name in _LAZY_PACKAGES:
            return _importlib.import_module(f".{name}", __name__)
        if name in _LAZY_NAMES:
            return getattr(_importlib.import_module(f".{_LAZY_NAMES[name]}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_PACKAGES, *_LAZY_NAMES})
