"""The GPU family's results depend neither on the order of threads nor on what a subgroup is made of."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.resources import resource_folder

pytestmark = pytest.mark.long

SOFTWARE_ONLY = {"convolution_runs.wgsl", "matmul_shared_rows.wgsl"}


def run(order, size, *options):
    """Lavapipe runs subgroups of up to 16 threads."""
    is_lavapipe = "llvmpipe" in pw.get_default_device()._backend.device.adapter.name
    if size > 16 or not is_lavapipe:
        options = (*options, "--emulate", str(size))
    # Mesa's cache does not tell one width's code from another's.
    width = {"LP_NATIVE_VECTOR_WIDTH": str(32 * size), "MESA_SHADER_CACHE_DISABLE": "true"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.webgpu.thread_orders", order, *options],
        env=os.environ | (width if size <= 16 else {}),
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "order, size",
    [("usual", 4), ("usual", 16), ("usual", 32), ("reversed", 8), ("scattered", 8), ("partly scattered", 32)],
)
def test_numpys_values_from_every_kernel_whose_threads_work_together(webgpu, order, size):
    result = run(order, size)
    assert result["failures"] == [] and result["size"] == size
    templates = resource_folder("wgsl").glob("*.wgsl")
    cooperative = {x.name for x in templates if re.search(r'Barrier|all_reduce|"rows.wgsl"', x.read_text())}
    assert cooperative - set(result["templates"]) == SOFTWARE_ONLY


@pytest.mark.parametrize("order, size", [("scattered", 8), ("partly scattered", 32)])
def test_a_kernel_that_takes_lanes_for_neighbours_is_noticed(webgpu, order, size):
    assert run(order, size, "--assume-neighbours")["failures"]
