"""Weight norm and spectral norm in their older form, whose tensors lie beside the layer's own.

The weight is computed whenever it is read, and not stored by the hook, so that a call can be compiled.
"""

from __future__ import annotations

from typing import Any

from ...core import Tensor
from ...core.modes import no_grad
from ...core.ops.checks import as_int
from ...errors import ArgumentError
from ..module import Module
from ..parameter import Parameter
from .parametrizations import (
    as_matrix,
    norm_except_dim,
    output_dim,
    over_singular_value,
    refine,
    tensor_named,
    unit_vectors,
    with_norm,
)


class _WeightHook:
    name: str

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: Any) -> None:
        if self.name in vars(module):  # what was assigned to the weight lasts until the next call
            delattr(module, self.name)
            module._note_change()

    def _install(self, op: str, module: Module) -> Tensor:
        """Gives the parameter that it replaces."""
        if self.name in module._derived_tensors:
            raise ArgumentError(f"{op}: {self.name!r} of {type(module).__name__} is normalised already")
        weight = tensor_named(op, module, self.name)
        delattr(module, self.name)
        module._derived_tensors[self.name] = self.compute_weight
        module.register_forward_pre_hook(self)
        return weight

    @classmethod
    @no_grad()
    def _uninstall(cls, op: str, module: Module, name: str, *parts: str) -> Module:
        hooks = module._forward_pre_hooks
        key = next((key for key, hook in hooks.items() if isinstance(hook, cls) and hook.name == name), None)
        if key is None:
            raise ArgumentError(f"{op}: {name!r} of {type(module).__name__} has no such norm")
        del hooks[key]
        weight = module._derived_tensors.pop(name)(module)
        for part in parts:
            delattr(module, f"{name}_{part}")
        setattr(module, name, Parameter(weight))
        return module


class WeightNorm(_WeightHook):
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        return with_norm(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)


@no_grad()
def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learns a weight as `weight_g * weight_v / ‖weight_v‖`, with a norm for each slice along `dim`."""
    norms = norm_except_dim(tensor_named("weight_norm", module, name), 2, dim)
    weight = WeightNorm(name, dim)._install("weight_norm", module)
    module.register_parameter(f"{name}_g", Parameter(norms))
    module.register_parameter(f"{name}_v", Parameter(weight))
    return module


def remove_weight_norm(module: Module, name: str = "weight") -> Module:
    """Makes the weight a plain parameter again, with its present values."""
    return WeightNorm._uninstall("remove_weight_norm", module, name, "g", "v")


class SpectralNorm(_WeightHook):
    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        self.name, self.dim, self.eps = name, dim, eps
        self.n_power_iterations = as_int("spectral_norm", "n_power_iterations", n_power_iterations, 1)

    def _tensors(self, module: Module) -> list[Tensor]:
        return [getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v")]

    def compute_weight(self, module: Module) -> Tensor:
        weight, u, v = self._tensors(module)
        return over_singular_value(weight, self.dim, u, v)

    def __call__(self, module: Module, inputs: Any) -> None:
        super().__call__(module, inputs)
        weight, u, v = self._tensors(module)
        matrix = as_matrix(weight.detach(), self.dim)
        for _ in range(self.n_power_iterations if module.training else 0):
            refine(v, matrix.T, u, self.eps)
            refine(u, matrix, v, self.eps)


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides `weight_orig` by its largest singular value, as a matrix with a row for each slice along `dim`.

    While training, each call takes `n_power_iterations` steps of the power method.
    """
    hook = SpectralNorm(name, n_power_iterations, output_dim(module, dim), eps)
    u, v = unit_vectors(as_matrix(tensor_named("spectral_norm", module, name).detach(), hook.dim), eps)
    weight = hook._install("spectral_norm", module)
    module.register_parameter(f"{name}_orig", weight)  # type: ignore[arg-type]
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    vars(module)[name] = weight.detach()  # until the first call, initialising the weight reaches the original
    return module


def remove_spectral_norm(module: Module, name: str = "weight") -> Module:
    """Makes the weight a plain parameter again, with its present values."""
    return SpectralNorm._uninstall("remove_spectral_norm", module, name, "orig", "u", "v")
