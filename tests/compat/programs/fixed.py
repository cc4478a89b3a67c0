"""Weights and data from NumPy, since the two libraries' generators differ."""

import numpy as np
import torch

rng = np.random.default_rng(0)


def normal(*shape):
    return torch.from_numpy(rng.standard_normal(shape)).float()


@torch.no_grad()
def initialise(model):
    for name, weight in sorted(model.state_dict(keep_vars=True).items()):
        if isinstance(weight, torch.nn.Parameter):
            weight.copy_(normal(*weight.shape) * (weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.3))
        elif name.endswith(("_u", "_v")):  # a spectral norm's vectors
            weight.copy_(torch.nn.functional.normalize(normal(*weight.shape), dim=0))
    return model
