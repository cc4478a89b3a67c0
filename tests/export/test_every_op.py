"""Each op's cases go through a saved graph and through ONNX, so a new op cannot be left behind."""

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu import nn
from pytensor_wgpu.export.graphs.vocabulary import VOCABULARY
from tests.ops import runner
from tests.ops.cases import all_cases

from .running import as_graph, as_onnx, run_onnx, session_of, tensors_in

# What docs/export.md says is not kept: rounding to float16, and which weights a long attention drops.
NOT_KEPT = ("half/rounding", "half/shapes", "half/casts", "fused/attention-dropout-in-blocks")
CASES = {name: case for name, case in all_cases(pw, F).items() if case.compiles and name not in NOT_KEPT}
# ONNX leaves open what its ops do with NaN and at the ends of a type's range.
PLAIN = [name for name, case in CASES.items() if not (case.is_random or name.startswith("extremes/"))]
PLAIN.remove("layers/dropout-off")  # which draws, with p=1, and so is refused


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return tensors_in(self.function(*inputs))


def inputs_of(case):
    random = np.random.RandomState(0)
    return tuple(pw.tensor(each.draw(random)) for each in case.inputs)


def arrays(found):
    return {label: tensor.detach().numpy() for label, tensor in found.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_graph_gives_the_same_values_and_gradients(name):
    case = CASES[name]

    def with_fixed_inputs(*inputs):
        return case.function(
            *(x if each.requires_grad else x.detach() for x, each in zip(inputs, case.inputs, strict=True))
        )

    loaded = pw.load_graph(as_graph(Calling(with_fixed_inputs), inputs_of(case), free_dims=()))
    found, expected = runner.run(case._replace(function=loaded), pw), runner.run(case, pw)
    assert not runner.faults(case, arrays(found), arrays(expected))


@pytest.mark.parametrize("name", PLAIN)
def test_onnx_gives_the_same_values(name):
    case, inputs = CASES[name], inputs_of(CASES[name])
    found = run_onnx(session_of(as_onnx(Calling(case.function), inputs, free_dims=())), *inputs)
    expected = [each.detach().numpy() for each in tensors_in(case.function(*inputs))]
    tolerant = case._replace(rtol=max(case.rtol, 1e-4))
    assert not runner.faults(tolerant, dict(enumerate(found)), dict(enumerate(expected)))


def test_the_vocabulary_is_the_documented_one(request):
    page = (request.config.rootpath / "docs/export.md").read_text("utf-8")
    table = page.partition("### Ops")[2].partition("\n#")[0]
    listed = {
        name
        for line in table.splitlines()
        if line.startswith("| `")
        for name in line.split("|")[1].split("`")[1::2]
    }
    assert listed == set(VOCABULARY)
