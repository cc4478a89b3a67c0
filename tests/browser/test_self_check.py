"""The self-check of a new adapter, natively. The drivers' faults are made by spoiling the shaders' text."""

import asyncio

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends import select
from pytensor_wgpu.backends.checks import CHECKS, Check
from pytensor_wgpu.backends.webgpu import native, native_host, opening, self_check
from pytensor_wgpu.core.devices import new_scope
from pytensor_wgpu.core.dispatch import readable


@pytest.fixture
def new_adapter(webgpu, monkeypatch, tmp_path):
    """Gives the list of shaders compiled, and takes a function that spoils them."""
    monkeypatch.delenv("PYTENSOR_WGPU_KERNELS")
    monkeypatch.setenv("PYTENSOR_WGPU_CACHE", str(tmp_path))
    monkeypatch.setattr(native_host, "AUTO_TAKES_SOFTWARE", True)
    original = native.NativeDevice.create_pipeline

    def meet(spoil=lambda source: source):
        sources = []

        def create_pipeline(self, source, bindings):
            sources.append(source)
            return original(self, spoil(source), bindings)

        monkeypatch.setattr(native.NativeDevice, "create_pipeline", create_pipeline)
        native_host.check_result.cache_clear()
        select._say_once.cache_clear()
        return sources

    yield meet
    native_host.check_result.cache_clear()


def wrong_exp(source):
    return source.replace(" exp(", " exp2(")


def test_a_pass_is_silent_and_is_remembered(new_adapter, capsys):
    compiled = new_adapter()
    pw.set_device("webgpu")
    assert compiled
    assert select.device_notice() == capsys.readouterr().err == ""
    compiled = new_adapter()  # as in another process
    pw.set_device("webgpu")
    assert not compiled


@pytest.mark.parametrize(
    ("spoil", "fault"), [(wrong_exp, "a wrong result for softmax"), ("{}!".format, "an error")]
)
def test_a_fault_in_one_family_changes_to_the_other(spoil, fault, new_adapter, capsys):
    suited = native_host.adapters()[0].family

    def spoil_one_family(source):
        is_suited = ("workgroupBarrier" in source) == (suited == "gpu")
        return spoil(source) if is_suited and " exp(" in source and "tanh" not in source else source

    new_adapter(spoil_one_family)
    pw.set_device("webgpu")
    assert not pw.get_default_device().kernels.startswith(suited)
    assert fault in select.device_notice()
    assert select.device_notice() in capsys.readouterr().err


def test_with_faults_in_both_auto_takes_numpy_and_webgpu_refuses(new_adapter, monkeypatch, tmp_path):
    new_adapter(wrong_exp)
    pw.set_device("auto")
    assert pw.get_default_device() == "cpu"
    assert "its other kernels failed too" in select.device_notice()
    with pytest.raises(pw.Error, match="a wrong result for softmax"):
        pw.set_device("webgpu")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", "gpu")
    pw.set_device("webgpu")


def test_a_pass_is_forgotten_when_the_kernels_change_or_its_note_is_damaged(
    new_adapter, monkeypatch, tmp_path
):
    monkeypatch.setattr(native_host, "checks_for", lambda adapter: [SUM])
    for damage in (None, b"", b"[1, 2, 3, 4]", b"\xff", b"7"):
        for note in tmp_path.glob("checked adapters/*"):
            note.write_bytes(damage)
        compiled = new_adapter()
        pw.set_device("webgpu")
        assert compiled
    monkeypatch.setattr(native_host, "kernels_version", lambda: "newer")
    compiled = new_adapter()
    pw.set_device("webgpu")
    assert compiled


(SUM,) = (each for each in CHECKS if each.name == "sum")
HALVES = Check("float16", lambda: [readable(pw.tensor([1.5, 2.5]).half())], 1e-3, False, uses_float16=True)


