"""The modules that a program can import as `torch` and `torchvision`, and where their names come from."""

from __future__ import annotations

# A source is a module of this library, which gives its `__all__`, or "module: some names". Later ones win.
MODULES: dict[str, list[str]] = {
    "torch": ["", "compat.pytorch.toplevel", "compat.pytorch.dtypes"],
    # Autograd
    "torch.autograd": ["autograd"],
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
    "torch.utils.checkpoint": ["utils.checkpoint"],
    # Devices
    "torch.amp": ["amp"],
    "torch.amp.autocast_mode": ["amp: autocast custom_fwd custom_bwd is_autocast_available"],
    "torch.amp.grad_scaler": ["amp: GradScaler"],
    "torch.cuda": ["cuda"],
    # torchvision
}
