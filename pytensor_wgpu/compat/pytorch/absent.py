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
