"""Installs the project as a user would, outside the checkout, and tries its main commands there.

Usage: check_release.py [--python PROGRAM] [wheel] [sdist] [git]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[1]
FORMS = ("wheel", "sdist", "git")
# Paths that do not exist hide every Vulkan and OpenGL driver on Linux.
NO_ADAPTER = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES"], "none")


def output_of(*command: str | Path, cwd: Path, **environment: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=cwd, env=inherited | environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def expect(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"check_release: {what}")


def installed(form: str, python: str, folder: Path) -> Path:
    """Gives the new environment's command."""
    source: str | Path = f"git+{ROOT.as_uri()}"
    if form != "git":
        output_of(
            sys.executable, "-m", "hatchling", "build", "--target", form, "--directory", folder, cwd=ROOT
        )
        (source,) = folder.glob("pytensor_wgpu-*")
    output_of(python, "-m", "venv", "env", cwd=folder)
    scripts = folder / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    output_of(scripts / "python", "-m", "pip", "install", "--quiet", "--no-compile", source, cwd=folder)
    probe = (
        "import sys, pathlib, importlib.util, pytensor_wgpu as pw\n"
        "print({'panel', 'wgpu'} & set(sys.modules), importlib.util.find_spec('app'),"
        " pathlib.Path(pw.__file__).with_name('py.typed').exists())"
    )
    found = output_of(scripts / "python", "-c", probe, cwd=folder).strip()
    expect(found == "set() None True", f"loaded too early, a top-level app, py.typed: {found}")
    licences = list(folder.glob("env/**/pytensor_wgpu-*.dist-info/licenses/LICENSE"))
    expect(licences, f"the {form} installs no LICENSE")
    return scripts / "pytensor-wgpu"


def check_train(command: Path, folder: Path) -> None:
    train = command, "train", "--data", "moons", "--steps", "200", "--json"
    report = json.loads(output_of(*train, "--out", "on-numpy", cwd=folder, **NO_ADAPTER))
    expect(report["val_accuracy"] > 0.9, f"train learnt nothing: {report}")
    expect(report["device"] == "cpu" or sys.platform != "linux", "with no adapter, train must use NumPy")
    if json.loads(output_of(command, "devices", "--json", cwd=folder))["adapters"]:
        report = json.loads(output_of(*train, "--out", "on-webgpu", "--device", "webgpu", cwd=folder))
        expect(report["val_accuracy"] > 0.9, f"train learnt nothing on WebGPU: {report}")


def check_readers(command: Path, folder: Path) -> None:
    """Their libraries are imported only when a file needs them, so nothing else would miss one."""
    program = (
        "import arro3.core, chardet, cryptography, mammoth, openpyxl, pypdf, tifffile, xlrd\n"
        "import pyarrow, pyarrow.parquet\n"
        "pyarrow.parquet.write_table(pyarrow.table({'x': [1.5, 4, 2] * 9, 'y': ['a', 'b', 'c'] * 9}), 'a.pq')"
    )
    output_of(command.with_name("python"), "-c", program, cwd=folder)
    report = json.loads(output_of(command, "inspect", "a.pq", "--json", cwd=folder))
    expect(report["classes"] == ["a", "b", "c"], f"a Parquet file was misread: {report}")


def check_serve(command: Path, folder: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([command, "serve", "--port", str(port)], cwd=folder) as server:
        try:
            deadline = time.monotonic() + 180
            while True:
                try:
                    page = opener.open(f"http://127.0.0.1:{port}/", timeout=180).read().decode()
                    break
                except OSError:
                    expect(server.poll() is None and time.monotonic() < deadline, "serve did not answer")
                    time.sleep(0.5)
        finally:
            server.terminate()
    expect("<title>pytensor-wgpu playground" in page and "data-root-id" in page, "serve gave no playground")


def check_site(command: Path, folder: Path) -> None:
    output_of(command, "site", "public", cwd=folder)
    expect(
        all((folder / "public" / x).exists() for x in ("index.html", "demos/spiral.html", "licenses.html")),
        "site lacks a page",
    )
    expect((folder / "public/encoder/model.safetensors").exists(), "site lacks the image encoder")
    credits = (folder / "public/licenses.html").read_text("utf-8")
    expect('id="mobilenetv3"' in credits, "site lacks the image encoder's licence")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="+", choices=FORMS)
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    for form in options.forms:
        with tempfile.TemporaryDirectory() as place:
            command = installed(form, options.python, Path(place))
            for check in (check_train, check_readers, check_serve, check_site):
                check(command, Path(place))
        print(f"check_release: the {form} works")
