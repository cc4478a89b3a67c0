"""Looking inside a model while it trains. Every number is reduced on the device, and no state changes."""

from .inspector import Inspector
from .splitting import Splitting

__all__ = ["Inspector", "Splitting"]
