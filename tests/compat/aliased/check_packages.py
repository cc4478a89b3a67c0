"""What a package's functions may mention, and the errors of the parts that packages use."""

from types import SimpleNamespace

import pytest
import torch
import torchvision

import pytensor_wgpu as pw


def in_function(body, module="package"):
    names = {"__name__": module, "torch": torch}
    exec("def function(x):\n    " + body.replace("\n", "\n    "), names)
    return names["function"](torch.nn.AvgPool1d(2))


@pytest.mark.parametrize(
    "body",
    [
        "return isinstance(x, torch.ao.nn.quantized.Linear)",
        "return isinstance(x, (torch.sparse.Tensor, torch.nn.Linear))",
        "return issubclass(type(x), torch.export.ExportedProgram)",
        "from torch.distributed.pipelining import PipelineStage\nreturn isinstance(x, PipelineStage)",
    ],
)
def test_nothing_is_an_instance_of_a_missing_class(body):
    assert in_function(body) is False
    with pytest.raises(pw.Error, match="has no"):
        in_function(body, "__main__")


@pytest.mark.parametrize(
    "body",
    [
        "return isinstance(torch.sparse.mm(x, x), int)",
        "return isinstance(x, int) or callable(torch.sparse)",
        "from torch.masked import amax\namax(x)",
        "try:\n    import torch.ao.pruning\nexcept ImportError:\n    raise",
        "return isinstance(x, torch.nn.modules.pooling._AvgPoolNd)",  # true in PyTorch
        "torch.ops.aten.convolution(x, x)",
        "torch.ops.load_library('ops.so')",
        "torch.__future__",
        "with torch.utils.flop_counter.FlopCounterMode(): pass",
    ],
)
def test_any_other_use_raises(body):
    with pytest.raises(pw.Error, match="has no"):
        in_function(body)


def imported(source):
    names = {"__spec__": SimpleNamespace(_initializing=True), "torch": torch, "found": None}
    exec(source, names)
    return names["found"]


@pytest.mark.parametrize(
    ("source", "is_placeholder"),
    [
        ("try: found = torch.sparse\nexcept ImportError: pass", True),
        ("try: found = torch.sparse\nexcept (OSError, KeyError) as e: pass\nexcept TypeError: pass", True),
        ("try: from torch import absent\nexcept ImportError: from torch import sparse as found", True),
        ("try: from torch import sparse as found\nexcept ImportError: pass", False),
        ("try: found = torch.sparse\nexcept OSError: pass\nexcept (KeyError, AttributeError): pass", False),
        ("try:\n  try: found = torch.sparse\n  except ImportError: pass\nexcept Exception: pass", False),
        ("try: found = torch.sparse\nexcept: pass", False),
        ("from contextlib import suppress\nwith suppress(AttributeError): found = torch.sparse", False),
    ],
)
def test_only_a_handler_that_would_catch_the_error_sees_it(source, is_placeholder):
    assert (imported(source) is not None) == is_placeholder


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("resnet18", 11_689_512),
        ("resnext50_32x4d", 25_028_904),
        ("vgg11_bn", 132_868_840),
        ("alexnet", 61_100_840),
    ],
)
def test_classifiers_have_torchvisions_sizes(name, count):
    with torch.device("meta"):
        model = getattr(torchvision.models, name)(weights=None)
        assert model(torch.ones(2, 3, 64, 64)).shape == (2, 1000)
    assert sum(each.numel() for each in model.parameters()) == count


def test_a_custom_op_says_what_it_lacks():
    def twice(x):
        return 2 * x

    x = torch.ones(2, requires_grad=True)
    with pytest.raises(pw.Error, match="register_autograd"):
        torch.library.custom_op("checks::plain", twice, mutates_args=())(x).sum().backward()
    with pytest.raises(pw.Error, match="no kernel for the device 'cpu'"):
        torch.library.custom_op("checks::gpu", twice, mutates_args=(), device_types="cuda")(x.cpu())
    with pytest.raises(pw.Error, match="cannot be replaced"):
        torch.library.Library("aten", "IMPL").impl("add", twice, "CPU")


def test_the_gpu_stays_available_while_a_model_is_built_on_meta():
    with torch.device("meta"):
        assert torch.cuda.is_available() and torch.cuda._initialized
        assert torch.ones(1, dtype=torch.float64).is_meta and torch.ones(1, device="cuda").is_cuda
    with pytest.raises(pw.Error, match="no values"):
        torch.ones(2).add_(torch.ones(2, device="meta"))
