"""Installs PyTorch, the tests' oracle, without the gigabytes of CUDA libraries that it brings on Linux."""

import importlib.util
import json
import subprocess
import sys

TORCH = "torch==2.13.0"
INSTALL = [sys.executable, "-m", "pip", "install", "--quiet"]


def usual_build_needs_cuda() -> bool:
    """Asks pip, without downloading any dependency."""
    report = subprocess.run(
        [*INSTALL, "--dry-run", "--no-deps", "--report", "-", TORCH], check=True, stdout=subprocess.PIPE
    )
    (torch,) = json.loads(report.stdout)["install"]
    requirements = " ".join(torch["metadata"].get("requires_dist", []))
    return sys.platform == "linux" and ("nvidia" in requirements or "cuda" in requirements)


if __name__ == "__main__" and not importlib.util.find_spec("torch"):
    install = INSTALL
    if usual_build_needs_cuda():  # light-the-torch is pip, pointed at PyTorch's own builds
        subprocess.run([*INSTALL, "light-the-torch"], check=True)
        install = [sys.executable, "-m", "light_the_torch", "install", "--quiet", "--cpuonly"]
    sys.exit(subprocess.run([*install, TORCH]).returncode)
