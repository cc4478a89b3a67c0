"""Opening devices, and what happens when one fails."""

import gc
import subprocess
import sys
import threading

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends.webgpu.opening import list_adapters
from pytensor_wgpu.core.devices import inside, new_scope
from pytensor_wgpu.ir.dtypes import float64


def run_python(program, **environment):
    return subprocess.run(
        [sys.executable, "-c", "import os; os.environ.update(" + repr(environment) + ")\n" + program],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": "browser"}, "must be 'spec' or a dict"),
        ({"limits": {"max-fun": 1}}, "unknown limit 'max-fun'"),
        ({"limits": {"max-storage-buffer-binding-size": 4}}, "at least 256"),
        ({"limits": {"max-buffer-size": 2**70}}, "more than this adapter's"),
        ({"adapter": "Voodoo"}, "no adapter's name contains 'Voodoo'"),
    ],
)
def test_wrong_settings(webgpu, settings, message):
    with pytest.raises(ValueError, match=message):
        pw.set_device("webgpu", **settings)


def test_a_wrong_kernel_family(webgpu, monkeypatch):
    monkeypatch.setenv("PYTENSOR_WGPU_KERNELS", "fast")
    with pytest.raises(pw.Error, match="PYTENSOR_WGPU_KERNELS must be"):
        pw.set_device("webgpu")


def test_an_adapter_by_name(webgpu):
    name = list_adapters()[0].name
    pw.set_device("webgpu", adapter=name[:5].upper())
    assert pw.ones(1).device.adapter == name


def test_float64_is_refused(webgpu):
    with pytest.raises(pw.Error, match="WebGPU has no float64"):
        pw.ones(2).to(float64)


@pytest.mark.skipif(sys.platform != "linux", reason="hides the drivers in a way that only Linux has")
def test_without_an_adapter_auto_says_so_and_webgpu_refuses():
    program = "import pytensor_wgpu as pw\nprint(pw.ones(2).device)\npw.set_device('webgpu')"
    hidden = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES"], "none")
    finished = run_python(program, PYTENSOR_WGPU_DEVICE="auto", **hidden)
    assert finished.stdout == "cpu\n"
    assert finished.stderr.count("runs on the CPU") == 1
    assert "mesa-vulkan-drivers" in finished.stderr.splitlines()[-1]


def test_a_destroyed_device_is_an_error_and_a_new_one_works(webgpu):
    program = """
import pytensor_wgpu as pw
pw.set_device("webgpu")
x = pw.ones(3)
double = pw.compile(lambda x: x * 2)
double(x).numpy()
x.device._backend.device._device.destroy()  # behind the library's back
for attempt in (lambda: double(x).numpy(), lambda: (x + 1).numpy()):
    try:
        attempt()
    except pw.Error as error:
        print(error)
pw.set_device("webgpu")
print(double(pw.ones(2)).tolist())
"""
    *errors, result = run_python(program).stdout.splitlines()
    assert [each.startswith("the WebGPU device was lost") for each in errors] == [True, True]
    assert result == "[2.0, 2.0]"


def test_a_shader_that_does_not_compile_is_shown(webgpu):
    device = pw.ones(1).device._backend.device
    with pytest.raises(pw.Error, match=r"could not compile a kernel[\s\S]*   2 fn main\(\) \{ nonsense; \}"):
        device.create_pipeline("@compute @workgroup_size(1)\nfn main() { nonsense; }", [])
    assert (pw.ones(2) + 1).tolist() == [2, 2]


def test_a_tensor_in_a_reference_cycle_gives_back_a_working_buffer(webgpu):
    for _ in range(3):
        cycle = [pw.tensor([0.0] * 1234)]
        cycle.append(cycle)
        del cycle
        gc.collect()
        assert pw.full((1234,), 2.0).sum().item() == 2468


def test_threads_share_a_device_but_not_their_errors(webgpu):
    outcomes = {}
    device = pw.get_default_device()

    def visit(index):
        with inside(new_scope(device)):
            try:
                outcomes[index] = {(pw.arange(5) * index)[pw.tensor([index])].item() for _ in range(20)}
            except IndexError:
                outcomes[index] = "out of range"

    threads = [threading.Thread(target=visit, args=[index]) for index in (1, 2, 9, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes == {1: {1}, 2: {4}, 3: {9}, 9: "out of range"}
