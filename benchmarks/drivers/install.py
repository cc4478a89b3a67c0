"""Unpacks the drivers from Debian 13's backports into a private folder. The system is not changed."""

import fcntl
import getpass
import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytensor-wgpu-drivers")
LIBRARIES = FOLDER / "root/usr/lib/x86_64-linux-gnu"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
PACKAGES = """
    mesa-drm-shim mesa-vulkan-drivers libvulkan1 libvulkan-dev libdrm-common libdrm2 libdrm-amdgpu1 libdrm-dev
    libc6 libgcc-s1 libstdc++6 zlib1g libbz2-1.0 liblzma5 libzstd1 libmd0 libbsd0 libexpat1 libffi8 libtinfo6
    libedit2 libelf1t64 libxml2 libz3-4 libllvm19 libpng16-16t64 libdisplay-info2 libwayland-client0 libxau6
    libxdmcp6 libxcb1 libx11-6 libx11-xcb1 libxcb-dri3-0 libxcb-present0 libxcb-randr0 libxcb-shm0
    libxcb-sync1 libxcb-xfixes0 libxshmfence1
"""
NEEDS = "the GPU drivers need Debian on x86-64, with gcc"


def can_install() -> bool:
    return platform.machine() == "x86_64" and KEYRING.exists() and all(map(shutil.which, ("apt-get", "gcc")))


@contextmanager
def _alone() -> Iterator[None]:
    """Tests run in several processes."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def install() -> None:
    with _alone():
        if not (FOLDER / "ready").exists():
            if not can_install():
                raise RuntimeError(NEEDS)
            _unpack()
            (FOLDER / "ready").touch()


def _unpack() -> None:
    for name in ("parts", "lists/partial", "cache", "debs", "root"):
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
    (FOLDER / "status").touch()
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirror = next(x for x in subprocess.check_output(listing, text=True).split() if x.endswith("/debian/"))
    sources = [f"deb [signed-by={KEYRING}] {mirror} {x} main\n" for x in ("trixie", "trixie-backports")]
    (FOLDER / "sources.list").write_text("".join(sources))
    places = {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "parts", "Cache": "cache"}
    places |= {"State::lists": "lists", "State::status": "status"}
    apt = ["apt-get", "-qq", f"-oAPT::Sandbox::User={getpass.getuser()}"]
    apt += [f"-oDir::{option}={FOLDER / name}" for option, name in places.items()]
    subprocess.run([*apt, "update"], check=True)
    download = [*apt, "-t", "trixie-backports", "download", *PACKAGES.split()]
    subprocess.run(download, check=True, cwd=FOLDER / "debs")
    for package in (FOLDER / "debs").glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, FOLDER / "root"], check=True)


def built(source_name: str, library_name: str) -> Path:
    """A C file of this folder as a shared library, which is built again when the file changes."""
    source, headers = Path(__file__).with_name(source_name), FOLDER / "root/usr/include"
    library = FOLDER / hashlib.sha256(source.read_bytes()).hexdigest()[:16] / library_name
    with _alone():
        if not library.exists():
            library.parent.mkdir(exist_ok=True)
            flags = ["-w", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{headers}/libdrm", f"-I{headers}"]
            subprocess.run(["gcc", *flags, source, "-o", library], check=True)
    return library
