"""Layers and their building blocks, like `torch.nn`."""

# ruff: noqa: F403  (each module lists its own public names)

import inspect as _inspect
import typing as _typing

from . import functional, init, utils
from .activations import *
from .attention import *
from .collector import *
from .containers import *
from .convolution import *
from .dropout import *
from .lazy import *
from .linear import *
from .losses import *
from .margin_losses import *
from .module import *
from .norms import *
from .padding import *
from .parameter import *
from .pooling import *
from .recurrent import *
from .shapes import *
from .transformer import *

if not _typing.TYPE_CHECKING:  # a type checker follows the imports instead
    __all__ = ["functional", "init", "utils"]
    __all__ += [name for name, each in globals().items() if name[0] != "_" and not _inspect.ismodule(each)]
