"""The arena in Chromium, on the static site: Pyodide and the browser's WebGPU."""

import pytest
from playwright.sync_api import expect

from .journey import Playground

HAS_INK = "c => c.height > 200 && c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean)"


@pytest.mark.long
def test_two_layers_meet_on_a_visitors_series(page, site):
    playground = Playground(page, site.url)
    playground.click("Arena", "My series", "Remove TransformerEncoder", "Remove GRU")
    rows = "".join(f"{step % 6}\n" for step in range(200))
    playground.upload("steps.csv", f"level\n{rows}".encode(), "Choose a table")
    for label, value in {"Window": 12, "Horizon": 2, "Steps": 25, "Width": 8, "Depth": 1}.items():
        playground.fill(label, value)
    playground.control("Add a layer").fill("identity")
    playground.click("Add IdentityKeyAttentionBlock", "Start")
    page.locator(".arena-state", has_text="Finished").wait_for()

    expect(page.get_by_label("Results", exact=True)).to_contain_text("WebGPU")
    cells = [row.locator("td").all_inner_texts() for row in page.locator(".arena tbody tr").all()]
    errors = {name.split()[0]: float(error) for name, error, *_ in cells}
    assert max(errors["MultiMixAttention"], errors["IdentityKeyAttentionBlock"]) < errors["last"]
    for chart in range(2):
        canvas = page.locator(".arena-charts figure").nth(chart).locator("canvas").first
        page.wait_for_function(HAS_INK, arg=canvas.element_handle(), polling=200)
    with page.expect_download() as download:
        playground.click("SVG")
    assert "IdentityKeyAttentionBlock" in download.value.path().read_text()
