"""Private and retired names in `torch.utils.data`."""

from collections.abc import Callable
from typing import Any

from ...utils.data.loader import LoaderIterator
from ..missing import unsupported

__all__ = ["IterDataPipe", "MapDataPipe"]

IterDataPipe = unsupported("torch.utils.data.IterDataPipe")
MapDataPipe = unsupported("torch.utils.data.MapDataPipe")

_BaseDataLoaderIter = LoaderIterator
_collate_fn_t = Callable[[list[Any]], Any]
_worker_init_fn_t = Callable[[int], None]
