"""Every test starts on NumPy with seed 0. Ask for `device` to run on WebGPU too, or `webgpu` for it alone."""

import gc
import os
import tempfile
from functools import cache

import pytest
from huggingface_hub import constants as hub_constants

import pytensor_wgpu as pw
from pytensor_wgpu.backends.scope import Scope
from pytensor_wgpu.backends.select import CPU
from pytensor_wgpu.core.devices import inside, new_scope

os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # Mesa complains without it

pytest_plugins = ["tests.browser.fixtures", "tests.seeding", "tests.webgpu.drivers"]

KERNEL_FAMILIES = ["webgpu-software", "webgpu-gpu"]
NO_ADAPTER = "no WebGPU adapter; on Debian or Ubuntu: sudo apt-get install mesa-vulkan-drivers"


@cache
def has_adapter():
    try:
        with inside(new_scope("cpu")):
            pw.set_device("webgpu", limits="spec")
    except pw.Error:
        return False
    return True


def use(name, monkeypatch):
    if name == "cpu":
        return name
    if not has_adapter():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(NO_ADAPTER)
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", name.removeprefix("webgpu-"))
    pw.set_device("webgpu", limits="spec")
    return "webgpu"


@pytest.fixture(autouse=True)
def own_scope():
    with inside(Scope(CPU)):  # with no budget from the process, where an earlier test may have fixed one
        pw.manual_seed(0)
        yield


@pytest.fixture(params=["cpu", *KERNEL_FAMILIES])
def device(request, monkeypatch, own_scope):
    """NumPy, then each kernel family under a browser's default limits."""
    return use(request.param, monkeypatch)


@pytest.fixture(params=KERNEL_FAMILIES)
def family(request, monkeypatch, own_scope):
    """Each kernel family, without NumPy."""
    return use(request.param, monkeypatch)


@pytest.fixture
def webgpu(monkeypatch, own_scope):
    """One kernel family, for tests that are not about kernels."""
    return use("webgpu-software", monkeypatch)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Only a long test may use the hub. Others, and their fixtures, are offline with an empty cache."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("long"):
            cache = os.path.join(tempfile.gettempdir(), f"no-hub-cache-{os.getpid()}")
            for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": cache}.items():
                patch.setenv(name, str(value))
                patch.setattr(hub_constants, name, value)
        return (yield)


@pytest.fixture
def default_encoder(tmp_path_factory, monkeypatch):
    """A random MobileNet stands in for the default encoder, as if it had been downloaded."""
    from tests.models.tiny_encoder import write_mobilenet

    cache, commit = tmp_path_factory.getbasetemp() / "hub", "1" * 40
    model = cache / "models--timm--mobilenetv3_small_100.lamb_in1k"
    if not model.exists():
        write_mobilenet(model / "snapshots" / commit, size=224)
        (model / "refs").mkdir()
        (model / "refs" / "main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(cache))


def pytest_collection_finish():
    """Or each collection of cycles would walk through PyTorch, Panel and all the tests."""
    gc.collect()
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    missed = [each for each in terminalreporter.stats.get("skipped", []) if NO_ADAPTER in str(each.longrepr)]
    if missed:
        terminalreporter.section(f"{len(missed)} WEBGPU TESTS DID NOT RUN", sep="!", red=True, bold=True)
        terminalreporter.line(NO_ADAPTER, red=True)
