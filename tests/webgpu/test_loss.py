"""wgpu panics when a driver fails. The process must live."""

import signal
from collections import Counter

import pytest

from .test_device import run_python


def test_a_panic_is_an_error_and_the_lost_device_gives_back_its_memory(webgpu):
    program = """
import gc, weakref
import pytensor_wgpu as pw
pw.set_device("webgpu")
x = pw.ones(3)
x.tolist()
device, buffer = x.device._backend.device, weakref.ref(x._storage.memory.chunks[0].handle)
encode = device._encoded
device._encoded = lambda work: (encode(work), device._device.destroy())[0]  # only the submit fails
try:
    x.tolist()
except pw.Error as error:
    print(error)
del x
pw.set_device("webgpu")
print(pw.ones(2).tolist(), buffer())
"""
    finished = run_python(program, RUST_BACKTRACE="0", PYTENSOR_WGPU_KERNELS="software")
    assert finished.returncode == 0 and "panicked" in finished.stderr
    error, after = finished.stdout.splitlines()
    assert error.startswith("the WebGPU device was lost") and after == "[1.0, 1.0] None"


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_the_abort_of_another_thread_takes_its_course_during_a_guarded_call():
    program = """
import faulthandler, resource, runpy, threading
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
faulthandler.enable()
panics, began = runpy.run_path(os.environ["PANICS"]), threading.Event()
thread = panics["GuardedThread"](panics["Guard"](""))
threading.Thread(target=thread.call, args=[lambda: began.set() or threading.Event().wait()]).start()
began.wait()
os.abort()
"""
    from pytensor_wgpu.backends.webgpu import panics

    finished = run_python(program, PANICS=panics.__file__)
    assert finished.returncode == -signal.SIGABRT and "Fatal Python error: Aborted" in finished.stderr


@pytest.mark.long
@pytest.mark.parametrize("subject", ["library", "train", "serve"])
def test_each_fault_of_a_real_driver_is_survived(drivers, subject):
    from benchmarks.device_loss import FAULTS, SUBJECTS

    SUBJECTS[subject](1, survived := Counter())
    assert survived == Counter(FAULTS)
