"""Like `torch.nn.utils`."""

from . import parametrizations, parametrize, rnn
from .parameters import clip_grad_norm_, clip_grad_value_, parameters_to_vector, vector_to_parameters
from .weight_hooks import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters", "rnn",
    "weight_norm", "remove_weight_norm", "spectral_norm", "remove_spectral_norm", "parametrize",
    "parametrizations",
]  # fmt: skip
