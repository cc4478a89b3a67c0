"""Files dropped on the page in a real browser: a choice, a correction, new rows, a picture and a lesson."""

import base64
import json

import pytest
from playwright.sync_api import expect

from . import samples
from .samples import dated
from .test_intake import LESSON

pytestmark = pytest.mark.long

DROP = """(target, [name, content]) => {
  const dataTransfer = new DataTransfer()
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (each) => each.charCodeAt(0))], name))
  target.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}))
}"""


def test_dropped_files_lead_to_no_dead_end(playground):
    page, dialog = playground.page, playground.page.locator("dialog")

    def drop(name, content, on=".app"):
        page.locator(on).evaluate(DROP, [name, base64.b64encode(content).decode()])

    playground.click("Open")
    page.set_viewport_size({"width": 390, "height": 800})
    drop("people.csv", dated(), on="dialog")
    expect(playground.control("Date order")).to_be_focused()
    expect(playground.control("Date order")).to_be_in_viewport(ratio=1)
    page.keyboard.press("ArrowDown")
    playground.expect_data("people.csv")
    playground.control("Target").select_option(label="size")
    expect(dialog.locator("tr", has_text="size").locator(".badge")).to_have_text("target")
    page.keyboard.press("Escape")

    page.set_viewport_size({"width": 1280, "height": 800})
    playground.train(20)
    drop("people (1).csv", dated(70))
    expect(playground.button("Train on it")).to_be_focused()
    playground.click("Predict")
    expect(playground.control("Predicted rows")).to_contain_text("Predicted size")
    assert playground.step == 20
    drop("people (1).csv", dated(70), on="dialog")
    playground.click("Train on it")
    playground.expect_data("people (1).csv")
    expect(playground.control("Target").locator("option:checked")).to_have_text("size")

    drop("bars.zip", samples.zipped(files := samples.images()))
    playground.expect_data("bars.zip")
    playground.train(40)
    drop("one.png", files["level/1.png"])
    expect(playground.button("Predict")).to_be_focused()
    page.keyboard.press("Enter")
    expect(dialog.locator(".verdict strong")).to_have_text("level")
    drop("lesson.json", LESSON, on="dialog")
    expect(dialog).to_have_count(0)
    expect(page.get_by_text(json.loads(LESSON)["title"]).first).to_be_visible()
