"""Gives the basic classes PyTorch's names. Packages choose their backend by `type(x).__module__`."""

from __future__ import annotations

from ..core.devices import Device
from ..core.replay import purity
from ..core.tensor import Tensor
from ..ir.dtypes import DType
from ..ir.layout import Size
from ..nn import Parameter

_NAMES: dict[type, str] = {
    Tensor: "torch.Tensor",
    Parameter: "torch.nn.parameter.Parameter",
    Size: "torch.Size",
    DType: "torch.dtype",
    Device: "torch.device",
}


def rename_classes() -> None:
    DType.__reduce__ = lambda self: self.name  # type: ignore[method-assign]  # pickle now looks in `torch`
    for kind, full in _NAMES.items():
        module, _, name = full.rpartition(".")
        kind.__module__, kind.__name__, kind.__qualname__ = module, name, name
        purity.ALIASES.add(module)
        subclasses: list[type] = kind.__subclasses__()
        for twin in subclasses:
            if vars(twin).get("_real_class") is kind:  # the class of its complex instances
                twin.__module__ = module