@pytest.fixture
def card(new_adapter, monkeypatch):
    """A GPU with two APIs, beside its equal. It takes `is_wrong(api, source)`, and opens the device."""
    adapter, about = native.adapters()[0]
    if not {"subgroup", "shader-f16"} <= set(about.features):
        pytest.skip("this adapter has no optional features to do without")
    apis = ["Vulkan", "Vulkan", "D3D12", "D3D12", "OpenGL"]
    cards = [(adapter._replace(name="Card", kind="discrete GPU", api=api), about) for api in apis]
    monkeypatch.setattr(native, "adapters", lambda: cards)
    monkeypatch.setattr(native_host, "checks_for", lambda adapter: [SUM, HALVES])
    monkeypatch.setattr(native_host, "note_adapter", lambda *_: None)
    monkeypatch.setattr(opening, "_devices", {})
    monkeypatch.setattr(opening, "_backends", {})
    original = native.NativeDevice.create_pipeline

    def opened(is_wrong, **options):
        def create_pipeline(self, source, bindings):
            spoiled = source.replace("return a + b;", "return a - b;").replace("f16(half_f32(", "f16(sqrt(")
            return original(self, spoiled if is_wrong(self.adapter.api, source) else source, bindings)

        new_adapter()
        monkeypatch.setattr(native.NativeDevice, "create_pipeline", create_pipeline)
        pw.set_device("webgpu", **options)
        return pw.get_default_device()._backend

    yield opened
    native_host._identity.cache_clear()


@pytest.mark.parametrize(
    ("is_wrong", "denied", "words"),
    [
        (lambda api, code: "subgroups;" in code, ("subgroups",), "for sum, so it runs without subgroups,"),
        (lambda api, code: "f16;" in code, ("shader-f16",), "for float16, so it runs without shader-f16,"),
        (
            lambda api, code: "enable " in code,
            ("subgroups", "shader-f16"),
            "without subgroups and shader-f16",
        ),
        (lambda api, code: api == "Vulkan", ("Vulkan",), "runs on D3D12 instead of Vulkan,"),
        (lambda api, code: api == "Vulkan" or "f16;" in code, ("Vulkan", "shader-f16"), "Vulkan without"),
        (lambda api, code: "Barrier" in code or "subgroups;" in code, ("the gpu kernels",), "slower kernels"),
    ],
)
def test_a_fault_costs_only_what_it_must(card, is_wrong, denied, words, capsys):
    backend = card(is_wrong)
    assert backend.denied == denied
    assert backend.device.adapter.api == ("D3D12" if "Vulkan" in denied else "Vulkan")
    assert backend.kernels.startswith("software" if "the gpu kernels" in denied else "gpu")
    (notice,) = capsys.readouterr().err.splitlines()
    assert words in notice
    assert all(each.passed for each in asyncio.run(self_check.run_checks(backend, [SUM, HALVES])))
    assert new_scope(kernels="gpu/small-tiles").backend.denied == denied
    assert card(lambda api, code: pytest.fail("the result is remembered")).denied == denied
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(("name", "api"), [("#1", "Vulkan"), ("card (vulkan)", "Vulkan"), ("card", "D3D12")])
def test_no_adapter_stands_in_that_the_user_did_not_name(card, name, api):
    backend = card(
        lambda api, code: api == "Vulkan" and ("Barrier" in code or "subgroups;" in code), adapter=name
    )
    assert backend.device.adapter.api == api


def test_the_other_api_is_of_the_same_card(card):
    assert [native_host.other_apis(n) for n in range(4)] == [[2], [3], [0], [1]]


def test_an_error_is_put_down_to_its_own_check(new_adapter):
    new_adapter(lambda source: f"{source}!" if "half_f32" in source or "half_bits" in source else source)
    backend = self_check.WebGpuBackend(pw.get_default_device()._backend.device, "software")
    outcomes = asyncio.run(self_check.run_checks(backend, [HALVES, SUM]))
    assert [each.fault[:8] for each in outcomes] == ["an error", ""]
