"""The playground in Chromium, on WebGPU: under `panel serve app`, and as the static site."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from pytensor_wgpu.training import Run

from . import samples
from .journey import TABLET, Playground
from .test_own_data import BAD_FILES

pytestmark = pytest.mark.long

OVERFLOWING = """elements => elements
    .filter((each) => each.scrollWidth > each.clientWidth + 1 || each.scrollHeight > each.clientHeight + 1)
    .map((each) => each.className)"""


@pytest.fixture
def served(page, server):
    return Playground(page, server.url)


def verdict(playground):
    return playground.page.locator(".verdict strong")


def test_the_spiral_export_a_reload_and_a_link(playground):
    page = playground.page
    assert page.locator(".columns, .card, .card-body, .stage, .layers").evaluate_all(OVERFLOWING) == []
    untrained = playground.control("The plane").screenshot()
    playground.click("Train")
    expect(page.locator(".scores")).to_contain_text(re.compile(r"Accuracy(9[5-9]|100)\."))
    playground.click("Pause")
    expect(playground.pace).to_contain_text("Paused")
    expect(playground.status).to_have_text(re.compile(r"^step \d+ · loss 0\.\d+ · WebGPU \(.+\)$"))
    page.mouse.move(*playground.expect_chart("The curves of the run"))
    reading = re.compile(r"^(training|validation): [\d.]+ at step [\d,]+$")
    expect(page.get_by_text(reading).first).to_be_visible()
    step, accuracy = playground.step, playground.score("Accuracy")
    assert playground.control("The plane").screenshot() != untrained

    playground.click("Save")
    run = playground.download(lambda: playground.click("Download Run"))
    onnx.checker.check_model(
        onnx.load_from_string(playground.download(lambda: playground.click("Download ONNX")))
    )
    assert Run.open(run).step == step
    playground.click("Close")

    playground.reload()
    expect(playground.status).to_contain_text(f"step {step} ")
    assert playground.score("Accuracy") == accuracy

    playground.click("drawn")
    for pen, x in (("Class 0", 0.2), ("Class 1", 0.8)):
        playground.click(pen)
        playground.stroke("The plane", (x, 0.2), (x, 0.5), (x, 0.8))
    expect(page.locator(".facts")).to_contain_text("held out")
    facts = page.locator(".facts").inner_text()
    playground.click("Share")
    link = playground.control("Link").input_value()
    page.keyboard.press("Escape")
    page.goto("about:blank")
    visitor = Playground(page.context.new_page(), link)
    expect(visitor.page.locator(".facts")).to_have_text(facts, use_inner_text=True)
    visitor.train(40)
    assert visitor.score("Accuracy") == 100

    visitor.page.goto(link[:-9])
    visitor.expect_notice("cut short")
    assert visitor.step == 40
    visitor.click("Open")
    visitor.upload("run.zip", run, "Choose a file")
    expect(visitor.status).to_contain_text(f"step {step} ")


def test_the_chart_shrinks_when_earlier_runs_are_listed_under_it(page, site):
    playground = Playground(page, site.url)
    page.set_viewport_size({"width": 1280, "height": 800})
    playground.train(20)
    playground.expect_chart("The curves of the run")
    playground.click("Reset")
    top = playground.button("Compare runs").bounding_box()["y"]
    canvas = playground.control("The curves of the run").locator("canvas").first.element_handle()
    page.wait_for_function(
        "([canvas, top]) => canvas.getBoundingClientRect().bottom <= top", arg=[canvas, top], timeout=20_000
    )


def test_each_kind_of_data_from_upload_to_prediction(playground):
    page, name = playground.page, f"{samples.MARKUP}.csv"
    playground.upload(name, samples.table(first=samples.MARKUP))
    playground.expect_data(name)
    playground.train(40)
    expect(playground.control("Confusion matrix")).to_contain_text("melon12")
    playground.click("Try a row")
    for length, fruit in ((31, "melon"), (4, "plum")):
        playground.fill(samples.MARKUP, length)
        expect(verdict(playground)).to_have_text(fruit)
    expect(page.locator(".app img")).to_have_count(0)

    for bad, content in BAD_FILES.items():
        playground.upload(bad, content)
        playground.expect_notice(re.compile(r"^(?!That did not work)."))
    playground.fill("Learning rate", "fast")
    playground.expect_notice("must be a number")
    expect(playground.control("Learning rate")).to_have_value("0.003")
    assert playground.step == 40

    playground.upload("bars.zip", samples.zipped(samples.images()))
    playground.expect_data("bars.zip")
    playground.train(60)
    playground.click("Draw")
    playground.stroke("Drawing pad", (0.5, 0.1), (0.5, 0.9))
    expect(verdict(playground)).to_have_text("upright")
    playground.click("Clear")
    expect(verdict(playground)).to_have_count(0)
    playground.stroke("Drawing pad", (0.1, 0.5), (0.9, 0.5))
    expect(verdict(playground)).to_have_text("level")

    playground.upload("load.csv", samples.series())
    playground.expect_data("load.csv")
    playground.train(80)
    playground.expect_chart("Forecast against truth")
    forecast = playground.download(lambda: playground.upload("load.csv", samples.series(), "Forecast a file"))
    values = [float(line.split(",")[-1]) for line in forecast.decode().splitlines()[1:]]
    assert np.abs(values - (54 + 10 * np.sin(np.arange(400, 400 + len(values)) * np.pi / 6))).mean() < 1.5

    playground.upload("fox.txt", samples.text())
    playground.expect_data("fox.txt")
    playground.fill("Context", 8)
    expect(page.locator(".layers .end")).to_have_text("Input8")
    playground.train(70)
    expect(playground.control("Samples")).to_contain_text("Step 70")
    playground.click("Prompt")
    for slider in ("Temperature", "Tokens"):
        playground.control(slider).press("Home")
    playground.control("Prompt").fill("the quick b")
    playground.control("Prompt").press("Enter")
    expect(playground.control("Continuation")).to_contain_text("the quick brown fox")

    playground.reload()
    playground.expect_data("fox.txt")
    expect(playground.status).to_contain_text("step 70 ")


def test_clicks_alone_build_a_cnn_and_a_transformer(served):
    served.choose_data("digits")
    served.control("Start from").select_option(label="An empty model")
    served.click("Add Conv2d", "Add ReLU", "Add MaxPool2d", "Add the output")
    served.train(120)
    assert served.score("Accuracy") > 85

    served.choose_data("copy")
    served.fill("Length", 3)
    served.control("Start from").select_option(label="An empty model")
    served.click("Add Embedding", "Add PositionEmbedding", "Add Transformer block", "Duplicate", "Add Output")
    expect(served.page.locator(".layer-row", has_text="MultiheadAttention")).to_have_count(2)
    served.fill("Learning rate", 0.01)
    served.train(150)
    assert served.score("Solved") > 80


def test_a_table_of_50_mb_under_plain_panel_serve(served, tmp_path):
    rows = np.random.default_rng(0).normal(size=(1000, 20))
    block = "".join(
        ",".join(f"{value:.15f}" for value in row) + f",{'ab'[int(row[0] > 0)]}\n" for row in rows
    )
    (path := tmp_path / "large.csv").write_text(
        ",".join(f"x{at}" for at in range(20)) + ",label\n" + block * 140
    )
    assert path.stat().st_size > 50e6
    served.upload(path.name, path)
    served.expect_data("large.csv")
    served.click("How it was read")
    expect(served.page.get_by_role("dialog")).to_contain_text("140,000 rows")


def test_keyboard_dragging_dark_and_tablet(served):
    page, rows = served.page, served.page.locator(".layer-row .name")
    served.button("Train").press("Enter")
    expect(page.locator(".help-line")).to_have_attribute("data-text", re.compile("Stop after this step"))
    page.keyboard.press("Space")
    expect(served.pace).to_contain_text(re.compile("Paused|Ready"))

    served.button("Tanh tanh2").drag_to(served.button("Linear linear1"), target_position={"x": 20, "y": 3})
    expect(rows.first).to_have_text("tanh2")
    page.keyboard.press("Control+z")
    expect(rows.first).to_have_text("linear1")

    served.button("More settings").press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(served.button("More settings")).to_be_focused()

    served.click("Dark theme")
    expect(page.locator(".app.dark")).to_be_visible()
    page.set_viewport_size(TABLET)
    page.wait_for_function("localStorage.length")
    served.reload()
    expect(page.locator(".app.dark")).to_be_visible()
    assert page.locator(".columns, .card, .masthead, .transport").evaluate_all(OVERFLOWING) == []


def test_a_new_tab_starts_afresh_and_is_offered_the_last_work(served, server):
    served.click("moons")
    served.expect_data("moons")
    served.train(3)
    served.reload()
    other = Playground(served.page.context.new_page(), server.url)
    other.expect_data("spiral")
    other.click("Open it")
    expect(other.status).to_contain_text("step 3 ")
    other.train(6)
    served.reload()
    assert served.step == 3


@pytest.mark.parametrize(
    "sabotage",
    [
        "IDBFactory.prototype.open = () => { throw new DOMException('it is blocked', 'SecurityError') }",
        "IDBObjectStore.prototype.put = () => { throw new DOMException('', 'QuotaExceededError') }",
    ],
    ids=["blocked", "full"],
)
def test_storage_that_fails_gives_a_warning_and_a_download(page, server, sabotage):
    page.add_init_script(sabotage)
    playground = Playground(page, server.url)
    playground.train(3)
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile(r"cannot keep your work \(it is (blocked|full)\)")
    )
    assert Run.open(playground.download(lambda: playground.click("Download the run"))).step == 3
