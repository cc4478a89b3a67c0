"""What the self-check reaches, and that no shader's tests for NaN can be optimised away."""

import asyncio
import re
from functools import cache
from unittest.mock import Mock

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends.checks import CHECKS
from pytensor_wgpu.backends.scope import Scope
from pytensor_wgpu.backends.webgpu import shaders
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend
from pytensor_wgpu.backends.webgpu.device import BROWSER_LIMITS, Adapter
from pytensor_wgpu.backends.webgpu.kernels.matmul import WORKGROUP_TILES
from pytensor_wgpu.backends.webgpu.self_check import checks_for, run_checks
from pytensor_wgpu.core.devices import inside
from pytensor_wgpu.resources import resource_folder

GPU = Adapter("a card", "discrete GPU", "Vulkan", BROWSER_LIMITS)
# Infinity, NaN or the largest float as a constant, and a value compared with itself or with an infinity.
FOLDABLE = re.compile(
    r"0x[7f]f(?:[8c]00000|7fffff)|3\.40\d*e\+?38|0x1\.f+e?p\+?127|(?<![\w.])(\w+) [!=]= \1\b(?![.\[(])"
    r"|(?:[<>]=?|[=!]=) -?infinity\(\)|infinity\(\) [<>=!]"
)


@cache
def launched():
    """For each check, the launches that a GPU gets. Nothing is compiled."""
    device = Mock(adapter=GPU, limits=BROWSER_LIMITS, features={"shader-f16", "subgroups"}, lost=None)
    device.create_buffer = lambda nbytes: object()
    backend, found = WebGpuBackend(device, "gpu"), {}
    for check in checks_for(GPU):
        launches = found[check.name] = []
        backend.launch = lambda bound, batches=None, seen=launches: seen.extend(bound.launches)
        with inside(Scope(backend)):
            check.run()
    return found


def test_a_gpu_is_checked_on_every_large_tile():
    tiles = {dict(each.variant.options)["tile"] for each in launched()["large matmul tiles"]}
    assert tiles == {each for each in WORKGROUP_TILES if max(each[:2]) >= 64}


@pytest.mark.parametrize(
    ("check", "kernels"),
    [
        ("split-K matmul", ["matmul_workgroup", "reduce"]),
        ("attention", ["attention_forward", "attention_backward"]),
        ("attention with a cache", ["attention_query"]),
        ("layer norm", ["layer_norm", "layer_norm_backward"]),
        ("batch norm", ["batch_norm_sums", "batch_norm_totals"]),
        ("pooling", ["max_pool", "max_pool_backward", "avg_pool"]),
        ("quantised matvec", ["matvec"]),
    ],
)
def test_a_check_reaches_its_kernels(check, kernels):
    assert {each.shader.name for each in launched()[check]} >= set(kernels)


def test_the_checks_reach_bundles_and_optional_features_with_few_shaders():
    assert any(each.variant.slots for each in launched()["bundled updates"])
    assert sum(each.shader.name == "matmul_workgroup" for each in launched()["convolution"]) == 3
    sources = {name: {each.shader.source for each in found} for name, found in launched().items()}
    with_f16 = {name for name in sources if any("enable f16" in each for each in sources[name])}
    assert with_f16 == {each.name for each in CHECKS if each.uses_float16} != set()
    assert any("enable subgroups" in each for each in sources["sum"])
    assert len(set().union(*sources.values())) <= 60


def test_no_shader_lets_a_compiler_see_an_infinity():
    """With fast math, clang 19 folds `isinf` and `isfinite` if their mask is a constant."""
    for bad in (
        "b > 0x7f800000u",
        "0xff7fffffu",
        "0x7fc00000u",
        "x != x",
        "x == -infinity()",
        "-3.4028235e38",
    ):
        assert FOLDABLE.search(bad), bad
    texts = {path.name: path.read_text() for path in resource_folder("wgsl").glob("*.wgsl")}
    texts |= shaders._library()
    texts |= {each.name: each.shader.source for found in launched().values() for each in found}
    for name, text in texts.items():
        assert not FOLDABLE.search(re.sub("//.*", "", text)), name
    assert "p.exponent_mask" in launched()["NaN and infinity"][0].shader.source


@pytest.mark.parametrize("dtype", [pw.float16, pw.float64])
def test_the_callers_modes_do_not_reach_the_checks(webgpu, dtype):
    chosen = [each for each in CHECKS if each.name in ("sum", "bundled updates")]
    bad_index = pw.ones(3)[pw.tensor([3])]
    pw.stats()
    pw.set_default_dtype(dtype)
    try:
        with pw.no_grad(), pw.autocast():
            outcomes = asyncio.run(run_checks(bad_index.device._backend, chosen))
    finally:
        pw.set_default_dtype(pw.float32)
    assert outcomes == [("sum", ""), ("bundled updates", "")]
    with pytest.raises(IndexError):  # it waits for its own read
        bad_index.item()


@pytest.mark.long
def test_every_check_passes(family):
    outcomes = asyncio.run(run_checks(pw.get_default_device()._backend))
    assert outcomes == [(each.name, "") for each in CHECKS]
