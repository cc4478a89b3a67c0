import asyncio
import json

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import nn


@pytest.mark.parametrize("compiled", [False, True])
def test_every_kernel_is_timed_and_no_result_changes(device, compiled, tmp_path):
    model, x = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 8)), pw.randn(24, 16)
    forward = pw.no_grad(pw.compile(model) if compiled else model)
    expected, before = forward(x).tolist(), pw.stats().dispatches
    with pw.profile() as profile:
        result = forward(x)
    kernels = asyncio.run(profile.kernels_async())
    assert len(kernels) == pw.stats().dispatches - before
    assert result.tolist() == expected

    products = [each for each in kernels if each.name.startswith("matmul")]
    assert [each.flops for each in products] == [2 * 24 * 16 * 32, 2 * 24 * 32 * 8]
    assert [each.layer for each in products] == (["0", "2"] if compiled else ["", ""])
    assert all(each.ms > 0 and ("@compute" in each.source) == (device == "webgpu") for each in products)
    assert profile.table().splitlines()[-1].split()[:2] == ["total", str(len(kernels))]
    assert profile.table("layer").splitlines()[1].split()[0] in ("0", "2", "(no")

    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["name"] for each in events] == [each.name for each in kernels]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(sum(each.ms for each in kernels) * 1e3)


def test_an_adapter_without_a_clock_says_so(webgpu, monkeypatch):
    monkeypatch.setattr(pw.get_default_device()._backend.device, "features", frozenset())
    with pw.profile() as profile:
        result = pw.ones(3) + 1
    assert result.tolist() == [2, 2, 2]
    assert "no timestamp-query" in profile.table()
    assert json.loads(profile.chrome_trace())["traceEvents"][0]["dur"] == 0
