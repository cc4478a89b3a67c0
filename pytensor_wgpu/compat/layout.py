"""The modules that a program can import as `torch` and `torchvision`, and where their names come from."""

from __future__ import annotations

# A source is a module of this library, which gives its `__all__`, or "module: some names". Later ones win.
MODULES: dict[str, list[str]] = {
    "torch": ["", "compat.pytorch.toplevel"],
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
    "torch.utils.tensorboard": ["utils.tensorboard"],
    "torch.utils.tensorboard.writer": ["utils.tensorboard"],
    "torch.utils.tensorboard.summary": ["utils.tensorboard: hparams"],
    # Devices
    "torch.amp": ["amp"],
    "torch.cuda": ["cuda"],
    # torchvision
}
