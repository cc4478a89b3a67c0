"""Loaders and torchvision, under their PyTorch names."""

import numpy as np
import torch
import torchvision
from torch.utils.data.dataloader import DataLoader, default_collate
from torchvision.transforms import v2

import pytensor_wgpu as pw


def test_float64_stays_on_numpy_and_is_rounded_for_webgpu():
    rows = [(np.zeros(2), 0.5)] * 2
    assert [(x.dtype, x.is_cuda) for x in next(iter(DataLoader(rows, 2)))] == [(torch.float32, True)] * 2
    with torch.device("cpu"):
        assert [each.dtype for each in default_collate(rows)] == [torch.float64] * 2


def test_a_transform_may_use_tensors_that_are_on_the_gpu():
    mean, std = torch.tensor([0.25, 0.5, 0.75]), torch.full((3,), 2.0)
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]

    def images(*more):
        dataset = torchvision.datasets.FakeData(4, (3, 2, 2), transform=v2.Compose([*steps, *more]))
        return next(iter(DataLoader(dataset, 4, num_workers=2)))[0]

    before = pw.stats().readbacks
    plain, shifted, normalized = (
        images(),
        images(lambda x: x - mean[:, None, None]),
        images(v2.Normalize(mean, std)),
    )
    assert pw.stats().readbacks == before and shifted.is_cuda
    assert torch.allclose(shifted, plain - mean.view(3, 1, 1)) and torch.allclose(normalized, shifted / 2)
