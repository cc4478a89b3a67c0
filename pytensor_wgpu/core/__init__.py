"""Tensors, autograd, the ops and `compile`. Everything public here is re-exported by the package."""

from .tensor import Tensor  # first: the class and the ops refer to each other

# isort: split
from .boundary import guard_ops
from .ops import totals  # noqa: F401  (it registers composed forms)

_methods = {name: method for base in reversed(Tensor.__mro__) for name, method in vars(base).items()}
for _name, _op in guard_ops(_methods, _methods).items():
    setattr(Tensor, _name, _op)

__all__ = ["Tensor"]
