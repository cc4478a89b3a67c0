"""The demo pages, and the examples that they run."""

import re
import sys

import numpy as np
import pytest

from pytensor_wgpu.site.pages import demos

from .driving import PLAIN_HTTP_HOST, launch, open_page, press_run, run_python, watched_page

DEMOS = {demo.name: demo for demo in demos()}


def shortened(source, steps):
    source = re.sub(r"(?m)^STEPS = \d[\d_]*", f"STEPS = {steps}", source)
    source = re.sub(r"(?m)^ONLY = .*", 'ONLY = ["add", "W4"]', source)
    return re.sub(r"(?m)^SIZES = .*", "SIZES = [32, 64]", source)


def losses_in(output):
    return [float(each) for each in re.findall(r"step +\d+.*? loss +([\d.]+)", output)]


def run_natively(source, capsys, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context

    monkeypatch.setattr(sys, "argv", ["example.py"])
    with ThreadPoolExecutor(1) as pool:  # Playwright may have an event loop in this thread
        pool.submit(copy_context().run, exec, source, {"__name__": "__main__"}).result()
    return capsys.readouterr().out


def test_the_spiral_is_learnt(capsys, monkeypatch):
    output = run_natively(shortened(DEMOS["spiral"].source, 200), capsys, monkeypatch)
    assert float(re.search(r"accuracy ([\d.]+)%", output)[1]) > 98


def test_the_gpt_learns_and_writes(capsys, monkeypatch):
    output = run_natively(shortened(DEMOS["character_gpt"].source, 20), capsys, monkeypatch)
    assert losses_in(output)[-1] < 0.85 * losses_in(output)[0]
    assert len(output.partition("One day")[2]) > 200


def test_the_custom_kernel_learns_alike_in_wgsl_and_on_numpy(device, capsys, monkeypatch):
    losses = losses_in(run_natively(shortened(DEMOS["custom_kernel"].source, 100), capsys, monkeypatch))
    assert losses[-1] < losses[0] / 20


def test_the_benchmark_checks_its_results(capsys, monkeypatch):
    output = run_natively(shortened(DEMOS["benchmark"].source, 0), capsys, monkeypatch)
    assert [line.split()[-2] for line in output.splitlines()[-2:]] == ["right", "right"]


def test_products_are_timed_and_checked(capsys, monkeypatch):
    output = run_natively(shortened(DEMOS["matmul"].source, 0), capsys, monkeypatch)
    rows = np.array([line.split() for line in output.splitlines()[-2:]], float)
    assert rows[:, 0].tolist() == [32, 64]
    assert (rows[:, 2] > 0).all()
    assert (rows[:, 3] < 1e-5).all()


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(DEMOS.keys() - {"spiral"}))
def test_a_demo_runs_without_jspi(name, site, page):
    open_page(page, site.url_for("no-jspi", DEMOS[name].page))
    editor = page.get_by_label("Python code")
    assert editor.input_value() == DEMOS[name].source
    editor.fill(shortened(DEMOS[name].source, 10))
    output = press_run(page)
    assert "WebGPU" in page.inner_text("#status")
    assert re.search(r"\d", output)
    assert not re.search(r"\bnan\b|WRONG|FAILED", output)
    copy = page.get_by_role("button", name="Copy report")
    assert copy.is_visible() == (name == "benchmark")
    if name == "benchmark":
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        copy.click()
        page.get_by_role("button", name="Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == output[output.index("### ") :]
        assert "Chrome/" in output


@pytest.mark.long
def test_the_spiral_has_the_same_losses_in_the_browser_and_natively(site, page, webgpu, capsys, monkeypatch):
    source = (
        shortened(DEMOS["spiral"].source, 50).replace("number % 25", "number % 1").replace(":.4f", ":.6f")
    )
    open_page(page, site.url_for("no-jspi", DEMOS["spiral"].page))
    in_browser = losses_in(run_python(page, source))
    assert "WebGPU" in page.inner_text("#status")
    assert page.locator("#chart").is_visible()
    assert len(in_browser) == 50
    assert in_browser[-1] < in_browser[0] / 2
    np.testing.assert_allclose(
        in_browser, losses_in(run_natively(source, capsys, monkeypatch)), rtol=0, atol=1e-3
    )


@pytest.mark.long
def test_mistakes_markup_and_endless_loops(site, page):
    from playwright.sync_api import expect

    def start(source):
        page.get_by_label("Python code").fill(source)
        page.keyboard.press("Control+Enter")

    status, output = page.get_by_role("status"), page.locator("#output")
    open_page(page, site.url_for(path="demos/spiral.html"))
    assert (
        run_python(page, "import pytensor_wgpu as pw; print(pw.ones(3).sum().item())") == "3.0\n"
    )  # by JSPI
    assert run_python(page, r"print('<b>1</b>\r<i>2</i>')") == "<i>2</i>\n"

    start("x = 1\nx / 0")
    expect(status).to_contain_text("Failed")
    assert output.text_content().splitlines()[1:3] == ['  File "spiral.py", line 2, in <module>', "    x / 0"]

    for waiting in ("await asyncio.sleep(0.01)", "pass"):
        start(f"import asyncio\nwhile True:\n    print('again')\n    {waiting}")
        expect(output).to_contain_text("again")
        page.get_by_role("button", name="Stop").click()
        expect(status).to_contain_text("Stopped")

    page.get_by_role("button", name="Reset the code").click()
    assert page.get_by_label("Python code").input_value() == DEMOS["spiral"].source
    assert run_python(page, "print(6 * 7)") == "42\n"


@pytest.mark.long
def test_without_webgpu_the_page_says_why_and_trains_on_numpy(site, playwright):
    browser = launch(playwright, ["--disable-gpu", "--disable-software-rasterizer"])
    url = site.url_for(path="demos/spiral.html")
    for address, reason in [(url, "offers no adapter"), (url.replace("127.0.0.1", PLAIN_HTTP_HOST), "HTTPS")]:
        with watched_page(browser) as page:
            open_page(page, address)
            assert reason in page.inner_text("#notice")
            losses = losses_in(run_python(page, shortened(DEMOS["spiral"].source, 75)))
            assert losses[-1] < losses[0] / 4
            assert page.inner_text("#status").endswith("· CPU")
    browser.close()


COUNTING = """
self.made = 0;
for (const name of ["createComputePipeline", "createComputePipelineAsync", "createBindGroup"]) {
    const original = GPUDevice.prototype[name];
    GPUDevice.prototype[name] = function (...values) { self.made++; return original.apply(this, values); };
}
"""
PLAIN_LOOP = """
import js, pytensor_wgpu as pw

pw.manual_seed(0)
model = pw.models.GPT(11, 16, n_layer=2, n_head=2, n_embd=16)
optimizer = pw.optim.AdamW(model.parameters(), lr=0.02)
scheduler = pw.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60)
for number in range(40):
    ids = pw.tensor([[(number + row + 3 * place) % 11 for place in range(17)] for row in range(4)])
    loss = pw.functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    pw.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    print(await loss.numpy_async(), js.made)
"""


@pytest.mark.long
def test_a_plain_loop_trains_a_gpt_and_soon_makes_no_pipeline_or_bind_group(site, page):
    site.variants["counting"] = COUNTING
    open_page(page, site.url_for("counting", DEMOS["spiral"].page))
    losses, made = np.loadtxt(run_python(page, PLAIN_LOOP).splitlines()).T
    assert losses[-1] < losses[0] / 4
    assert 0 < made[10] == made[-1]
