"""worker.py SCRIPT RESULTS [NAME...]: the part of `survey` that runs on the driver."""

import ctypes
import json
import os
import runpy
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytensor_wgpu as pw
from pytensor_wgpu.backends.webgpu.native import NativeDevice

script, results, *names = sys.argv[1:]
reports: dict[str, dict[str, Any]] = {}  # by source
create_pipeline, one_at_a_time = NativeDevice.create_pipeline, threading.Lock()


def create_and_report(device: NativeDevice, source: str, bindings: Sequence[Any]) -> Any:
    statistics, code = Path(os.environ["STATISTICS_FILE"]), os.environ.get("CODE_FILE")
    with one_at_a_time:
        statistics.unlink(missing_ok=True)
        printed = statistics.with_name("printed.txt")
        with printed.open("w") as file:
            os.dup2(file.fileno(), sys.stdout.fileno())
        pipeline = create_pipeline(device, source, bindings)
        ctypes.CDLL(None).fflush(None)
        reports[source] = {
            "statistics": json.loads(statistics.read_text()),
            "code": (Path(code).read_text() or printed.read_text()) if code else "",
        }
    return pipeline


NativeDevice.create_pipeline = create_and_report
sys.path[0] = str(Path(script).resolve().parent)
workloads = runpy.run_path(script)["WORKLOADS"]
shaders: dict[str, dict[str, Any]] = {}
for name in names or workloads:
    pw.set_device("webgpu", limits="spec")
    with pw.profile() as profile:
        result = workloads[name]()  # an op whose result nothing holds would not run
    if not profile.kernels():
        sys.exit(f"the workload {name!r} ran no kernel")
    for kernel in profile.kernels():
        if kernel.source:
            about = {"workload": name, "name": kernel.name, "source": kernel.source}
            shaders.setdefault(kernel.source, about | reports[kernel.source])
Path(results).write_text(json.dumps(list(shaders.values())))
os._exit(0)  # some stubs cannot close a device
