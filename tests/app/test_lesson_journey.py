"""In a real browser: a lesson's goal, report and form, and the demo pages' edits."""

import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from app.lessons import rules
from app.lessons.lesson import Lesson
from app.state import DataChoice
from pytensor_wgpu.site.pages import demos

from .test_lesson_integrity import BACK, QUICK

pytestmark = pytest.mark.long


def test_a_lesson_counts_its_own_run_and_keeps_its_report_and_form(playground):
    page, lesson = playground.page, Lesson.from_json(json.dumps(QUICK))
    playground.click("Lessons")
    playground.upload("quick.json", json.dumps(QUICK).encode(), "Open a lesson file")
    expect(page.locator(".lesson h2")).to_have_text("Quick")
    elsewhere = replace(rules.recipe_of(lesson.setup({})), data=DataChoice("xor"))
    page.evaluate("link => { location.hash = link }", elsewhere.to_link())
    expect(page.locator(".departure")).to_contain_text("other data")
    playground.train(6)
    expect(page.locator(".standing")).to_have_text("Goal")

    playground.click(BACK)
    expect(playground.status).to_contain_text("step 0 ")
    playground.click("Train")
    expect(playground.pace).to_contain_text("Finished")
    playground.fill("Your name", "Ada")
    playground.click("Reset", "Lessons", "Save as lesson")
    playground.control("Summary").press_sequentially("Kept")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    report = playground.download(lambda: playground.click("Download report"))
    assert b"Ada" in report and b"Goal reached, in run 2, by step 6" in report

    playground.reload()
    assert playground.download(lambda: playground.click("Download report")) == report
    playground.click("Lessons", "Save as lesson")
    saved = Lesson.from_json(playground.download(lambda: playground.click("Download the lesson")))
    assert (saved.summary, saved.goal, saved.choices) == ("Kept", lesson.goal, lesson.choices)


def test_a_demo_keeps_its_edits(site, page):
    def opened(name="spiral"):
        tab = page.context.new_page()
        tab.goto(site.url_for(path=f"demos/{name}.html"))
        tab.locator(".editor.coloured").wait_for()
        return tab, tab.get_by_label("Python code")

    sources = {demo.name: demo.source for demo in demos()}
    page.context.route("**/worker.js", lambda route: route.fulfill(body="", content_type="text/javascript"))
    one, first = opened()
    first.fill("print(1)")
    two, second = opened()
    expect(second).to_have_value("print(1)")
    second.fill("print(2)")
    versions = one.get_by_label("Version of the code")
    expect(versions.locator("option")).to_have_count(3)
    for tab, editor, text in [(one, first, "print(1)"), (two, second, "print(2)")]:
        tab.reload()
        expect(editor).to_have_value(text)
    expect(opened("matmul")[1]).to_have_value(sources["matmul"])

    one.get_by_role("button", name="Reset the code").click()
    one.reload()
    expect(first).to_have_value(sources["spiral"])
    versions.select_option(index=2)
    expect(first).to_have_value("print(1)")

    page.context.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw Error() }})")
    blocked, editor = opened()
    editor.fill("print(3)")
    expect(blocked.locator("#unkept")).to_be_visible()
