"""The private names that packages import from `torch.distributions.utils`."""

from ...distributions.utils import sum_rightmost as _sum_rightmost
from .samplers import _standard_normal

__all__ = ["_standard_normal", "_sum_rightmost"]
