"""A visitor without a browser: it answers the page as app/web/shell.js does. It needs no pytest."""

import asyncio
import base64
import io
import itertools
import json
import time

from .storage import StorageServices

PATIENCE = 120  # seconds


class Visitor(StorageServices):
    """`post` carries a message to the page, and `hear` takes one from it. `storage` outlives a visitor."""

    def __init__(self, post, storage=None):
        self.post = post
        self.storage = {} if storage is None else storage
        self.storage_problem, self.is_new = None, False
        self.downloads, self.handled, self.frames = {}, set(), 0
        self._trees, self._blobs, self._numbers = {}, {}, itertools.count(1)

    def greet(self, link="", query=""):
        self.post(
            {"type": "hello", "dark": False, "link": link, "address": "http://localhost/", "query": query}
        )

    def hear(self, message):
        self._trees |= {int(number): json.loads(tree) for number, tree in message["views"].items()}
        self.handled.update(message["handled"])
        self.frames += bool(message["views"])
        self.post({"type": "shown"})
        for number, name, values in message["calls"]:
            if self.storage_problem and name in ("keep", "openStorage", "listWork"):
                result, problem = None, self.storage_problem
            else:
                result, problem = getattr(self, f"_{name}")(*values), None
            self.post({"type": "answer", "number": number, "result": result, "problem": problem})

    # The browser's services

    def offer(self, files):
        blob = next(self._numbers)
        self._blobs[blob] = b"".join(files.values())
        return {"blob": blob, "files": [[name, len(content)] for name, content in files.items()]}

    def _blob_of(self, files):
        if "bytes" in files:
            return b"".join([*map(self._blobs.get, files.get("parts", [])), base64.b64decode(files["bytes"])])
        return self._blobs.pop(files["blob"]) if files.get("sent") else self._blobs[files["blob"]]

    def _copyPhotos(self, files, places):
        whole = io.BytesIO(self._blob_of(files))
        contents = [whole.read(size) for _, size in files["files"]]
        return [self.offer({"": contents[place]})["blob"] for place in places]

    def _append(self, blob, chunk):
        return self.offer({"": self._blobs.pop(blob, b"") + base64.b64decode(chunk)})["blob"]

    def _read(self, blob, start, length):
        return base64.b64encode(self._blobs[blob][start : start + length]).decode()

    def _download(self, blob, name):
        self.downloads[name] = self._blobs.pop(blob)

    def _keepTheme(self, dark):
        self.storage["dark"] = dark

    # The page

    def _children(self, nodes):
        for node in nodes:
            if not isinstance(node, str) and node[0] == "view":
                yield from self._children(self._trees.get(node[1]["number"], []))
            else:
                yield node

    def elements(self, nodes=None):
        for node in self._children(self._trees.get(0, []) if nodes is None else nodes):
            if not isinstance(node, str):
                yield node
                yield from self.elements(node[2])

    def text(self, label=None):
        """Of the whole page, or of the element with that label or class."""
        return self._text(self._trees.get(0, []) if label is None else self.find(label)[2])

    def _text(self, nodes):
        return "".join(
            each if isinstance(each, str) else self._text(each[2]) for each in self._children(nodes)
        )

    def all(self, label, event=None):
        def is_named(node):
            given = node[1]
            if label in (given.get("aria-label"), given.get("name"), *given.get("class", "").split()):
                return True
            return node[0] == "button" and "aria-label" not in given and self._text(node[2]) == label

        found = [node for node in self.elements() if is_named(node)]
        found += [
            node[2][0]
            for node in self.elements()
            if node[1].get("class") == "toggle" and self._text(node[2]) == label
        ]
        return [node for node in found if event is None or event in node[1].get("on", {})]

    def find(self, label, event=None):
        found = self.all(label, event)
        assert found, f"the page has no {label!r}. It says: {self.text()[-1500:]}"
        return found[-1]  # a dialog comes last

    def fire(self, label, event, *values):
        """Gives the event's number, which is in `handled` once its handler has ended."""
        given, number = self.find(label, event)[1], next(self._numbers)
        assert not given.get("disabled"), f"{label!r} is disabled"
        view, handler = given["on"][event]
        self.post(
            {"type": "event", "number": number, "view": view, "handler": handler, "values": list(values)}
        )
        return number

    def option(self, label, text):
        options = {
            self._text(node[2]): node[1]["value"]
            for node in self.elements(self.find(label, "change")[2])
            if node[0] == "option"
        }
        return options[text]

    @property
    def step(self):
        return int(self.text("status-line").split()[1])

    def stat(self, label):
        """One of the large figures, as it is written."""
        (found,) = [node for node in self.all("stat") if node[1]["aria-label"] == label]
        return self._text(next(node for node in found[2] if node[0] == "strong")[2])

    @property
    def notices(self):
        return [self._text(node[2]) for node in self.all("notice")]

    async def wait_for(self, condition, period=0.003):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"waited in vain. The page says: {self.text()[-1500:]}"
            await asyncio.sleep(period)
