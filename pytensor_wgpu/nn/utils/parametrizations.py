"""Weight norm and spectral norm, as parametrizations."""

from __future__ import annotations

from functools import partial
from typing import Any

from ... import functional as F
from ...core import Tensor
from ...core.modes import autocast, no_grad
from ...core.ops.checks import as_dim, as_int
from ...core.ops.random import randn
from ...errors import ArgumentError
from ..module import Module
from .parametrize import register_parametrization

__all__ = ["weight_norm", "spectral_norm"]


def norm_except_dim(v: Tensor, pow: float = 2, dim: int | None = 0) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 and None mean the norm of all."""
    if dim is None or dim == -1:
        return v.norm(pow)
    kept = as_dim("weight_norm", v, dim)
    return v.unsqueeze(-1).norm(pow, [n for n in range(v.ndim + 1) if n != kept], keepdim=True).squeeze(-1)


def with_norm(v: Tensor, g: Tensor, dim: int | None = 0) -> Tensor:
    return v * (g / norm_except_dim(v, 2, dim))


def tensor_named(op: str, module: Module, name: str) -> Tensor:
    if not isinstance(found := getattr(module, name, None), Tensor):
        raise ArgumentError(f"{op}: {type(module).__name__} has no parameter {name!r}")
    return found


class _WeightNorm(Module):
    _repr_fields = ""

    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return with_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, 2, self.dim), weight


def _rename_old_keys(name: str, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    for n, part in enumerate("gv"):
        if (old := f"{prefix}{name}_{part}") in state_dict:
            state_dict[f"{prefix}parametrizations.{name}.original{n}"] = state_dict.pop(old)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learns a weight as `g * v / ‖v‖`, with a norm for each slice along `dim`.

    The module also loads the `state_dict` of one under `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_old_keys, name))
    return module


def output_dim(module: Module, dim: int | None) -> int:
    return int(getattr(module, "transposed", False) is True) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def unit_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    """Random starts for the left and the right singular vector."""
    return [
        F.normalize(randn(n, device=matrix.device, dtype=matrix.dtype), dim=0, eps=eps) for n in matrix.shape
    ]


@no_grad()
def refine(vector: Tensor, matrix: Tensor, other: Tensor, eps: float) -> None:
    """Half a step of the power method."""
    vector.copy_(F.normalize((matrix * other).sum(1), dim=0, eps=eps))


def over_singular_value(weight: Tensor, dim: int, u: Tensor, v: Tensor) -> Tensor:
    # Copies, since a GAN calls its discriminator again before the backward pass.
    with autocast(enabled=False):
        return weight / u.clone().dot(as_matrix(weight, dim) @ v.clone())


class _SpectralNorm(Module):
    _repr_fields = ""

    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self.n_power_iterations = as_int("spectral_norm", "n_power_iterations", n_power_iterations, 1)
        self.dim, self.eps = as_dim("spectral_norm", weight, dim), eps
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), unit_vectors(as_matrix(weight, dim), eps), strict=True):
                self.register_buffer(name, vector)
            self._power_method(weight, 15)

    def _power_method(self, weight: Tensor, steps: int) -> None:
        matrix = as_matrix(weight.detach(), self.dim)
        for _ in range(steps):
            refine(self._u, matrix, self._v, self.eps)
            refine(self._v, matrix.T, self._u, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        self._power_method(weight, self.n_power_iterations if self.training else 0)
        return over_singular_value(weight, self.dim, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides a weight by its largest singular value, as a matrix with a row for each slice along `dim`.

    While training, each read of the weight takes `n_power_iterations` steps of the power method.
    """
    weight = tensor_named("spectral_norm", module, name)
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, output_dim(module, dim), eps)
    )
