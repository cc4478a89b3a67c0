"""A server that its visitors cannot hurt: who gets in, what they may take, and when their work ends."""

import asyncio
import gc
import gzip
import io
import re
import zipfile
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect
from tornado.httpclient import AsyncHTTPClient, HTTPClientError
from tornado.httpserver import HTTPServer
from tornado.testing import bind_unused_port
from tornado.web import Application, RequestHandler
from tornado.websocket import websocket_connect

from app import access
from app.page import Page
from app.state import DataChoice, budgets
from app.state.budgets import TOTAL_VARIABLE
from pytensor_wgpu.backends.budget import GIB
from pytensor_wgpu.backends.scheduler import scheduler
from pytensor_wgpu.backends.scope import BUDGET_VARIABLE, GUARANTEED, MemoryPool
from pytensor_wgpu.cli.serve import KEY_VARIABLE, choose_key, require_key
from pytensor_wgpu.training import Run
from pytensor_wgpu.training.async_utils import blocking

from .journey import Playground
from .remote import Remote, deep_link
from .servers import Server
from .visitor import Visitor

MIB = 2**20
TABLE = b"a,b,y\n" + b"".join(b"%d,%d,%s\n" % (n % 17, n % 5, b"pq"[n % 2 :][:1]) for n in range(200))


@pytest.fixture
def pool(monkeypatch):
    made = MemoryPool(4 * GIB)
    monkeypatch.setattr(budgets, "server_pool", lambda: made)
    monkeypatch.setattr(made, "collect", lambda: None)  # nothing here may wait for the cycle collector
    return made


# Work


def record_a_huge_step(tab):
    before = tab.work.scope.tenant.live
    tab.fire("Train", "click")
    tab.until(lambda: tab.work.scope.tenant.live > before + MIB)


def test_a_huge_step_holds_up_nobody_and_ends_with_a_pause_or_with_its_tab(open_tab, pool):
    heavy, light = open_tab(link=deep_link(50, 256)), open_tab()
    record_a_huge_step(heavy)
    light.train(5)
    assert (light.step, heavy.step) == (5, 0)
    heavy.click("Pause")
    assert heavy.work.training.is_idle and heavy.step == 0 and not heavy.notices
    record_a_huge_step(heavy)
    session = heavy.work.trainer._session
    heavy.close()
    assert session.submitted == 0
    del session
    light.until(lambda: heavy.work.scope.tenant.live == 0)


def test_reading_data_ends_with_its_tab(open_tab, pool):
    tab = open_tab()
    tenant = tab.work.scope.tenant
    tab.loop.call_soon(lambda: tab.work.spawn(tab.work.choose_data(DataChoice("stories", {"size": 10**6}))))
    tab.until(lambda: tenant.live > GIB)
    tab.close()
    tab.until(lambda: tenant.live < MIB and not scheduler._waiting)


# Memory


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", content)
    return packed.getvalue()


def test_data_over_the_budget_are_refused_and_nothing_is_lost(open_tab, pool, monkeypatch):
    monkeypatch.setenv(BUDGET_VARIABLE, str(8 * MIB / GIB))
    tab, rows = open_tab(), b"1,2,p\n3,4,q\n"
    tab.train(5)
    trainer, large = tab.work.trainer, TABLE + rows * MIB

    def expect_refusal(what):
        assert re.search(f"no room for {what}.* memory budget of 8 MiB", tab.notices[-1]), tab.notices
        assert tab.work.trainer is trainer and tab.step == 5 and tab.work.scope.tenant.live < MIB

    with monkeypatch.context() as patch:
        patch.setattr(tab, "_read", lambda *place: pytest.fail("it was received"))
        tab.upload({"large.csv": large})
    expect_refusal("this upload")
    for name, content in {
        "packed.zip": zipped(large),
        "rows.csv.gz": gzip.compress(large),
        "cells.csv": TABLE + rows * 60_000,
    }.items():
        tab.upload({name: content})
        expect_refusal(f".*{name[:8]}")
    tab.run(tab.work.off_loop(Run.open, zipped(large)))
    expect_refusal("")
    tab.run(tab.work.change_data(size=10**6))
    expect_refusal("1,000,000 examples")


def test_uploads_and_data_count_until_they_are_let_go(open_tab, pool):
    tab = open_tab()
    tenant, files = tab.work.scope.tenant, {"a": b"ab" * MIB + b"c", "none": b"", "b": b"d" * MIB, "c": b"e"}
    before, kept = tenant.live, []

    async def receive():
        kept.extend(await tab.work.browser.receive(tab.offer(files)))

    tab.run(receive())
    assert {each.name: each.content for each in kept} == files
    assert 3 * MIB < tenant.live - before < 3.1 * MIB
    kept.clear()
    assert tenant.live == before
    tab.run(tab.work.change_data(size=100_000))
    data = tab.work.data
    tab.close()
    assert tenant.live >= data.train.inputs.nbytes + data.validation.inputs.nbytes
    gc.disable()
    try:
        del data
        tab.until(lambda: pool.committed == 0)  # a worker thread holds its result for a moment longer
    finally:
        gc.enable()


