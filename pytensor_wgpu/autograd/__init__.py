"""Custom gradients, and tools around `Tensor.backward`."""

from . import functional
from .anomaly_mode import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from .checks import gradcheck, gradgradcheck
from .function import Function
from .gradients import backward, grad

__all__ = [
    "Function", "backward", "grad", "gradcheck", "gradgradcheck", "functional",
    "detect_anomaly", "set_detect_anomaly", "is_anomaly_enabled",
]  # fmt: skip
