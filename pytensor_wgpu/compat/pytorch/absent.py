"""Names that packages import, annotate with or test for, but rarely call. A call raises, with advice."""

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
__all__ = ["SymInt", "SymFloat", "SymBool", *DTYPES.split()]
