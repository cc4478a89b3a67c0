"""Each op's cases go through a saved graph and through ONNX, so a new op cannot be left behind."""

from dataclasses import replace

import numpy as np
import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.core.dispatch import emit
from pytensor_wgpu.export.graphs.program import SAVED_OPS
from pytensor_wgpu.export.onnx.network import has_rule
from pytensor_wgpu.ir.ops import OPS
from tests.ops import runner
from tests.ops.cases import all_cases

from .running import Calling, as_graph, as_onnx, assert_close, run_onnx, session_of, tensors_in

# What docs/export.md says is not kept: rounding to a half, and which weights a long attention drops.
NOT_KEPT = ("half/rounding", "half/shapes", "half/casts", "fused/attention-dropout-in-blocks")
NOT_KEPT += ("dtypes/bfloat16-rounding", "dtypes/view", "dtypes/view-other-size")  # those views are refused
CASES = {name: case for name, case in all_cases(pw, F).items() if case.compiles and name not in NOT_KEPT}
# ONNX leaves open what its ops do with NaN and at the ends of a type's range.
PLAIN = [name for name, case in CASES.items() if not (case.is_random or name.startswith("extremes/"))]
PLAIN.remove("layers/dropout-off")  # which draws, with p=1, and so is refused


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


def test_the_saved_ops_are_the_documented_ones(request):
    page = (request.config.rootpath / "docs/export.md").read_text("utf-8")
    table = page.partition("### Ops")[2].partition("\n#")[0]
    listed = {
        name
        for line in table.splitlines()
        if line.startswith("| `")
        for name in line.split("|")[1].split("`")[1::2]
    }
    assert {name for name in SAVED_OPS if not OPS[name].is_elementwise} <= listed <= SAVED_OPS


def lacking(has_rule):
    """The ops of the table with neither a rule nor a composed form."""
    only_deferred = {"copy_at", "assign_at"}  # no recording holds them
    return {name for name, op in OPS.items() if not (has_rule(name) or op.composed_form)} - only_deferred


def test_every_op_has_a_rule_or_a_composed_form(monkeypatch):
    assert OPS.keys() >= SAVED_OPS
    assert lacking(SAVED_OPS.__contains__) == lacking(has_rule) == set()
    monkeypatch.setitem(OPS, "novel", replace(OPS["softmax"], composed_form=None))
    assert lacking(SAVED_OPS.__contains__) == lacking(has_rule) == {"novel"}


def test_a_new_elementwise_op_needs_no_rule(monkeypatch):
    monkeypatch.setitem(OPS, "cube", replace(OPS["exp"], ufunc=None, composed_form=lambda x: x * x * x))
    x, model = pw.randn(5, 2), Calling(lambda x: emit("cube", [x.detach()], x.shape, x.dtype))
    found = run_onnx(session_of(as_onnx(model, x[:2])), x) + pw.load_graph(as_graph(model, x[:2]))(x)
    assert_close(found, [x**3] * 2)
