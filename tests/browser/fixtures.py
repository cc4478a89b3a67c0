"""Fixtures for any test that needs a browser or the static site. tests/conftest.py loads them."""

import os
import shutil

import pytest

from . import driving


def need(is_there, what):
    if not is_there:
        message = f"no {what}; `make test-long` installs it where it may"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


@pytest.fixture(scope="session")
def build_site(tmp_path_factory):
    """`build_site(include=[...], lessons=...)` builds and serves another site, in a few seconds."""
    from pytensor_wgpu.site.build import build

    need(shutil.which("npm"), "npm")
    sites = []

    def built(**options):
        folder = tmp_path_factory.mktemp("site")
        build(folder, **options)
        sites.append(driving.Site(folder))
        return sites[-1]

    yield built
    for each in sites:
        each.close()


@pytest.fixture(scope="session")
def site(build_site):
    """`site.url`, or `site.url_for("no-webgpu" | "no-jspi" | "slow-reads", path)`."""
    return build_site()


@pytest.fixture(scope="module")
def playwright():
    """Not for the session: while it lives, this thread has an event loop, and `asyncio.run` fails."""
    from playwright.sync_api import expect, sync_playwright

    need(driving.chromium_path(), "Chromium")
    expect.set_options(timeout=driving.PATIENCE)
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def chromium(playwright):
    """With WebGPU, on its software adapter."""
    browser = driving.launch(playwright)
    yield browser
    browser.close()


@pytest.fixture
def page(chromium):
    """The test fails on a request to another host, a console error or an uncaught exception."""
    with driving.watched_page(chromium) as opened:
        yield opened