def test_the_total_refuses_an_upload_until_another_tab_closes(open_tab, pool):
    pool.total = 5 * GUARANTEED
    first, second = open_tab(), open_tab()
    taken = first.work.reserve(3 * GUARANTEED - MIB, "a test")
    first.work.on("close", taken.release)
    files = {"rows.csv": TABLE, ".padding": bytes(GUARANTEED + MIB)}
    second.upload(files)
    assert "the server's memory for all visitors, 80 MiB" in second.notices[-1]
    second.train(5)
    assert second.step == 5
    first.close()
    second.upload(files)
    assert second.work.data.kind == "table"


def test_a_visitor_to_a_full_server_waits_and_keeps_their_stored_work(open_tab, pool):
    pool.total, storage = GUARANTEED, {}
    earlier = open_tab(storage=storage)
    earlier.train(5)
    earlier.close()
    first, page = open_tab(), Page()
    waiting = Visitor(lambda message: first.loop.call_soon(page.receive, message), storage)
    page.shell.send = lambda message: first.loop.call_soon(waiting.hear, message)
    waiting.greet()
    first.until(lambda: waiting.notices)
    assert "The server is full" in waiting.notices[0] and page.work.data is None
    first.close()
    first.until(lambda: waiting.all("status-line") and waiting.step == 5)
    assert not waiting.notices
    waiting.post({"type": "leave"})
    first.until(lambda: page.work.is_closed and not page.work._tasks)


def test_the_total_follows_the_machine_unless_the_owner_sets_it(monkeypatch, tmp_path):
    total = lambda: budgets.server_pool.__wrapped__().total / GIB  # noqa: E731
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    monkeypatch.setattr("pytensor_wgpu.backends.budget.CONTAINER_LIMIT", limit := tmp_path / "memory.max")
    assert total() == 32
    for text, expected in {"max": 32, str(8 * GIB): 4, str(GIB): 2.5}.items():
        limit.write_text(text + "\n")
        assert total() == expected
    monkeypatch.setenv(TOTAL_VARIABLE, "0.5")
    assert total() == 0.5


# Access


@pytest.mark.parametrize(
    ("peer", "options", "may"),
    [
        (("127.0.0.2", 9), "", True),
        (("::1", 9, 0, 0), "", True),
        (("::ffff:127.0.0.1", 9, 0, 0), "", True),
        ("", "--unix-socket app.sock", True),
        (("192.0.2.7", 9), "--port 80 --use-xheaders --admin", False),
        (("2001:db8::7", 9, 0, 0), "", False),
        (("192.0.2.7", 9), "--args --address 0.0.0.0", False),
        (("192.0.2.7", 9), "--address 0.0.0.0", True),
        (("192.0.2.7", 9), "--allow-websocket=example.org", True),
    ],
)
def test_panel_serve_lets_in_other_machines_only_if_its_owner_named_a_way(peer, options, may, monkeypatch):
    monkeypatch.setattr("sys.orig_argv", ["python", "-m", "panel", "serve", "app", *options.split()])
    connection = SimpleNamespace(context=SimpleNamespace(address=peer))
    request = SimpleNamespace(connection=connection, remote_ip="127.0.0.1")
    context = SimpleNamespace(server_context=object(), request=request)
    assert access.may_visit(context) is may
    monkeypatch.setenv("BOKEH_ALLOW_WS_ORIGIN", "example.org")
    assert access.may_visit(context)


def test_the_key_is_new_at_each_start_unless_the_owner_keeps_one(monkeypatch):
    assert choose_key(None, True) != choose_key(None, True)
    monkeypatch.setenv(KEY_VARIABLE, "from-the-variable")
    chosen = [choose_key(*each) for each in [(None, False), (None, True), ("from-the-flag", False)]]
    assert chosen == [None, "from-the-variable", "from-the-flag"]


