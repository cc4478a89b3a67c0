import asyncio
import getpass
import json
import platform
from types import SimpleNamespace

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import bench
from pytensor_wgpu.backends.checks import CHECKS
from pytensor_wgpu.backends.webgpu import self_check
from pytensor_wgpu.backends.webgpu.target import STYLES
from pytensor_wgpu.bench import peaks, suite, summary, workloads
from pytensor_wgpu.bench.workloads import build
from pytensor_wgpu.cli import main
from pytensor_wgpu.errors import DeviceError

from ..webgpu.fake_gpu import FakeGpu

QUICK = ["bench", "--seconds", "0.01", "--json", "--only"]


def test_it_checks_and_times_each_workload_beside_pytorch(capsys):
    assert main([*QUICK, "W1-512", "add", "W2", "CNN", "--device", "cpu"]) == 0
    matmul, add, *steps = rows = json.loads(capsys.readouterr().out)["rows"]
    assert matmul["rate"] == pytest.approx(2 * 512**3 / matmul["ms"] / 1e6)
    assert [row["unit"] for row in (matmul, add, *steps)] == ["GFLOP/s", "GB/s", "", ""]
    assert all(row["ms"] > 0 and row["pytorch_ms"] > 0 and row["error"] < 1e-5 for row in rows)


@pytest.fixture
def small(webgpu, monkeypatch):
    """Little work, and a clock by which every step takes 50 ms."""

    async def milliseconds(step, seconds):
        return 50.0

    for module in (peaks, suite):
        monkeypatch.setattr(module, "milliseconds", milliseconds)
    monkeypatch.setitem(suite.TITLES, "W1-64", "matmul 64³")
    monkeypatch.setattr(peaks, "SOFTWARE_THREADS", 64)
    monkeypatch.setattr(peaks, "SOFTWARE_BYTES", 2**20)
    monkeypatch.setattr(summary, "checks_for", lambda adapter: CHECKS[:2])
    monkeypatch.setattr("pytensor_wgpu.cli.bench._pytorch", lambda: None)


def test_the_shares_follow_from_the_plan_and_the_peaks(small, capsys):
    assert main([*QUICK, "W1-64", "--device", "webgpu"]) == 0
    report = json.loads(capsys.readouterr().out)
    (row,) = report["rows"]
    assert report["checks"] == {"matmul": "passed", "sum": "passed"}
    assert report["peak_gflops"] == pytest.approx(64 * 16 * 512 / 50e6)
    assert report["peak_gb_per_second"] == pytest.approx(2 * 2**20 / 50e6)
    assert row["flops"] == pytest.approx(2 * 64**3, rel=0.05)
    assert row["bytes"] >= 3 * 4 * 64**2
    assert row["arithmetic_share"] == pytest.approx(1, rel=0.05)  # by chance, as much work as the peak's
    assert row["bandwidth_share"] == pytest.approx(row["bytes"] / 2**21)
    text = summary.as_text(report)
    assert all(report[key] in text for key in ("adapter", "api", "driver", "kernels", "system"))
    assert not {getpass.getuser(), platform.node()} & set(text.replace(",", " ").split())


def test_each_failure_is_a_line_of_the_report(small, monkeypatch, capsys):
    def ours(workload, is_reference=False):
        if workload == "W2":
            raise DeviceError("no room in C:\\Users\\Ada Lovelace\\x.hlsl\nmore")
        return lambda: pw.full((1,), float("nan") if workload == "W3" else len(pw.get_default_device()))

    monkeypatch.setattr(suite, "_ours", ours)
    monkeypatch.setattr(self_check, "_agree", lambda *arrays: False)
    monkeypatch.setattr(peaks, "UNROLLED", 9)  # as if the compiler had dropped some steps
    assert main(["bench", "--only", "W2", "W4", "W3", "--device", "webgpu"]) == 2
    out, err = capsys.readouterr()
    assert out.startswith(summary.HEADING)
    assert [line for line in out.splitlines() if "FAILED" in line] == [
        "- FAILED with a wrong result: matmul, sum",
        "- FAILED: peak arithmetic: the multiply-add kernel gave a wrong result",
        "- FAILED: MLP step: no room in …",
    ]
    rows = [line.split()[-2] for line in out.splitlines() if "step" in line and "|" in line]
    assert rows == ["failed", "WRONG", "WRONG"]
    assert "wrong results for matmul, sum, tiny MLP step, GPT step" in err


@pytest.mark.parametrize("has", ["cuda", "mps", "xpu", "cpu"])
def test_pytorch_takes_the_gpu_that_it_has(has):
    cuda, mps, xpu = (SimpleNamespace(is_available=has.__eq__(x).__bool__) for x in ("cuda", "mps", "xpu"))
    assert suite.pytorch_device(SimpleNamespace(cuda=cuda, xpu=xpu, backends=SimpleNamespace(mps=mps))) == has


@pytest.mark.long
@pytest.mark.parametrize("name", ["W1-512", "ResNet", "GPT-7M", "attention", "generation"])
def test_a_reference_gives_the_whole_workloads_result_and_pytorch_runs_it(name, monkeypatch):
    import torch

    monkeypatch.setattr(workloads, "RESNET_BATCH", 4)
    monkeypatch.setitem(workloads.GPT_SIZES, "GPT-7M", (65, 16, 3, 1, 2, 32))
    row = asyncio.run(suite.row_for(name, 0, torch))
    assert row.error < 1e-4
    assert row.pytorch_ms > 0


def test_tuning_a_gpu_chooses_each_workloads_tiles(small, monkeypatch):
    FakeGpu(monkeypatch).open()
    monkeypatch.setitem(suite.TITLES, "W1-8", "too small to tune")
    lines = []
    times = asyncio.run(bench.tune(workload=["W1-64", "W1-8"], tell=lines.append))
    assert list(times) == ["matmul 64³, before", "matmul 64³, tuned"]
    assert len(lines) == 1
    assert "64x64x64: 1 ms -> 0.5 ms" in lines[0]


def test_tuning_keeps_the_fastest_style(webgpu, monkeypatch, tmp_path):
    async def by_style(step, seconds):
        return 1.0 if pw.get_default_device().kernels == "software/registers" else 2.0

    monkeypatch.setenv("PYTENSOR_WGPU_CACHE", str(tmp_path))
    monkeypatch.setattr(suite, "milliseconds", by_style)
    assert list(asyncio.run(bench.tune(workload="W1-512"))) == [f"software/{x}" for x in STYLES["software"]]
    assert pw.get_default_device().kernels == "software/registers"
    pw.set_device("webgpu", limits="spec")
    assert pw.get_default_device().kernels == "software/registers"


def test_numpy_has_nothing_to_tune(capsys):
    assert main(["bench", "--tune", "--device", "cpu"]) == 2
    assert "no kernels to tune" in capsys.readouterr().err


@pytest.mark.long
def test_the_gpt_step_takes_few_dispatches(webgpu, monkeypatch):
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", "software/shared-rows")
    pw.set_device("webgpu", limits="spec")
    step = build("W3", pw)
    step()
    before = pw.stats()
    step()
    assert pw.stats().submits - before.submits == 1
    assert pw.stats().dispatches - before.dispatches <= 130
