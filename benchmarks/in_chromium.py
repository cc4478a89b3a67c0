"""What the browser benchmarks share: a fresh build of the site, served on loopback, and Chromium."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import tables
from playwright.sync_api import sync_playwright

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
from tests.browser import driving  # noqa: E402

WORKLOADS = {name: HERE / name for name in ("timing.py", "workloads.py")}
HOUR = 3_600_000
NewPage = Callable[[], AbstractContextManager[Any]]


def parser(about: str | None) -> argparse.ArgumentParser:
    made = tables.parser(about)
    made.add_argument("--hardware", action="store_true", help="use the GPU, and not SwiftShader")
    return made


@contextmanager
def served(checkout: Path) -> Iterator[Any]:
    """The site as that checkout of the project builds it."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pytensor_wgpu", "site", folder]
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        subprocess.run(command, check=True, cwd=checkout, env=environment, stdout=sys.stderr)
        with closing(driving.Site(folder)) as site:
            yield site


@contextmanager
def cold_pages(hardware: bool) -> Iterator[NewPage]:
    """Each page is in a Chromium of its own, so every cache is cold."""
    flags = ["--enable-unsafe-webgpu", "--enable-gpu"] if hardware else driving.WEBGPU_FLAGS
    with sync_playwright() as playwright:

        @contextmanager
        def new_page() -> Iterator[Any]:
            with driving.launch(playwright, flags) as browser, driving.watched_page(browser) as page:
                yield page

        yield new_page


@contextmanager
def site_and_pages(hardware: bool) -> Iterator[tuple[Any, NewPage]]:
    with served(HERE.parent) as site, cold_pages(hardware) as new_page:
        yield site, new_page


def python_in(page: Any, site: Any, variant: str = "plain") -> Callable[[str], str]:
    """Gives a function that runs code beside `workloads`, and gives the last line that it prints."""
    driving.open_page(page, site.url_for(variant, "demos/spiral.html"))
    driving.run_python(page, "import workloads", WORKLOADS)
    return lambda source: driving.run_python(page, source, timeout=HOUR).splitlines()[-1]
