"""A visitor at the other end of a real websocket, without the weight of a browser. It needs no pytest."""

import asyncio
import itertools
import json
import re

from tornado.httpclient import AsyncHTTPClient, HTTPRequest
from tornado.websocket import websocket_connect

from app.state import DataChoice, Recipe
from app.state.design import Design
from pytensor_wgpu.training import Settings

from .visitor import Visitor


def deep_link(repeat, accumulate):
    """A link to many tiny layers on the spiral. Recording their step is long work for Python."""
    pair = [{"type": "Linear", "out_features": 4}, "Tanh"]
    block = {"type": "Block", "name": "deep", "repeat": repeat, "layers": pair}
    design = Design([block, {"type": "Linear", "out_features": "$outputs"}])
    return Recipe(DataChoice("spiral"), design, Settings(accumulate=accumulate)).to_link()


class Remote(Visitor):
    """Speaks as much of Bokeh's protocol as the page's one component needs."""

    def __init__(self):
        super().__init__(self._post)
        self._socket = self._shell = self._listening = None
        self._messages = itertools.count()

    async def open(self, url, origin=None, link="", cookie=""):
        headers = {"Cookie": cookie} if cookie else {}
        page = await AsyncHTTPClient().fetch(url, headers=headers, connect_timeout=120, request_timeout=120)
        html, headers["Origin"] = page.body.decode(), origin or re.match(r"http://[^/]+", url)[0]
        request = HTTPRequest(
            f"{url.replace('http', 'ws', 1).rstrip('/')}/ws", headers=headers, request_timeout=120
        )
        token = re.search(r'"token":\s*"([^"]+)"', html)[1]
        self._socket = await websocket_connect(request, subprotocols=["bokeh", token], max_message_size=2**30)
        await self._read()
        self._write("PULL-DOC-REQ", {})
        while (message := await self._read())[0] != "PULL-DOC-REPLY":
            pass
        self._shell = next(each["id"] for each in message[1]["doc"]["roots"] if "ReactiveESM" in each["name"])
        self._listening = asyncio.ensure_future(self._listen())
        self.greet(link)
        await self.wait_for(lambda: self.all("status-line"), 0.05)
        return self

    async def _read(self):
        parts = [await self._socket.read_message() for _ in range(3)]
        header = json.loads(parts[0])
        for _ in range(2 * header.get("num_buffers", 0)):
            await self._socket.read_message()
        return header["msgtype"], json.loads(parts[2])

    def _write(self, kind, content):
        for part in ({"msgid": str(next(self._messages)), "msgtype": kind}, {}, content):
            self._socket.write_message(json.dumps(part))

    def _post(self, message):
        values = {"type": "map", "entries": [["model", {"id": self._shell}], ["data", json.dumps(message)]]}
        event = {"type": "event", "name": "data_event", "values": values}
        self._write(
            "PATCH-DOC", {"events": [{"kind": "MessageSent", "msg_type": "bokeh_event", "msg_data": event}]}
        )

    async def _listen(self):
        while True:
            for event in (await self._read())[1].get("events", []):
                if event["kind"] == "MessageSent" and event["msg_data"].get("name") == "esm_event":
                    self.hear(json.loads(dict(event["msg_data"]["values"]["entries"])["data"]))

    async def wait_for(self, condition, period=0.01):
        """Looks only after news, so that a crowd of these leaves the processor to the server."""
        seen = None

        def is_met():
            nonlocal seen
            before, seen = seen, (self.frames, len(self.handled))
            return seen != before and condition()

        await super().wait_for(is_met, period)

    async def act(self, label, event, *values):
        number = self.fire(label, event, *values)
        await self.wait_for(lambda: number in self.handled, 0.02)

    def close(self):
        """Without a word, as when a laptop's lid is shut."""
        self._listening.cancel()
        self._socket.close()
