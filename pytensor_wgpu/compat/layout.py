"""The modules that a program can import as `torch` and `torchvision`, and where their names come from."""

from __future__ import annotations

_GRAD_MODES = "core.modes: no_grad enable_grad set_grad_enabled inference_mode"

# A source is a module of this library, which gives its `__all__`, or "module: some names". Later ones win.
MODULES: dict[str, list[str]] = {
    "torch": [
        "",
        "compat.pytorch.toplevel",
        "func: vmap",
        "autograd: is_anomaly_enabled",
        "compat.pytorch.autograd: is_inference_mode_enabled",
    ],
    # Autograd
    "torch.autograd": ["autograd", "compat.pytorch.autograd", _GRAD_MODES],
    "torch.autograd.anomaly_mode": ["autograd.anomaly_mode"],
    "torch.autograd.forward_ad": ["compat.pytorch.autograd: unpack_dual"],
    "torch.autograd.function": ["autograd.function", "compat.pytorch.autograd: InplaceFunction"],
    "torch.autograd.functional": ["autograd.functional"],
    "torch.autograd.grad_mode": [_GRAD_MODES],
    "torch.autograd.profiler": ["compat.pytorch.autograd: record_function profile emit_nvtx"],
    "torch.autograd.variable": ["compat.pytorch.autograd"],
    "torch.func": ["func"],
    "torch.nn.utils.stateless": ["func: functional_call"],
    # Maths
    "torch.linalg": ["linalg"],
    # Layers
    "torch.nn": ["nn"],
    "torch.nn.functional": ["functional"],
    "torch.nn.init": ["nn.init"],
    "torch.nn.parameter": ["nn.parameter"],
    "torch.nn.utils": ["nn.utils"],
    "torch.nn.utils.rnn": ["nn.utils.rnn"],
    # Optimizers
    "torch.optim": ["optim"],
    "torch.optim.lr_scheduler": ["optim.lr_scheduler"],
    # Distributions
    "torch.distributions": ["distributions"],
    # Data
    "torch.utils": [],
    "torch.utils.data": ["utils.data"],
    # Tools
    "torch.utils.checkpoint": [
        "utils.checkpoint",
        "compat.pytorch.autograd: get_device_states set_device_states detach_variable",
    ],
    # Devices
    "torch.amp": ["amp"],
    "torch.cuda": ["cuda"],
    # torchvision
}