def test_only_the_key_gives_the_cookie_that_every_route_needs():
    class Inside(RequestHandler):
        def get(self):
            self.write("inside")

    async def visit():
        application, (listening, port) = Application([(".*", Inside)]), bind_unused_port()
        require_key(application, "right-key", port)
        (server := HTTPServer(application)).add_sockets([listening])

        def get(path, cookie="a=b"):
            url, headers = f"http://127.0.0.1:{port}{path}", {"Cookie": cookie}
            return AsyncHTTPClient().fetch(url, headers=headers, follow_redirects=False, raise_error=False)

        for path in ("/", "/app/ws", "/?key=", "/?key=right-ke", "/?key=%ff%C3%A9", "/?lesson=%22%3E%3Cb%3E"):
            refused = await get(path, f"pytensor-wgpu-{port}=right-key")
            assert refused.code == 403 and "Set-Cookie" not in refused.headers and b"<b>" not in refused.body
        entered = await get("/app?lesson=a+b&key=right-key")
        cookie = entered.headers["Set-Cookie"]
        assert entered.headers["Location"] == "./app?lesson=a+b"
        assert "HttpOnly" in cookie and "right-key" not in cookie
        assert (await get("/app/ws", cookie.partition(";")[0])).body == b"inside"
        assert (await get("/?key=an-old-key", cookie.partition(";")[0])).headers["Location"] == "./"
        server.stop()

    asyncio.run(visit())


# In a browser


def forgive_refusals(page):
    page.problems[:] = [each for each in page.problems if "403 (Forbidden)" not in each]


@pytest.mark.long
def test_a_class_shares_a_server(page):
    async def connect(url):
        await websocket_connect(url.replace("http", "ws", 1) + "/ws", subprotocols=["bokeh", "token"])

    variables = {BUDGET_VARIABLE: "0.0625"}
    with Server("cpu", ["--host", "127.0.0.1"], variables=variables) as server:
        address, _, key = server.link().partition("?key=")
        page.goto(f"{address}#{deep_link(2, 2)}")
        for typed in ("a-wrong-key", key):
            page.get_by_label("Access key").fill(typed)
            page.get_by_role("button", name="Open").click()
            if typed != key:
                expect(page.get_by_text("That key is wrong")).to_be_visible()
        expect(
            page.get_by_role("button", name="Block deep", exact=True)
        ).to_be_visible()  # the link outlasted the form
        forgive_refusals(page)

        page.context.clear_cookies()
        student = Playground(page.context.new_page(), server.link())
        assert student.page.url == address
        student.click("Share")
        shared = student.page.get_by_role("dialog").get_by_role("textbox").input_value()
        assert shared.startswith(f"{address}#") and key not in student.page.content()
        student.reload()

        page.goto("about:blank")
        heavy = Playground(page, f"{address}#{deep_link(50, 256)}")
        heavy.click("Train")
        student.train(40)
        student.upload("large.zip", zipped(TABLE + bytes(80 * MIB)))
        student.expect_notice("memory budget of 64 MiB")
        assert student.step == 40
        page.close()
        student.page.close()
        with pytest.raises(HTTPClientError, match="403"):
            blocking(connect(server.url))


@pytest.mark.long
def test_work_ends_when_a_connection_drops():
    async def visit(server):
        visitor = await Remote().open(server.url, link=deep_link(50, 256))
        await visitor.wait_for(lambda: visitor.all("Block deep"))
        visitor.fire("Train", "click")
        await visitor.wait_for(lambda: visitor.all("Pause"))
        visitor.close()
        while "the tab has ended at step 0" not in server.log:
            assert "the session has ended" not in server.log
            await asyncio.sleep(0.1)

    with Server("cpu", [], program=("-u", "-c", TELLS_OF_ENDS)) as server:
        blocking(asyncio.wait_for(visit(server), 120))


TELLS_OF_ENDS = """
import sys
from bokeh.server.session import ServerSession
from pytensor_wgpu.cli import main
from pytensor_wgpu.resources import app_module

Training = app_module("state.training").Training
train = Training.train

async def told(self, *args):
    try:
        await train(self, *args)
    finally:
        print("the tab has ended at step", self.step)

Training.train = told
ServerSession.destroy = lambda self: print("the session has ended")
sys.exit(main())
"""

# The command names no address, but the socket is on loopback. Its peers are shown as from another machine.
SEEN_FROM_AFAR = """
import bokeh.server.server as bokeh, tornado.httpserver as tornado
from panel.command import main

bind, handle = bokeh.bind_sockets, tornado.HTTPServer.handle_stream
bokeh.bind_sockets = lambda address, port: bind("127.0.0.1", port)
tornado.HTTPServer.handle_stream = lambda self, stream, peer: handle(self, stream, ("192.0.2.7", peer[1]))
main()
"""


@pytest.mark.long
def test_a_bare_panel_serve_tells_another_machine_why_it_cannot_come_in(page):
    with Server("cpu", ["app", "--use-xheaders"], program=("-c", SEEN_FROM_AFAR)) as server:
        page.set_extra_http_headers({"X-Real-Ip": "127.0.0.1", "X-Forwarded-For": "127.0.0.1"})
        page.goto(server.url)
        expect(page.get_by_role("heading")).to_have_text("This playground is not shared")
        expect(page.get_by_role("main")).to_contain_text("pytensor-wgpu serve --host")
        assert page.locator("script").count() == 0
