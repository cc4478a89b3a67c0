"""Times one frame of a pretrained image encoder in Chromium, beside onnxruntime-web on the same adapter.

    python benchmarks/encoders.py
    python benchmarks/encoders.py --batch 16 timm/resnet18.a1_in1k

A frame runs from pixels on the host to logits on the host. Each contender has a Chromium of its own, and they
take turns. The peer gets PyTorch's export of timm's model, with its batch norms folded. Every contender must
give timm's logits, and the same adapter.
"""

import io
import json
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import javascript
import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from in_chromium import HERE, HOUR, NewPage, driving, parser, site_and_pages
from tables import markdown, milliseconds, publish
from timing import COMPILED, OURS

from tests.models.image_oracles import import_timm

MODELS = ["timm/mobilenetv3_small_100.lamb_in1k", "timm/mobilenetv2_100.ra_in1k"]
# onnxruntime-web has two WebGPU providers: one in C++, and an older one in JavaScript.
BUILDS = {"onnxruntime-web": "ort.webgpu.min.mjs", "onnxruntime-web, JSEP": "ort.min.mjs"}
TURN = dict.fromkeys(OURS, 3) | dict.fromkeys(BUILDS, 1)  # frames; the peer's take seconds on SwiftShader
COUNTING = """{
    self.counts = { shaders: 0, dispatches: 0, adapter: "" };
    const watch = (owner, name, note) => {
        const original = owner.prototype[name];
        owner.prototype[name] = function (...values) { note(this); return original.apply(this, values); };
    };
    watch(GPUDevice, "createShaderModule", () => counts.shaders++);
    watch(GPUComputePassEncoder, "dispatchWorkgroups", () => counts.dispatches++);
    const noteAdapter = ({ info }) => (counts.adapter = `${info.vendor} ${info.architecture}`);
    watch(GPUAdapter, "requestDevice", noteAdapter);
}"""

Frames = Callable[[int], dict[str, Any]]  # runs so many; gives their times, the last output and the counts


def files_for(name: str, pixels: np.ndarray) -> tuple[dict[str, bytes], np.ndarray]:
    """What the contenders fetch, and the logits that they must give."""
    model, exported = import_timm().create_model(f"hf-hub:{name}", pretrained=True).eval(), io.BytesIO()
    torch.onnx.export(model, (torch.tensor(pixels),), exported, dynamo=False, opset_version=17)
    assert all(
        x.op_type != "BatchNormalization" for x in onnx.load_from_string(exported.getvalue()).graph.node
    )
    files = {x: Path(hf_hub_download(name, x)).read_bytes() for x in ("config.json", "model.safetensors")}
    files |= {"model.onnx": exported.getvalue(), "pixels.bin": pixels.tobytes()}
    return files, model(torch.tensor(pixels)).numpy(force=True)


def ours(page: Any, site: Any, shape: list[int], compiles: bool) -> Frames:
    driving.open_page(page, site.url_for("counting", "demos/spiral.html"))
    given = site.url_for("peer"), ["config.json", "model.safetensors", "pixels.bin"], shape, compiles
    loading = f"import encoder_frames as e; e.own = e.Frames(); await e.own.load(*{given})"
    driving.run_python(page, loading, {"encoder_frames.py": HERE / "encoder_frames.py"})
    program = "import encoder_frames as e, json; print(json.dumps(await e.own.frames({})))"
    return lambda count: json.loads(driving.run_python(page, program.format(count), timeout=HOUR))


def peer(page: Any, site: Any, shape: list[int], build: str) -> Frames:
    page.goto(site.url_for("peer", "blank.html"))
    page.evaluate(f"() => {COUNTING}")
    page.evaluate("async (values) => (await import('./driver.js')).load(...values)", [build, shape])
    return lambda count: page.evaluate("async (count) => (await import('./driver.js')).frames(count)", count)


def rows_for(name: str, site: Any, new_page: NewPage, batch: int, rounds: int) -> list[list[object]]:
    shape = [batch, 3, 224, 224]
    files, right = files_for(name, np.random.default_rng(0).standard_normal(shape, np.float32))
    site.answers |= {("peer", path): content for path, content in files.items()}
    with ExitStack() as pages:
        contenders = {x: ours(pages.enter_context(new_page()), site, shape, x == COMPILED) for x in OURS}
        contenders |= {x: peer(pages.enter_context(new_page()), site, shape, BUILDS[x]) for x in BUILDS}
        firsts = {x: frames(1) for x, frames in contenders.items()}
        orders = [list(contenders)[:: (-1) ** n] for n in range(rounds + 1)]  # forwards and backwards
        turns = [{x: contenders[x](TURN[x]) for x in order} for order in orders]
    assert len({first["adapter"] for first in firsts.values()}) == 1, "the adapters differ"
    ms = {x: statistics.median(each for turn in turns[1:] for each in turn[x]["ms"]) for x in contenders}
    rows: list[list[object]] = []
    for x, first in firsts.items():
        error = np.abs(turns[-1][x]["output"] - right.ravel()).max()
        dispatches = (turns[-1][x]["dispatches"] - turns[-2][x]["dispatches"]) // TURN[x]
        assert error < 1e-3 and dispatches, f"{x} is off by {error}, in {dispatches} dispatches"
        print(name, x, f"on {first['adapter']} is within {error:.0e} of timm", file=sys.stderr)
        ratio = min(ms[each] for each in BUILDS) / ms[x]
        frame = [milliseconds(ms[x]), f"{ratio:.2f}", dispatches]
        rows.append(
            [name.split("/")[1].split(".")[0], x, *frame, f"{first['ms'][0] / 1e3:.1f}", first["shaders"]]
        )
    return rows


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument(
        "models", nargs="*", default=MODELS, help="timm's models, by their names on the hub"
    )
    arguments.add_argument("--batch", type=int, default=1)
    arguments.add_argument(
        "--rounds", type=int, default=3, help="turns that are timed, after one that is not"
    )
    options = arguments.parse_args()

    with site_and_pages(options.hardware) as (site, new_page):
        site.variants["counting"] = COUNTING
        site.answers["peer", "blank.html"] = b'<link rel="icon" href="data:,">'
        site.answers["peer", "driver.js"] = (javascript.PEERS / "run_onnxruntime.js").read_bytes()
        published = javascript.package("onnxruntime-web") / "dist"
        for path in [*published.glob("ort-wasm*"), *(published / each for each in BUILDS.values())]:
            site.answers["peer", path.name] = path.read_bytes()
        rows = [
            x
            for name in options.models
            for x in rows_for(name, site, new_page, options.batch, options.rounds)
        ]
    heading = ["model", "run by", "frame (ms)", "times as fast as the best peer", "dispatches"]
    publish(markdown([*heading, "first frame (s)", "shaders"], rows), options.write)
