"""Names that packages import, annotate with or test for, but rarely call. A call raises, with advice."""

from typing import Any

import numpy as np

from ...ir import dtypes
from ..missing import unsupported

Proxy, Node, Graph = (unsupported(f"torch.fx.{name}") for name in ("Proxy", "Node", "Graph"))
GraphModule, Tracer = unsupported("torch.fx.GraphModule"), unsupported("torch.fx.Tracer")
symbolic_trace = unsupported("torch.fx.symbolic_trace")
SymInt, SymFloat, SymBool = (unsupported(f"torch.{name}") for name in ("SymInt", "SymFloat", "SymBool"))
Value = unsupported("torch._C.Value")
DTensor = unsupported("torch.distributed.tensor.DTensor")
FullyShardedDataParallel = unsupported("torch.distributed.fsdp.FullyShardedDataParallel")
nested_tensor = unsupported("torch.nested.nested_tensor")
profile = unsupported("torch.profiler.profile")
ProfilerActivity = unsupported("torch.profiler.ProfilerActivity")


class _AbsentDType:
    """Packages list every dtype in their tables. No tensor has this one, and asking for it is an error."""

    is_complex = False

    def __init__(self, name: str) -> None:
        self._name, self.is_floating_point = name, name.startswith("float")
        self.is_unsupported = True

    def __repr__(self) -> str:
        return f"torch.{self._name}"


DTYPES = "uint16 uint32 uint64 qint8 quint8 qint32 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
globals().update({name: _AbsentDType(name) for name in DTYPES.split()})
LAYOUTS = [f"sparse_{each}" for each in ("coo", "csr", "csc", "bsr", "bsc")]
globals().update({name: unsupported(f"torch.sparse.{name}") for name in LAYOUTS})
__all__ = ["SymInt", "SymFloat", "SymBool", "finfo", "iinfo", *DTYPES.split(), *LAYOUTS]

# The largest number, the step after 1, and the smallest normal number, as PyTorch gives them.
_FLOAT8 = {
    "float8_e4m3fn": (448.0, 2**-3, 2**-6),
    "float8_e5m2": (57344.0, 2**-2, 2**-14),
    "float8_e4m3fnuz": (240.0, 2**-3, 2**-7),
    "float8_e5m2fnuz": (57344.0, 2**-3, 2**-15),
}


def finfo(type: Any = None) -> dtypes.FloatInfo:
    if not (isinstance(type, _AbsentDType) and type._name in _FLOAT8):
        return dtypes.finfo(type)
    largest, eps, tiny = _FLOAT8[type._name]
    return dtypes.FloatInfo(-largest, largest, eps, tiny, tiny, 1.0, 8, type._name)


def iinfo(type: Any) -> dtypes.IntegerInfo:
    if not (isinstance(type, _AbsentDType) and type._name.startswith("uint")):
        return dtypes.iinfo(type)
    info = np.iinfo(type._name)
    return dtypes.IntegerInfo(0, int(info.max), info.bits, type._name)
