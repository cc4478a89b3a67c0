"""In the worker: runs the Panel app as `panel serve` would, with assets/playground.js for a websocket."""

import json
import os
import re
import runpy
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import js
import page
from pyodide.ffi import to_js

from pytensor_wgpu.backends.select import find_adapters
from pytensor_wgpu.site import hosted

ROOT = os.environ[hosted.URL_VARIABLE]
FROM_PAGE = "js"  # the setter of changes that need not be sent back

os.environ["PANEL_CDN_ROOT"] = f"{ROOT}panel/"
if (lessons := Path(__file__).with_name("site_lessons")).is_dir():
    os.environ["PYTENSOR_WGPU_LESSONS"] = str(lessons)


async def start(location: str) -> str:
    page.post("stage", "device")
    await find_adapters()
    page.post("stage", "app")
    from bokeh.embed.util import standalone_docs_json_and_render_items
    from panel.io.resources import Resources, bundle_resources

    document = _session(json.loads(location))
    runpy.run_module("pytensor_wgpu.app.main", run_name="bokeh_app")
    tags = "".join(
        bundle_resources(document.roots, Resources(mode="cdn", components=["bokeh", "bokeh-widgets"]))
    )
    documents, (item,) = standalone_docs_json_and_render_items(document.roots, suppress_callback_warning=True)
    document._session_context = None  # or Panel would wait for a server's loop to send changes
    document.unhold()
    document.on_change(_send)
    resources = re.sub(
        r"https://cdn\.bokeh\.org/bokeh/release/([a-z-]+)-[\d.]+\.min", rf"{ROOT}bokeh/\1.min", tags
    )
    return json.dumps(
        {"title": document.title, "resources": resources, "documents": documents, "item": item.to_json()}
    )


def _session(location: dict[str, str]) -> Any:
    import panel as pn
    from panel.io.document import MockSessionContext, Request
    from panel.io.pyodide import init_doc
    from panel.util import edit_readonly

    query = parse_qs(location["search"].removeprefix("?"))
    arguments = {name: [value.encode() for value in values] for name, values in query.items()}

    class Session(MockSessionContext):
        request = Request(headers={}, cookies={}, arguments=arguments)

    init_doc()
    document = pn.state.curdoc
    document._session_context = lambda: Session(document)
    with edit_readonly(pn.state.location):
        pn.state.location.param.update({k: v for k, v in location.items() if k in pn.state.location.param})
    return document


def shown() -> None:
    import panel as pn

    pn.state._on_load(pn.state.curdoc)


def _send(event: Any) -> None:
    from bokeh.document.events import DocumentPatchedEvent
    from panel.io.pyodide import _process_document_events

    if isinstance(event, DocumentPatchedEvent) and event.setter != FROM_PAGE:
        patch, buffers = _process_document_events(event.document, [event])
        arrays = js.Map.new(to_js(list(buffers.items())))
        page.post("patch", to_js({"json": json.dumps(patch), "buffers": arrays}))


def receive(patch: Any) -> None:
    import panel as pn
    from panel.io.pyodide import _convert_json_patch

    pn.state.curdoc.apply_json_patch(_convert_json_patch(patch), setter=FROM_PAGE)
