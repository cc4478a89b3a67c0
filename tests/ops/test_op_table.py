"""Every op of the table has a rule on each backend, and the table's own rules tell right nodes from wrong."""

from dataclasses import replace

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F
from pytensor_wgpu.backends.cpu.kernels import KERNELS
from pytensor_wgpu.backends.webgpu import shaders
from pytensor_wgpu.backends.webgpu.kernels import BUILDERS
from pytensor_wgpu.backends.webgpu.kernels.elementwise import FUNCTIONS
from pytensor_wgpu.backends.webgpu.tasks import WGSL_TYPES
from pytensor_wgpu.core import plan_cache
from pytensor_wgpu.core.ops.softmax import attention_weights
from pytensor_wgpu.core.ops.sorting import keep_top
from pytensor_wgpu.core.ops.views import barrier
from pytensor_wgpu.core.recording import Recording, recording_into
from pytensor_wgpu.ir.graph import Node, Value
from pytensor_wgpu.ir.ops import OPS, is_well_formed

from .oracle import CASES
from .runner import run

SHIFTED = {"copy_at", "assign_at"}  # only pending graphs hold these


@pytest.mark.parametrize("rules", [KERNELS.keys() | SHIFTED, BUILDERS.keys()], ids=["NumPy", "WGSL"])
def test_every_op_has_a_kernel_or_a_composed_form(rules):
    assert rules - OPS.keys() == set()
    assert [name for name, op in OPS.items() if name not in rules and not op.composed_form] == []


def test_every_elementwise_op_has_its_wgsl_functions():
    wanted = {f"{name}_{WGSL_TYPES[dtype]}" for name in FUNCTIONS - {"cast"} for dtype in OPS[name].dtypes}
    assert wanted - shaders._library().keys() == set()


def _emit_what_the_cases_do_not():
    layer, x = pw.nn.Linear(3, 4), pw.randn(5, 3)
    optimizer = pw.optim.AdamW(layer.parameters())
    doubled = pw.custom_op(
        "doubled",
        "fn element(index: u32) -> f32 { return 2.0 * x(index); }",
        lambda x: x.shape,
        reference=lambda x: x * 2,
    )

    @pw.compile
    def step():
        F.linear_cross_entropy(barrier(doubled(x)), layer.weight, pw.arange(5) % 4, layer.bias).backward()
        for order in (1, 2):
            pw.nn.utils.clip_grad_norm_(layer.parameters(), 1.0, order)
        optimizer.step()
        x[0] = attention_weights(x, 0.5, True)[1]

    step()
    table = pw.models.quantize(pw.nn.Embedding(4, 3), "int8")
    F.linear(table(pw.arange(2)), table.weight)
    list(pw.models.Sampler(pw.models.GPT(5, 4, 1, 1, 4)).generate([1], 1))
    keep_top(x, x.abs(), x.new_ones(()))


def _grown(value):
    return Value((*value.shape, 2), value.dtype)


def _spoilt(node):
    """Nodes that differ from a right one in one way each, and that no rule should pass."""
    yield replace(node, op="unknown")
    yield replace(node, attrs={**node.attrs, "unknown": 1})
    yield replace(node, outputs=())
    for name, kind in OPS[node.op].attrs.items():
        if kind is not object:
            yield replace(node, attrs={**node.attrs, name: None})
    if OPS[node.op].arity is not None:
        yield replace(node, inputs=(*node.inputs, node.outputs[0].whole()))
    if node.operands() and node.op not in ("random", "custom"):  # these may have any shape
        for changed in node.outputs:
            yield replace(node, outputs=tuple(_grown(x) if x is changed else x for x in node.outputs))


def test_every_shape_rule_passes_what_is_emitted_and_refuses_a_spoilt_node(checked_nodes):
    for case in CASES.values():
        run(case, pw)
    _emit_what_the_cases_do_not()
    examples = {node.op: node for node in checked_nodes}
    assert OPS.keys() - examples.keys() == SHIFTED
    assert [wrong for node in examples.values() for wrong in _spoilt(node) if is_well_formed(wrong)] == []


@pytest.mark.parametrize("junk", [(), (None,), ((1, 2),), ("a", "b"), (-1, 10**30), ((), ())])
def test_junk_in_an_attribute_is_refused_without_an_error(checked_nodes, junk):
    image = pw.randn(2, 2, 6, 6, requires_grad=True)
    F.avg_pool2d(F.max_pool2d(F.conv2d(image, pw.randn(2, 2, 3, 3)), 2), 2).sum().backward()
    nodes = [node for node in checked_nodes if "geometry" in node.attrs]
    assert len(nodes) == 6
    assert not any(is_well_formed(replace(node, attrs={**node.attrs, "geometry": junk})) for node in nodes)


def test_views_that_move_fit_the_table(webgpu, monkeypatch):
    nodes = []
    monkeypatch.setattr(plan_cache, "Node", lambda *fields: nodes.append(Node(*fields)) or nodes[-1])
    x = pw.zeros(8, 6)
    for n in range(4):
        x[n] = (x + 1)[:, n].sum()
        x.sum().item()
    assert {node.op for node in nodes} >= SHIFTED
    assert [node for node in nodes if not is_well_formed(node)] == []


@pytest.mark.parametrize(
    ("pool", "op"),
    [
        (lambda x: F.max_pool2d(x, 2), "max_pool"),
        (lambda x: F.max_pool1d(x[0], 11, padding=3, ceil_mode=True), "max_pool"),
        (lambda x: F.avg_pool2d(x, 3, padding=1, count_include_pad=False), "avg_pool"),
        (lambda x: F.adaptive_max_pool2d(x, 3), "max_pool"),
    ],
)
def test_pooling_is_recorded_whole(checked_nodes, pool, op):
    x = pw.randn(2, 3, 12, 12)
    checked_nodes.clear()
    with recording_into(Recording()):
        pool(x)
    assert [node.op for node in checked_nodes] == [op]
