"""Installs missing Debian packages where it may, and otherwise prints the command for them.

Usage: install_system.py [venv] [adapter] [browsers] [compiler]
"""

import importlib.util
import os
import shutil
import subprocess
import sys


def lacks_adapter() -> bool:
    """OpenGL does not count: Mesa's is often there by chance, and it lacks features that the tests cover."""
    probe = (
        "from pytensor_wgpu.backends.webgpu.opening import list_adapters\n"
        "raise SystemExit(all('GL' in adapter.api for adapter in list_adapters()))"
    )
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode != 0


def missing_packages(needs: list[str]) -> list[str]:
    packages = []
    if "venv" in needs and not importlib.util.find_spec("ensurepip"):
        packages.append(f"python{sys.version_info.major}.{sys.version_info.minor}-venv")
    if "adapter" in needs and lacks_adapter():
        packages += ["mesa-vulkan-drivers", "libvulkan1"]
    if "browsers" in needs:
        packages += [name for name in ("chromium", "firefox-esr", "npm") if not shutil.which(name)]
    if "compiler" in needs and not shutil.which("gcc"):  # for the stubs under the GPU drivers
        packages += ["gcc", "libc6-dev"]
    return packages


def as_root() -> list[str] | None:
    """The prefix that runs a command as root without a password, if there is one."""
    if not shutil.which("apt-get"):
        return None
    if os.geteuid() == 0:
        return []
    can_sudo = (
        shutil.which("sudo") and not subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode
    )
    return ["sudo", "-n"] if can_sudo else None


def install(packages: list[str]) -> bool:
    prefix = as_root()
    if prefix is None:
        return False
    print("Installing", *packages, flush=True)
    apt = [*prefix, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    commands = [[*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", *packages]]
    return not any(subprocess.run(command, stdout=subprocess.DEVNULL).returncode for command in commands)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before anything is installed)
        sys.exit("pytensor-wgpu needs Python 3.11 or later: run `make PYTHON=python3.11 ...`")
    missing = missing_packages(sys.argv[1:])
    if missing and not install(missing):
        print("!" * 100, file=sys.stderr)
        print("Some system packages are missing, and all that needs them will be left out.", file=sys.stderr)
        print("On Debian or Ubuntu: sudo apt-get install", *missing, file=sys.stderr)
        print("!" * 100, file=sys.stderr)
