"""What a visitor sees while the site loads, when it cannot, offline, and after a new build."""

import shutil

import pytest

from pytensor_wgpu.site import archives, bytecode
from pytensor_wgpu.site.build import build

from .driving import Site, open_page, run_python, wait_until_ready, watched_page
from .fixtures import need

pytestmark = pytest.mark.long


def test_the_site_is_byte_compiled_and_small_enough(site):
    need(bytecode.find_python(None), "Python of Pyodide's version")
    assert "os.pyc" in archives.read_zip(site.folder / "pyodide/python_stdlib.zip")
    assert len(archives.zipped(archives.read_folder(site.folder))) < 25e6


def test_the_frame_shows_before_any_script_has_come(site, page):
    page.route("**/*.js", lambda route: None)  # never answered
    page.goto(site.url, wait_until="commit")
    page.get_by_text("Downloading").wait_for()
    assert page.get_by_role("link", name="Spiral").is_visible()
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize(
    ("path", "answer", "cause"),
    [
        ("pyodide/pyodide.asm.wasm.gz", 404, "pyodide.asm.wasm.gz: the server answered 404"),
        ("pyodide/pyodide.asm.wasm.gz", b"\0asm from the future", "could not start Python"),
        ("pyodide/python_stdlib.zip", 503, "python_stdlib.zip: the server answered 503"),
        ("pyodide/pyodide.js", 404, "pyodide.js"),
        ("python/panel.txz", b"<h1>Sign in</h1>", "python/panel.txz is damaged"),
        ("assets/worker.js", 404, "assets/worker.js"),
        ("assets/python.js", 404, "or a script that it needs"),
        ("bokeh/bokeh.min.js", 404, "bokeh.min.js"),
        ("python/pytensor_wgpu.tgz", archives.tarball({"site_playground.py": b"1 / 0"}), "ZeroDivisionError"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_failure_shows_its_cause(path, answer, cause, site, page, monkeypatch):
    monkeypatch.setitem(site.answers, ("broken", path), answer)
    page.goto(site.url_for("broken"))
    assert cause in page.get_by_role("alert").inner_text()
    page.close()
    page.problems[:] = [each for each in page.problems if each.startswith("a request")]


def test_opened_as_a_file_it_says_how_to_serve_it(site, page):
    page.goto((site.folder / "index.html").as_uri())
    assert "--serve" in page.get_by_role("alert").inner_text()
    page.close()
    page.problems.clear()


def test_it_works_offline_and_picks_up_a_new_build(site, chromium, tmp_path):
    host = Site(shutil.copytree(site.folder, tmp_path / "site"))
    fetch = "from pytensor_wgpu.site import hosted; print((await hosted.fetch('a #1.csv')).read_text())"
    with watched_page(chromium, service_workers="allow") as page:
        open_page(page, host.url_for(path="demos/spiral.html"))
        page.wait_for_function("navigator.serviceWorker.controller", polling=100)

        (tmp_path / "a #1.csv").write_text("x,y\n1,2")
        build(host.folder, include=[tmp_path / "a #1.csv"])
        host.requests.clear()
        page.evaluate("navigator.serviceWorker.getRegistration().then(found => { found.update(); })")
        with page.expect_navigation():
            page.locator("#update").get_by_role("button", name="Reload").click()
        wait_until_ready(page)
        assert not [path for path in host.requests if "numpy" in path or "included" in path]
        assert run_python(page, fetch) == "x,y\n1,2\n"

        host.close()
        page.context.set_offline(True)
        open_page(page, host.url_for(path="demos/matmul.html"))
        assert run_python(page, fetch) == "x,y\n1,2\n"
        open_page(page, f"{host.url}?lesson=")
        page.get_by_role("button", name="Train", exact=True).wait_for()
