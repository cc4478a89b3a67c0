"""New shaders compile side by side, with progress."""

import itertools
import threading
from types import SimpleNamespace

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends import compile_progress
from pytensor_wgpu.backends.scheduler import Cancelled, scheduler
from pytensor_wgpu.backends.scope import MemoryPool, Tenant
from pytensor_wgpu.backends.webgpu.binding import PipelineCache
from pytensor_wgpu.backends.webgpu.shaders import Shader
from pytensor_wgpu.cli import main
from pytensor_wgpu.errors import DeviceError


def shader(body):
    return Shader("test", f"@compute @workgroup_size(1) fn main() {{ {body} }}", (), False, False)


SHADERS = [shader(f"let x = {n};") for n in range(40)]


def cache_with(create_pipeline, api="Vulkan"):
    device = SimpleNamespace(create_pipeline=create_pipeline, lost=None, adapter=SimpleNamespace(api=api))
    return PipelineCache(device, None)


@pytest.fixture
def slow_clock(monkeypatch):
    """Each look at it takes 0.3 s."""
    monkeypatch.setattr(compile_progress, "monotonic", itertools.count(step=0.3).__next__)
    monkeypatch.setattr(compile_progress.PROCESS_PROGRESS, "_updated", -10)
    monkeypatch.setattr(compile_progress.PROCESS_PROGRESS, "show", None)


def test_two_compile_at_once_and_none_twice():
    meeting, sources = threading.Barrier(2, timeout=30), []
    cache = cache_with(lambda source, bindings: (sources.append(source), meeting.wait(), source)[2])
    for some in (SHADERS[:2], SHADERS[:4] * 2):
        assert cache.pipelines(some) == {each: each.source for each in some}
    assert len(sources) == 4


def test_opengl_compiles_on_the_callers_thread():
    cache = cache_with(lambda source, bindings: threading.current_thread(), "OpenGL")
    assert set(cache.pipelines(SHADERS).values()) == {threading.current_thread()}


def test_each_error_stays_with_its_shader_and_the_first_is_raised(webgpu):
    backend = pw.get_default_device()._backend
    cache, bad = PipelineCache(backend.device, backend.target), [shader("first;"), shader("the_second;")]
    with pytest.raises(DeviceError, match=r"(?s)could not compile.*first") as caught:
        cache.pipelines([*SHADERS[:4], *bad, *SHADERS[4:8]])
    assert "second" not in str(caught.value)
    assert [each in cache for each in [*bad, *SHADERS[:8]]] == [False] * 2 + [True] * 8


def test_a_visitor_who_leaves_queues_no_more():
    tenant, sources = Tenant(1, MemoryPool(1)), []
    cache = cache_with(lambda source, bindings: (sources.append(source), tenant.close()))
    with pytest.raises(Cancelled), scheduler.job(tenant):
        cache.pipelines(SHADERS, may_yield=True)
    assert len(sources) <= cache.workers._threads


def test_progress_shows_after_a_second_and_counts_over_several_plans(slow_clock):
    texts, cache = [], cache_with(lambda source, bindings: None, "OpenGL")
    compile_progress.PROCESS_PROGRESS.show = texts.append
    cache.pipelines(SHADERS[:2])
    assert texts == []
    cache.pipelines(SHADERS[:6])
    assert texts == ["Compiling shaders 5 of 6", "Compiling shaders 6 of 6", ""]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_shows_it(slow_clock, monkeypatch, capsys, is_terminal):
    cache = cache_with(lambda source, bindings: None, "OpenGL")
    monkeypatch.setattr("pytensor_wgpu.cli.devices.run", lambda args: cache.pipelines(SHADERS) and None)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    assert main(["devices"]) == 0
    out, err = capsys.readouterr()
    assert out == ""
    last = "Compiling shaders 40 of 40"
    assert (
        err.endswith(last + "\b" * len(last) + " " * len(last) + "\b" * len(last)) if is_terminal else not err
    )
