"""A PyTorch program, unchanged, in Chromium."""

import pytest

from ..compat.running import PROGRAMS, assert_same_output, on_pytorch
from .driving import open_page, run_python

pytestmark = pytest.mark.long

NAME = "language_model.py"


def test_it_trains_on_webgpu_and_prints_what_pytorch_prints(site, page):
    open_page(page, site.url_for(path="demos/spiral.html"))
    program = f"""
import runpy
import pytensor_wgpu as pw
await pw.set_device_async("webgpu")
pw.install_as_torch()
print("WebGPU" * runpy.run_path({NAME!r})["loss"].is_cuda)
"""
    output = run_python(page, program, {name: PROGRAMS / name for name in (NAME, "fixed.py")})
    assert_same_output(output, on_pytorch(NAME) + "WebGPU")
