import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn


@pytest.fixture
def rows():
    """50 examples of 3 features and 2 classes: 40 to train on, and 10 held out."""
    inputs = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    return inputs, (inputs[:, 0] > inputs[:, 1]).astype(np.int32)


@pytest.fixture
def make_model():
    """The same weights each time, with dropout and running statistics for a checkpoint to get right."""

    def make():
        pw.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 2))

    return make


@pytest.fixture
def bits_of():
    return lambda model: {name: tensor.numpy().tobytes() for name, tensor in model.state_dict().items()}
