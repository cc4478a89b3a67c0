"""My work in Chromium, with its real storage and locks."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pytensor_wgpu.training import Run

from . import samples
from .journey import Playground

pytestmark = pytest.mark.long

FIXTURES = Path(__file__).parent / "fixtures"

# As the release wrote them: the records of earlier tabs, and of this one.
STORE_FORMAT_1 = """async ([text, count]) => {
  const request = indexedDB.open("pytensor-wgpu", 1)
  request.onupgradeneeded = () => request.result.createObjectStore("work")
  await new Promise((resolve) => (request.onsuccess = resolve))
  const transaction = request.result.transaction("work", "readwrite")
  const store = transaction.objectStore("work")
  for (let at = 0; at < count; at++) store.put({text, time: 1e12 + at}, [`t${at}`, "work"])
  await new Promise((resolve) => (transaction.oncomplete = resolve))
  sessionStorage.setItem("pytensor-wgpu tab", "t0")
}"""
COUNT_PERSIST = """const persist = StorageManager.prototype.persist
StorageManager.prototype.persist = function () { window.hasAsked = true; return persist.call(this) }"""


def row(playground, text):
    return playground.page.locator(".works > li", has_text=text)


def test_a_run_is_kept_undone_listed_renamed_downloaded_and_deleted(playground):
    page = playground.page
    page.evaluate(f"() => {{ {COUNT_PERSIST} }}")
    playground.upload("fruit.csv", samples.table())
    playground.expect_data("fruit.csv")
    playground.train(20)
    page.wait_for_function("window.hasAsked")
    playground.control("Data set").select_option(label="moons")
    expect(playground.status).to_contain_text("step 0 ")
    page.keyboard.press("Control+z")
    expect(playground.status).to_contain_text("step 20 ")
    playground.expect_data("fruit.csv")

    playground.click("Lessons", "Too high a rate", "One step", "My work")
    expect(row(playground, "hills")).to_contain_text("step 1")
    page.get_by_label("Name of Run 1").last.fill(samples.MARKUP)
    page.keyboard.press("Enter")
    content = playground.download(lambda: playground.click(f"Download {samples.MARKUP}"))
    assert Run.open(content).step == 20

    playground.reload()
    playground.click("My work", f"Open {samples.MARKUP}")
    playground.expect_data("fruit.csv")
    expect(playground.status).to_contain_text("step 20 ")
    playground.click("My work", f"Delete {samples.MARKUP}", "Delete for good")
    expect(row(playground, "fruit.csv")).to_have_count(0)
    playground.click("Close")
    playground.expect_data("spiral")
    playground.upload("work.zip", content)
    playground.expect_data("fruit.csv")
    playground.train(22)
    expect(page.locator(".app img")).to_have_count(0)


def test_many_tabs_and_format_1_lose_nothing_and_an_open_tabs_work_cannot_be_deleted(page, server):
    first = Playground(page, server.url)
    page.evaluate(STORE_FORMAT_1, [(FIXTURES / "work-format-1.json").read_text(), 14])
    first.reload()
    first.expect_data("moons")
    first.train(5)

    second = Playground(page.context.new_page(), server.url)
    second.click("See all")
    expect(second.page.locator(".works > li")).to_have_count(14)
    expect(row(second, "step 5")).to_contain_text("open in another tab")
    expect(second.button("Delete Run 2")).to_be_disabled()
    second.click("Delete these 13", "Delete 13 for good")
    expect(second.page.locator(".works > li")).to_have_count(1)
    second.click("Open Run 2")
    expect(second.status).to_contain_text("step 5 ")
    second.train(8)
    first.reload()
    first.click("My work")
    expect(row(first, "step 8")).to_contain_text("open in another tab")
    assert first.step == 5


def test_too_high_a_rate_and_a_link_to_a_run_that_was_extended(playground):
    page = playground.page
    playground.fill("Learning rate", 1)
    playground.click("Train", "Go on from step 0 at rate 0.03")
    expect(playground.control("Learning rate")).to_have_value("0.03")
    playground.click("Pause", "Reset")
    playground.train(30)
    playground.click("Train")
    expect(playground.status).to_contain_text("step 60 ")
    expect(playground.pace).to_contain_text("Finished")
    status, loss = playground.status.inner_text(), playground.score("Validation loss")
    playground.click("Share")
    link = playground.control("Link").input_value()
    playground.click("Close")
    page.goto(link)
    expect(page.locator(".banners")).to_contain_text("Up to step 30")
    playground.click("Train")
    expect(playground.pace).to_contain_text("Finished")
    expect(playground.status).to_have_text(status)
    assert playground.score("Validation loss") == loss


@contextmanager
def busy_processor():
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3)]
    try:
        yield
    finally:
        for each in spinners:
            each.kill()
            each.wait()


def test_a_reload_on_a_busy_processor_loses_at_most_ten_seconds_of_steps(playground):
    playground.click("More settings")
    playground.control("Slow training on the plane down, to watch it").uncheck()
    playground.fill("Checkpoint every", 10**6)
    playground.fill("Validate every", 10**6)
    playground.click("Close")
    playground.fill("Stop at step", "")
    playground.click("Train")
    expect(playground.pace).to_contain_text("step")
    with busy_processor():
        playground.page.wait_for_timeout(12_000)
        floor = playground.step
        playground.page.wait_for_timeout(10_000)
        reached = playground.step
        playground.page.reload()
    playground.wait_until_ready()
    assert playground.step >= floor > 0
    if playground.step < reached:
        notice = playground.page.locator(".notice")
        expect(notice).to_contain_text(
            re.compile(rf"reached step [\d,]+, but .* at step {playground.step:,}")
        )
