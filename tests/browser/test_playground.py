"""The playground on the static site: press Train, and the loss falls."""

import pytest

from .driving import STATUS, open_page

pytestmark = pytest.mark.long


CURVE_IS_DRAWN = """[...Bokeh.index.all_views()].some((view) =>
    view.model.type === "Figure" && view.has_finished() && view.frame.bbox.width > 0)"""


def train(page):
    """Until the loss has fallen by a quarter. Gives the device that the status line names."""
    page.get_by_role("button", name="Train", exact=True).click()
    line = page.locator(".status-line")
    first = None
    for _ in range(2400):
        if found := STATUS.search(line.inner_text()):
            first = first or float(found[2])
            if float(found[2]) < max(0.75 * first, 0.05):
                page.wait_for_function(CURVE_IS_DRAWN, polling=200)
                return found[3]
        page.wait_for_timeout(100)
    pytest.fail(f"the loss began at {first}, and the page now says: {line.inner_text()}")


@pytest.mark.parametrize("variant", ["plain", "no-jspi"])
def test_it_trains_on_webgpu(variant, site, page):
    open_page(page, site.url_for(variant))
    assert train(page).startswith("WebGPU (")


def test_without_webgpu_it_trains_on_the_cpu_and_says_why(site, page):
    open_page(page, site.url_for("no-webgpu"))
    page.get_by_text("This browser has no WebGPU").first.wait_for()
    assert page.locator("a[href$='demos/spiral.html']").count()
    assert train(page) == "CPU"
