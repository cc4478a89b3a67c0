"""The static site's own image encoder: fetched when photos come, and kept for use offline."""

import shutil

import pytest
from playwright.sync_api import expect

from ..app import samples
from ..app.journey import Playground
from .driving import Site, watched_page

pytestmark = pytest.mark.long

STORED = """async () => {
  const cache = await caches.open((await caches.keys()).find((name) => name.endsWith("/site/")))
  for (let tries = 0; tries < 600; tries++) {
    if ((await cache.keys()).filter(({url}) => url.includes("/encoder/")).length === 2) return true
    await new Promise((resolve) => setTimeout(resolve, 100))
  }
}"""


def test_it_is_fetched_for_photos_only_and_then_works_offline(site, chromium, tmp_path):
    host = Site(shutil.copytree(site.folder, tmp_path / "site"))

    def asked():
        return [path for path in host.requests if "/encoder/" in path]

    with watched_page(chromium, service_workers="allow") as page:  # which fails on a request to another host
        playground = Playground(page, host.url)
        playground.control("Device").select_option(label="CPU, this device")  # no shaders to compile
        page.wait_for_function("navigator.serviceWorker.controller", polling=100)
        assert asked() == [] and any("readers" in path for path in host.requests)

        playground.upload("fruit.zip", samples.zipped(samples.photos(10)))
        playground.button("Encoder: MobileNetV3").wait_for()
        assert page.evaluate(STORED)
        playground.train(20)

        worker = host.folder / "service-worker.js"
        worker.write_text(f"{worker.read_text()}// a new build\n")
        host.requests.clear()
        page.evaluate("navigator.serviceWorker.getRegistration().then(found => { found.update(); })")
        page.locator("#update").wait_for()
        assert asked() == []
        host.close()
        page.context.set_offline(True)
        with page.expect_navigation():
            page.locator("#update").get_by_role("button", name="Reload").click()
        expect(playground.status).to_contain_text("step 20 ")

        page.locator(".masthead").get_by_role("button", name="My work").click()
        playground.click("Delete Run 1")
        page.locator(".danger").click()
        expect(playground.status).to_contain_text("step 0 ")
        playground.reload()  # so that no run has the weights
        playground.upload("others.zip", samples.zipped(samples.photos(12, "others")))
        playground.button("Encoder: MobileNetV3").wait_for()
        playground.train(20)
        assert playground.score("Accuracy") == 100
