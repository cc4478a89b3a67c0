"""Mesa's drivers for five GPUs, over stubs of the kernel. Shaders really compile, and nothing executes.

`on_driver.py` runs any script on one. `survey` gives each shader's counts.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .install import FOLDER, LIBRARIES, built, install


class Driver(NamedTuple):
    title: str
    name: str  # Mesa's
    stub: str | None  # Mesa has one for each kernel driver, but Intel's is too old for its Vulkan driver
    variables: dict[str, str]
    spills: tuple[str, ...]  # the driver's names for these counts
    registers: str
    instructions: str


DRIVERS = {
    "rtx3060": Driver(
        "RTX 3060", "nouveau", "nouveau", {"NOUVEAU_CHIPSET": "176"},
        ("Spills to memory", "SLM size"), "Number of GPRs", "Instruction count",
    ),
    "apple": Driver("Apple M1", "asahi", "asahi", {}, ("Spills", "Scratch"), "GPRs", "Instructions"),
    "irisxe": Driver(
        "Iris Xe", "intel", None, {}, ("Spills", "Scratch Memory Size"), "Max live registers", "Instructions"
    ),
    "navi21": Driver(
        "Radeon RX 6800", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi21"},
        ("Spilled VGPRs", "Scratch size"), "VGPRs", "Instructions",
    ),
    "adreno740": Driver(
        "Adreno 740", "freedreno", "freedreno", {"FD_GPU_ID": "740"},
        ("STP Count",), "Registers used", "Instruction Count",
    ),
}  # fmt: skip


class CompiledShader(NamedTuple):
    gpu: str
    workload: str  # the first that ran it
    name: str  # as in a profile
    source: str
    statistics: dict[str, float]
    code: str  # the machine's, if it was asked for

    @property
    def spills(self) -> int:
        """Or the bytes of scratch memory, where a private array has left the registers with no spill."""
        return next(filter(None, (int(self.statistics[x]) for x in DRIVERS[self.gpu].spills)), 0)

    @property
    def registers(self) -> int:
        return int(self.statistics[DRIVERS[self.gpu].registers])

    @property
    def instructions(self) -> int:
        return int(self.statistics[DRIVERS[self.gpu].instructions])


def python_on(gpu: str, with_statistics: bool = False) -> tuple[list[str], dict[str, str]]:
    """The command and the environment of a Python that finds only this GPU."""
    install()
    driver, python = DRIVERS[gpu], Path(sys.executable).resolve()
    stub = (
        LIBRARIES / f"lib{driver.stub}_noop_drm_shim.so" if driver.stub else built("i915_stub.c", "stub.so")
    )
    folders = [LIBRARIES, python.parents[1] / "lib"]
    if with_statistics:
        folders.insert(0, built("statistics.c", "libvulkan.so.1").parent)
    # The drivers need their own release's C library, and so its loader.
    command = [LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", os.pathsep.join(map(str, folders))]
    environment = {"XDG_RUNTIME_DIR": str(FOLDER)} | dict(os.environ) | driver.variables
    environment |= {
        "VK_DRIVER_FILES": str(FOLDER / f"root/usr/share/vulkan/icd.d/{driver.name}_icd.json"),
        "REAL_LOADER": str(LIBRARIES / "libvulkan.so.1"),
        "NODEVICE_SELECT": "1",
        "EGL_LOG_LEVEL": "fatal",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),  # the real Python knows no virtual environment
    }
    environment.setdefault("PYTENSOR_WGPU_KERNELS", "gpu")  # skips the self-check, which nothing could pass
    return [*map(str, command), "--preload", str(stub), str(python)], environment


def survey(
    gpu: str, script: str | Path, names: Iterable[str] = (), code: bool = False
) -> list[CompiledShader]:
    """Runs the functions in a script's `WORKLOADS`, or those with these names, and lists their shaders."""
    command, environment = python_on(gpu, with_statistics=True)
    with tempfile.TemporaryDirectory() as folder:
        environment["STATISTICS_FILE"] = f"{folder}/statistics.json"
        if code:
            environment["CODE_FILE"] = f"{folder}/code.txt"
            environment["AGX_MESA_DEBUG"] = "shaders"  # Apple's driver can only print it
        results, worker = Path(folder, "results.json"), Path(__file__).with_name("worker.py")
        arguments = [*command, str(worker), str(script), str(results), *names]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{gpu}: the workloads did not compile\n{done.stderr[-3000:]}")
        return [CompiledShader(gpu, **each) for each in json.loads(results.read_text())]
