"""What `import torch` gives, and what it says of a name that it lacks."""

import importlib
import importlib.metadata
import importlib.util
from typing import List  # noqa: UP035

import pytest
import torch

import pytensor_wgpu as pw
from pytensor_wgpu.compat.alias import names_of
from pytensor_wgpu.compat.layout import MODULES
from pytensor_wgpu.compat.missing import ADVICE


def test_every_module_imports_and_is_an_attribute_of_its_parent():
    for name in MODULES:
        parent, _, own = name.rpartition(".")
        module = importlib.import_module(name)
        if parent in MODULES and own not in names_of(parent):
            assert getattr(importlib.import_module(parent), own) is module
    assert torch.Tensor is pw.Tensor and torch.nn.modules.linear.Linear is pw.nn.Linear


def test_a_second_install_changes_nothing():
    convert = torch.Tensor.to
    pw.install_as_torch()
    assert importlib.import_module("torch") is torch and torch.Tensor.to is convert


def test_the_version_compares_as_a_version():
    assert "1.13" < torch.__version__ < "2.10" and torch.__version__ >= (2, 1)
    assert importlib.metadata.version("torch") == torch.__version__


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [
        ("torch.zeroes", AttributeError, "has no torch.zeroes. Did you mean zeros?"),
        ("torch.sparse.mm", AttributeError, "dense tensor"),
        ("torch.ones(2).to_sparse()", AttributeError, "dense tensor"),
        ("torch.jit.save", AttributeError, "save_graph"),
        ("import torch.utils.cpp_extension", ModuleNotFoundError, "custom_op"),
        ("from torch.nn import Linaer", ImportError, "Did you mean Linear?"),
        ("from torch.fx import symbolic_trace; symbolic_trace(abs)", RuntimeError, "save_graph"),
        ("torch.ones(2, device='mps')", ValueError, "Use 'cuda'"),
    ],
)
def test_a_missing_name_says_what_to_use(code, kind, advice):
    with pytest.raises(kind, match=advice) as raised:
        exec(code)
    assert isinstance(raised.value, pw.Error)


def test_a_program_can_ask_whether_a_name_exists():
    assert not hasattr(torch, "sparse") and not hasattr(torch.ones(1), "to_sparse")
    assert importlib.util.find_spec("torch.sparse") is None and importlib.util.find_spec("torch.nn")


def test_no_advice_is_for_a_name_that_exists():
    for name in ADVICE:
        parent, _, own = name.rpartition(".")
        if parent in MODULES and (found := names_of(parent).get(own)) is not None:
            assert hasattr(found, "is_unsupported"), name


def test_scripting_is_the_identity():
    layer = torch.nn.Linear(2, 2)
    assert torch.jit.script(layer) is layer and torch.jit.trace(layer, torch.ones(2)) is layer
    assert torch.jit.ignore(abs) is abs and torch.jit.ignore(drop=True)(abs) is abs
    assert torch.jit.isinstance([layer.bias], List[torch.Tensor])  # noqa: UP006
    assert not torch.jit.isinstance([1], list[torch.Tensor])


def test_one_process_is_a_whole_group():
    dist = torch.distributed
    with pytest.raises(pw.Error, match="init_process_group first"):
        dist.get_rank()
    with pytest.raises(pw.Error, match="one process"):
        dist.init_process_group("nccl", rank=0, world_size=2)
    dist.init_process_group("nccl", rank=0, world_size=1)
    mine, gathered = torch.arange(3.0), [torch.zeros(3)]
    dist.all_reduce(mine, op=dist.ReduceOp.SUM, async_op=True).wait()
    dist.all_gather(gathered, mine)
    assert (dist.get_rank(), dist.get_world_size(), gathered[0].tolist()) == (0, 1, [0, 1, 2])
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1), device_ids=[0])
    with model.no_sync():
        model(mine).backward()
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    assert model.module.weight.grad.tolist() == [[0, 1, 2]]
    dist.destroy_process_group()
    assert not dist.is_initialized()
    with pytest.raises(pw.Error, match="one process"):
        torch.multiprocessing.spawn(print, nprocs=2)


def test_the_layers_call_a_function_that_the_program_has_replaced(monkeypatch):
    layer, x = torch.nn.ReLU(), -torch.ones(1)
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "relu", lambda input, inplace=False: input.abs())
        assert layer(x).item() == 1
    assert layer(x).item() == 0
