import asyncio
import json

import pytest
from wgpu.backends.wgpu_native._api import GPUCommandEncoder

import pytensor_wgpu as pw
from pytensor_wgpu import nn
from pytensor_wgpu.backends.webgpu import native
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend
from pytensor_wgpu.backends.webgpu.device import BROWSER_LIMITS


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


@pytest.fixture
def gpu(webgpu):
    """A new device that passes for hardware, and so uses its timestamps."""
    adapter, about = native.adapters()[0]
    device = native.NativeDevice(adapter._replace(kind="GPU"), about, BROWSER_LIMITS)
    pw.set_device(pw.device(WebGpuBackend(device, "software")))
    return device


def profiled():
    total = pw.ones(3).cumsum(0)
    with pw.profile() as profile:
        total += 1
    assert total.tolist() == [2, 3, 4]  # so nothing ran twice
    return profile


def resolve_only_if(condition, monkeypatch):
    resolve = GPUCommandEncoder.resolve_query_set
    monkeypatch.setattr(
        GPUCommandEncoder, "resolve_query_set", lambda *given: condition() and resolve(*given)
    )


def test_timestamps_are_resolved_after_their_work_has_ended(gpu, monkeypatch):
    """As macOS 26 needs."""
    events, begin, wait = [], GPUCommandEncoder.begin_compute_pass, gpu._queue.wait
    monkeypatch.setattr(
        GPUCommandEncoder, "begin_compute_pass", lambda *x, **y: events.append("work") or begin(*x, **y)
    )
    monkeypatch.setattr(gpu._queue, "wait", lambda index: events.append("wait") or wait(index))
    resolve_only_if(lambda: events[-1] == "wait", monkeypatch)
    (kernel,) = profiled().kernels()
    assert kernel.ms >= 0 and not kernel.is_host_timed


@pytest.mark.parametrize("are_offered", [False, True])
def test_without_timestamps_that_work_the_host_times_and_says_so(gpu, are_offered, monkeypatch):
    resolve_only_if(lambda: False, monkeypatch)
    gpu.features -= set() if are_offered else {"timestamp-query"}
    profile = profiled()
    assert profile.kernels()[0].ms > 0
    assert profile.table().endswith("(timed on the host)")


def test_timestamps_that_fail_later_are_not_shown_as_zeros(gpu, monkeypatch):
    assert gpu.has_timestamps
    resolve_only_if(lambda: False, monkeypatch)
    table = profiled().table()
    assert "lost some timestamps" in table and "0.0" not in table and "nan" not in table
    assert profiled().kernels()[0].ms > 0
