"""The layers and losses as functions, like `torch.nn.functional`."""

# ruff: noqa: F403  (each module lists its own public names)

import typing as _typing

from ..core.boundary import guard_ops as _guard_ops
from ..core.ops.joining import pad as pad
from ..core.ops.unary import sigmoid as sigmoid
from ..core.ops.unary import tanh as tanh
from .activations import *
from .adaptive_pooling import *
from .attention import *
from .convolution import *
from .ctc import *
from .embedding_bags import *
from .linear import *
from .losses import *
from .margin_losses import *
from .multihead import *
from .norms import *
from .patches import *
from .pooling import *
from .random import *
from .resizing import *
from .sampling import *
from .volumes import *

_ops = _guard_ops(globals(), list(globals()))
globals().update(_ops)
if not _typing.TYPE_CHECKING:  # a type checker follows the imports instead
    __all__ = list(_ops)
