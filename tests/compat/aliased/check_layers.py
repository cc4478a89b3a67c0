"""The paths and private names of `torch.nn` that packages import."""

import torch
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.loss import _Loss
from torch.nn.modules.utils import _pair, consume_prefix_in_state_dict_if_present
from torch.nn.utils.weight_norm import WeightNorm


def test_the_private_bases_can_be_subclassed_and_tested_for():
    class Pointwise(_ConvNd):
        def __init__(self):
            super().__init__(2, 3, _pair(1), _pair(1), _pair(0), _pair(1), False, _pair(0), 1, True, "zeros")

    assert Pointwise().weight.shape == (3, 2, 1, 1) and _Loss(size_average=False).reduction == "sum"
    norm = torch.nn.InstanceNorm2d(2)
    assert isinstance(norm, _NormBase) and not isinstance(norm, _BatchNorm)


def test_weight_norm_is_a_function_after_its_module_is_imported():
    layer = torch.nn.utils.weight_norm(torch.nn.Linear(2, 2))
    assert [type(hook) for hook in layer._forward_pre_hooks.values()] == [WeightNorm]


def test_a_wrappers_prefix_can_be_stripped():
    state = torch.nn.ModuleDict({"module": torch.nn.Linear(1, 1)}).state_dict()
    consume_prefix_in_state_dict_if_present(state, "module.")
    assert list(state) == ["weight", "bias"] and list(state._metadata) == [""]


def test_tensors_can_be_swapped_in_for_a_block():
    layer = torch.nn.utils.skip_init(torch.nn.Linear, 1, 1)
    with torch.nn.utils.stateless._reparametrize_module(layer, {"bias": torch.ones(1)}):
        assert layer(torch.ones(1)).item() == 1
    assert layer(torch.ones(1)).item() == 0
