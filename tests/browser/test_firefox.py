"""The CPU journey in Debian's Firefox. Playwright cannot drive it, so this speaks WebDriver BiDi."""

import asyncio
import itertools
import json
import re
import shutil
import subprocess
import time
from urllib.parse import urlsplit

import pytest
from tornado.websocket import websocket_connect

from .driving import PATIENCE, STATUS, problem_with_request
from .fixtures import need

pytestmark = pytest.mark.long

# The playground's controls are inside shadow roots.
FIND = """const find = (selector, root = document) => [...root.querySelectorAll("*")].flatMap((each) =>
    each.shadowRoot ? find(selector, each.shadowRoot) : each.matches(selector) ? [each] : []);"""
TRAIN = "find('button:enabled').find((each) => each.textContent.trim() === 'Train')?.getBoundingClientRect()"


class Tab:
    def __init__(self, socket):
        self.problems, self.context = [], None
        self._socket, self._numbers = socket, itertools.count()

    async def ask(self, method, **params):
        await self._socket.write_message(
            json.dumps({"id": next(self._numbers), "method": method, "params": params})
        )
        while (message := json.loads(await self._socket.read_message()))["type"] == "event":
            event = message["params"]
            if "request" in event:
                self.problems += filter(None, [problem_with_request(event["request"]["url"])])
            elif event["level"] == "error":
                self.problems.append(event["text"])
        assert message["type"] == "success", message
        return message["result"]

    async def wait_for(self, expression, accept=bool):
        program = (
            f"{{ {FIND} JSON.stringify([{expression}, document.getElementById('cause')?.textContent]) }}"
        )
        deadline = time.monotonic() + PATIENCE / 1000
        while True:
            target = {"context": self.context}
            answer = await self.ask("script.evaluate", expression=program, target=target, awaitPromise=False)
            value, cause = json.loads(answer["result"]["value"])
            if accepted := value and accept(value):
                return value if accepted is True else accepted
            assert not cause and time.monotonic() < deadline, (value, cause, self.problems)
            await asyncio.sleep(0.2)


@pytest.fixture
def firefox(site, tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    need(program, "Firefox")
    # Whatever is not for loopback goes to the site's own server as a proxy, which refuses it.
    preferences = {
        "dom.webgpu.enabled": False,
        "network.proxy.type": 1,
        "network.proxy.failover_direct": False,
    }
    for scheme in ("http", "ssl"):
        preferences[f"network.proxy.{scheme}"] = "127.0.0.1"
        preferences[f"network.proxy.{scheme}_port"] = urlsplit(site.url).port
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (tmp_path / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", tmp_path, "--remote-debugging-port", "0"]
    log = tmp_path / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + PATIENCE / 1000
            while not (address := re.search(r"(ws://127\.0\.0\.1:\d+)\n", log.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"{address[1]}/session"
        finally:
            process.terminate()


async def journey(address, url):
    tab = Tab(await websocket_connect(address))
    await tab.ask("session.new", capabilities={})
    tab.context = (await tab.ask("browsingContext.create", type="tab"))["context"]
    await tab.ask(
        "session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"], contexts=[tab.context]
    )
    await tab.ask("browsingContext.navigate", context=tab.context, url=url, wait="interactive")
    box = await tab.wait_for(TRAIN)
    move = {"type": "pointerMove", "x": int(box["x"] + 10), "y": int(box["y"] + 10)}
    click = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
    await tab.ask(
        "input.performActions",
        context=tab.context,
        actions=[{"type": "pointer", "id": "mouse", "actions": click}],
    )

    status = "find('.status-line')[0]?.textContent"
    first = await tab.wait_for(status, STATUS.search)
    assert first[3] == "CPU"
    await tab.wait_for(status, lambda line: float(STATUS.search(line)[2]) < 0.75 * float(first[2]))
    assert not tab.problems


def test_it_trains_on_the_cpu(site, firefox):
    asyncio.run(journey(firefox, site.url))
