"""The `serve` command."""

import asyncio
import socket

import pytest
from tornado.httpclient import HTTPClientError

import pytensor_wgpu as pw
from pytensor_wgpu.cli import main
from pytensor_wgpu.cli.serve import visitors_names

from .remote import Remote
from .servers import Server


def test_mistakes_end_with_status_2(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("no run")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "no such folder": [tmp_path / "missing"],
            "run.json": [tmp_path],
            "cannot listen": ["--port", taken.getsockname()[1]],
            "from 0 to 65535": ["--port", 70000],
            "without a port": ["--host", "127.0.0.1:80"],
            "--origin takes": ["--port", 0, "--origin", "localhost:x"],
            "--key takes": ["--port", 0, "--key", "short"],
            "not allowed with": ["--key", "long-enough", "--no-key"],
            "missing": ["--port", 0, "--lessons", tmp_path / "missing"],
        }
        for message, arguments in mistakes.items():
            assert main(["serve", *map(str, arguments)]) == 2
            assert message in capsys.readouterr().err


def test_a_server_on_every_address_names_those_that_can_be_typed():
    names = visitors_names("0.0.0.0")
    assert socket.gethostname().lower() in names and not {"0.0.0.0", "127.0.0.1"} & set(names)


@pytest.mark.long
def test_it_listens_on_loopback_and_follows_a_run(tmp_path):
    trainer = pw.Trainer(None, "xor", out=tmp_path / "run", steps=100)
    trainer.fit(10, progress=False)

    async def visit(url):
        visitor = await Remote().open(url)
        await visitor.wait_for(lambda: visitor.step == 10)
        await trainer.fit_async(20)
        await visitor.wait_for(lambda: visitor.step == 20)
        visitor.close()

    with Server("cpu", [tmp_path / "run"]) as server:
        asyncio.run(visit(server.url.removesuffix("app")))
        assert f"http://127.0.0.1:{server.port}/" in server.log and "key" not in server.log
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.2", server.port)) != 0


@pytest.mark.long
def test_host_sets_the_allowed_origins_and_warns_if_there_is_no_key():
    async def visit(url):
        (await Remote().open(url)).close()
        with pytest.raises(HTTPClientError, match="403"):
            await Remote().open(url, origin="http://localhost:1")

    with Server("cpu", ["--host", "127.0.0.2", "--no-key"], host="127.0.0.2") as server:
        asyncio.run(visit(server.url))
        assert f"http://127.0.0.2:{server.port}/" in server.log and "There is no access key" in server.log


SIGNALLED_WHILE_ANSWERING = """
import asyncio, signal, sys
from bokeh.server.views.ws import WSHandler
from pytensor_wgpu.cli import main

async def answer(self, fragment):
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.{stop})
    await asyncio.Event().wait()

WSHandler.on_message = answer
sys.exit(main())
"""


@pytest.mark.long
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM"])
def test_a_signal_in_the_middle_of_an_answer_ends_it_quietly(stop):
    async def visit(server):
        visitor = asyncio.ensure_future(Remote().open(server.url))
        status = await asyncio.to_thread(server.process.wait, 120)
        visitor.cancel()
        await asyncio.gather(visitor, return_exceptions=True)
        return status

    with Server("cpu", [], program=("-c", SIGNALLED_WHILE_ANSWERING.format(stop=stop))) as server:
        assert asyncio.run(visit(server)) == 0
        assert server.log.splitlines()[-1].endswith("until Ctrl-C")
