"""`torch.return_types`: the named tuples that ops give. Here, those with the same fields are one class."""

from ...core.ops.reductions import ValuesAndIndices
from ...core.ops.statistics import MinAndMax

__all__ = [
    "max",
    "min",
    "sort",
    "topk",
    "median",
    "nanmedian",
    "mode",
    "kthvalue",
    "cummax",
    "cummin",
    "aminmax",
]

max = min = sort = topk = median = nanmedian = mode = kthvalue = cummax = cummin = ValuesAndIndices
aminmax = MinAndMax
