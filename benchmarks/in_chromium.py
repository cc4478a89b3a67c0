"""What the browser benchmarks share: a fresh build of the site, served on loopback, and Chromium."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

from pytensor_wgpu.site.build import build

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
from tests.browser import driving  # noqa: E402

WORKLOADS = {name: HERE / name for name in ("timing.py", "workloads.py")}
HOUR = 3_600_000


def parser(about: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--hardware", action="store_true", help="use the GPU, and not SwiftShader")
    return made


@contextmanager
def site_and_pages(hardware: bool) -> Iterator[tuple[Any, Callable[[], AbstractContextManager[Any]]]]:
    """Each page is in a Chromium of its own, so every cache is cold."""
    flags = ["--enable-unsafe-webgpu", "--enable-gpu"] if hardware else driving.WEBGPU_FLAGS
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        build(Path(folder), say=lambda notice: print(notice, file=sys.stderr))
        site = driving.Site(folder)

        @contextmanager
        def new_page() -> Iterator[Any]:
            with driving.launch(playwright, flags) as browser, driving.watched_page(browser) as page:
                yield page

        try:
            yield site, new_page
        finally:
            site.close()


def python_in(page: Any, site: Any, variant: str = "plain") -> Callable[[str], str]:
    """Gives a function that runs code beside `workloads`, and gives the last line that it prints."""
    driving.open_page(page, site.url_for(variant, "demos/spiral.html"))
    driving.run_python(page, "import workloads", WORKLOADS)
    return lambda source: driving.run_python(page, source, timeout=HOUR).splitlines()[-1]
