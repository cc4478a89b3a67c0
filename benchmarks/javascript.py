"""Installs the JavaScript peers under peers/.installed on first use, and bundles their drivers."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from timing import GPT_SIZES, STEPS_PER_SAMPLE

PEERS = Path(__file__).parent / "peers"
PACKAGES = PEERS / ".installed" / "javascript"
OLDEST_NODE = 22  # jax-js uses iterator helpers


@cache
def _install() -> None:
    PACKAGES.mkdir(parents=True, exist_ok=True)
    for path in [PEERS / "package.json", *PEERS.glob("*.js")]:
        shutil.copy(path, PACKAGES)
    command = [
        "npm",
        "install",
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        "--silent",
        "--prefer-offline",
    ]
    subprocess.run(command, cwd=PACKAGES, check=True)


def package(name: str) -> Path:
    _install()
    return PACKAGES / "node_modules" / name


def bundle(driver: str, platform: str) -> Path:
    _install()
    out = PACKAGES / f"{driver}.bundle.js"
    constants = {"STEPS_PER_SAMPLE": STEPS_PER_SAMPLE, "GPT_SIZES": GPT_SIZES}
    command = ["node_modules/.bin/esbuild", f"{driver}.js", "--bundle", "--format=esm", f"--outfile={out}"]
    command += [f"--platform={platform}", "--external:webgpu", "--log-level=error"]
    command += [f"--define:{name}={json.dumps(value)}" for name, value in constants.items()]
    subprocess.run(command, cwd=PACKAGES, check=True)
    return out


def node() -> str:
    usual, own = shutil.which("node"), PEERS / ".installed" / "node"
    if (
        usual
        and int(subprocess.check_output([usual, "-p", "parseInt(process.versions.node)"])) >= OLDEST_NODE
    ):
        return usual
    if not (own / "bin" / "node").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"jax-js needs Node.js {OLDEST_NODE} or later on the PATH")
        command = [
            "micromamba",
            "create",
            "--quiet",
            "--yes",
            "--prefix",
            str(own),
            "-c",
            "conda-forge",
            "nodejs=24",
        ]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return str(own / "bin" / "node")
