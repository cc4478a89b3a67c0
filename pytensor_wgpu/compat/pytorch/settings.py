"""PyTorch's switches for speed and repeatability. Results here are always repeatable, and in full float32.

So each switch keeps its value, for a program that reads it back, and changes nothing.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

from ...core.ops.checks import expect_choice

__all__ = [
    "use_deterministic_algorithms", "are_deterministic_algorithms_enabled",
    "is_deterministic_algorithms_warn_only_enabled", "set_float32_matmul_precision",
    "get_float32_matmul_precision", "set_num_threads", "get_num_threads", "set_num_interop_threads",
    "get_num_interop_threads", "set_flush_denormal",
]  # fmt: skip

_state = SimpleNamespace(
    is_deterministic=False, warns_only=False, precision="highest", threads=os.cpu_count() or 1
)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    _state.is_deterministic, _state.warns_only = bool(mode), warn_only


def are_deterministic_algorithms_enabled() -> bool:
    return _state.is_deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _state.warns_only


def set_float32_matmul_precision(precision: str) -> None:
    expect_choice("set_float32_matmul_precision", "precision", precision, ("highest", "high", "medium"))
    _state.precision = precision


def get_float32_matmul_precision() -> str:
    return _state.precision


def set_num_threads(count: int) -> None:
    _state.threads = count


def get_num_threads() -> int:
    return _state.threads


set_num_interop_threads, get_num_interop_threads = set_num_threads, get_num_threads


def set_flush_denormal(mode: bool) -> bool:
    """False, as PyTorch says where it cannot."""
    return False


# torch.backends


def is_available() -> bool:
    """cuDNN, MKL, Apple's MPS and Intel's XPU are never used."""
    return False


is_built = is_available


def device_count() -> int:
    return 0


def version() -> None:
    return None


@contextmanager
def _block() -> Iterator[None]:
    yield


def flags(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    """A block, or a decorator, that would choose among CUDA's kernels."""
    return _block()


def enable(enabled: bool = True) -> None:
    """Would allow one of CUDA's attention kernels."""


sdp_kernel = sdpa_kernel = flags
enable_flash_sdp = enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable
flash_sdp_enabled = mem_efficient_sdp_enabled = is_available
enabled, benchmark, deterministic, allow_tf32 = False, False, True, False
matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=False,
    allow_bf16_reduced_precision_reduction=False,
    fp32_precision="ieee",
)
conv, rnn = SimpleNamespace(fp32_precision="ieee"), SimpleNamespace(fp32_precision="ieee")


class SDPBackend(enum.Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4
