"""Optimizers, like `torch.optim`. Their updates, settings and step counts live on the device."""

from . import lr_scheduler
from .adam import Adadelta, Adam, AdamMini, AdamW, RMSprop
from .lbfgs import LBFGS
from .optimizer import Optimizer
from .sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "AdamMini", "RMSprop", "Adadelta", "LBFGS", "Optimizer", "lr_scheduler"]
