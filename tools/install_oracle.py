"""Installs the tests' oracles, PyTorch and timm, without the gigabytes of CUDA libraries that they bring."""

import importlib.util
import json
import subprocess
import sys

TORCH = "torch==2.13.0"
TIMM = "timm==1.0.32"  # without torchvision, for which the tests have an empty stand-in
INSTALL = [sys.executable, "-m", "pip", "install", "--quiet"]


def usual_build_needs_cuda() -> bool:
    """Asks pip, without downloading any dependency."""
    report = subprocess.run(
        [*INSTALL, "--dry-run", "--no-deps", "--report", "-", TORCH], check=True, stdout=subprocess.PIPE
    )
    (torch,) = json.loads(report.stdout)["install"]
    requirements = " ".join(torch["metadata"].get("requires_dist", []))
    return sys.platform == "linux" and ("nvidia" in requirements or "cuda" in requirements)


def install_torch() -> None:
    install = INSTALL
    if usual_build_needs_cuda():  # light-the-torch is pip, pointed at PyTorch's own builds
        subprocess.run([*INSTALL, "light-the-torch"], check=True)
        install = [sys.executable, "-m", "light_the_torch", "install", "--quiet", "--cpuonly"]
    subprocess.run([*install, TORCH], check=True)


if __name__ == "__main__":
    if not importlib.util.find_spec("torch"):
        install_torch()
    if not importlib.util.find_spec("timm"):
        subprocess.run([*INSTALL, "--no-deps", TIMM], check=True)
