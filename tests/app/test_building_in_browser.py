"""On a phone, by keyboard: a forgotten Flatten is mended, and the walk-through follows a residual."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.long

PHONE = {"width": 390, "height": 844}


def test_a_model_is_mended_and_walked_through_on_a_phone(playground):
    page = playground.page

    def press(*names):
        for name in names:
            playground.button(name).press("Enter")

    playground.choose_data("digits")
    page.set_viewport_size(PHONE)
    press("Flatten flatten1", "Remove")
    expect(page.locator(".layer.wrong")).to_contain_text("hidden takes a row of numbers")
    press("Insert Flatten")
    expect(page.locator(".mistake")).to_have_count(0)

    press("ReLU relu1", "Add layers", "Add Residual")
    expect(page.locator(".mistake")).to_contain_text("This block is empty")
    press("Add Conv2d")
    expect(page.locator(".layer.wrong")).to_contain_text("conv2d_1 no longer fits")
    press("Set it to 8")
    expect(page.locator(".mistake")).to_have_count(0)

    press("Inspect", "Walk-through")
    inside = page.locator(".inside")
    expect(inside.locator(".origin")).to_contain_text("Weights of step 0 · training example 1 of")
    for stage in ("relu1", "residual1.conv2d_1", "residual1Residual"):
        press("Next")
        expect(inside.locator(".stage-name")).to_contain_text(stage)
    expect(inside.locator(".source")).to_have_text(["from relu1", "from residual1.conv2d_1"])
    assert inside.locator(".inside-body").evaluate("(body) => body.scrollWidth <= body.clientWidth")
    assert inside.bounding_box()["width"] < PHONE["width"]
