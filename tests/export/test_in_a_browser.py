"""Exports made in a page that cannot wait, and used outside it."""

import base64
import io
import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import pytensor_wgpu as pw
from tests.browser.driving import open_page, run_python

from .running import assert_close, run_onnx, session_of

pytestmark = pytest.mark.long

PROGRAM = """
import asyncio, base64, io, json, pytensor_wgpu as pw

async def main():
    trainer = pw.Trainer(None, "xor", steps=5, val_batches=1)
    await trainer.fit_async()
    files = {to: (await pw.export.export_async(trainer.checkpoint, to)).content for to in pw.export.FORMATS}
    inputs, graph = trainer.data.preprocessor.encode({"x": 1, "y": -2}), io.BytesIO()
    await pw.export.save_graph_async(trainer.model, inputs, graph)
    outputs = await pw.load_graph(graph.getvalue())(inputs).softmax(1).numpy_async()
    files["graph"] = graph.getvalue()
    texts = {to: base64.b64encode(content).decode() for to, content in files.items()}
    print(json.dumps([trainer.device, inputs.tolist(), outputs.tolist(), texts]))

asyncio.run(main())
"""


def test_every_export_works_in_the_page(site, page):
    open_page(page, site.url_for("no-jspi", "demos/spiral.html"))
    device, inputs, expected, texts = json.loads(run_python(page, PROGRAM))
    files = {to: base64.b64decode(text) for to, text in texts.items()}
    assert device == "webgpu"

    namespace = {"__name__": "exported", "__file__": "model.py"}
    exec(zipfile.ZipFile(io.BytesIO(files["python"])).read("model.py"), namespace)
    scripted = namespace["Model"]()
    scripted.load_state_dict(safetensors.numpy.load(files["safetensors"]))
    found = [model(pw.tensor(inputs)).softmax(1) for model in (scripted, pw.load_graph(files["graph"]))]
    found.append(run_onnx(session_of(files["onnx"]), np.float32([[1, -2]]))[0])
    assert_close(found, [expected] * 3)
    assert b"import torch" in files["pytorch"]
