"""The op suite under Chrome's compiler.

Every case runs eagerly with the GPU kernels. The other kernels and modes mostly repeat those shaders,
and compiles are slow, so a dry run here picks the cases among them that bring a line of WGSL not yet seen.
"""

import json
from itertools import product
from pathlib import Path

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu.backends.scope import Scope
from pytensor_wgpu.backends.webgpu.backend import WebGpuBackend
from pytensor_wgpu.backends.webgpu.target import ALL_KERNELS, STYLES, default_kernels
from pytensor_wgpu.core.devices import inside
from pytensor_wgpu.resources import resource_folder

from ..ops.runner import MODES, run
from .driving import open_page, run_python
from .dry_device import DryDevice
from .op_cases_in_page import CASES

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
MODULES = [*ROOT.glob("tests/ops/*.py"), ROOT / "tests/browser/op_cases_in_page.py"]
MINUTE = 60_000


def trials_by_kernels(features):
    device = DryDevice(features)
    trials = {kernels: [] for kernels in ALL_KERNELS}
    defaults = [default_kernels(device.adapter, family) for family in STYLES]
    for kernels, chosen in trials.items():
        with inside(Scope(WebGpuBackend(device, kernels))):
            for mode, (name, case) in product(MODES, CASES.items()):
                is_broad = kernels == defaults[0] or (kernels in defaults and mode == "eager")
                if not is_broad and not name.startswith("products/"):
                    continue  # what is left differs in its matrix products
                seen = len(device.lines)
                if case.compiles:  # the others read values back, which a dry run cannot
                    held = run(case, pw, mode)
                    pw.stats()  # runs what is pending, if it is still held
                    del held
                is_required = mode == "eager" and (kernels == defaults[0] or not case.compiles)
                if is_required or len(device.lines) > seen:
                    chosen.append((name, mode))
    return trials


def test_the_cases_give_numpys_values_and_use_every_template(site, page):
    open_page(page, site.url_for(path="demos/spiral.html"))
    features = page.evaluate("async () => [...(await navigator.gpu.requestAdapter()).features]")
    modules = {path.relative_to(ROOT).as_posix(): path for path in MODULES}
    program = f"""
import json
from tests.browser.op_cases_in_page import failures, templates_used
trials = {trials_by_kernels(features)!r}
found = {{kernels: await failures(kernels, each) for kernels, each in trials.items()}}
print(json.dumps([found, templates_used()]))
"""
    failures, used = json.loads(run_python(page, program, modules, 30 * MINUTE).splitlines()[-1])
    lines = [f"{kernels}, {line}" for kernels, found in failures.items() for line in found]
    assert not lines, "\n".join(lines)
    assert used == sorted(path.name for path in resource_folder("wgsl").glob("*.wgsl"))
