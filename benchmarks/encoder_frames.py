"""Our side of encoders.py, which runs it in the page."""

import time
from pathlib import Path
from typing import Any

import js
import numpy as np
from pyodide.http import pyfetch

import pytensor_wgpu as pw


class Frames:
    async def load(self, url: str, files: list[str], shape: list[int], compiles: bool) -> None:
        (folder := Path("encoder")).mkdir()
        for name in files:
            (folder / name).write_bytes(await (await pyfetch(url + name)).bytes())
        self.pixels = np.fromfile(folder / "pixels.bin", np.float32).reshape(shape)
        model = pw.models.load_pretrained(folder).eval()
        self.forward = pw.compile(model) if compiles else model
        js.counts.shaders = 0  # those so far were for the device's self-check

    async def frames(self, count: int) -> dict[str, Any]:
        ms = []
        for _ in range(count):
            start = time.perf_counter()
            with pw.no_grad():
                output = await self.forward(pw.tensor(self.pixels)).numpy_async()
            ms.append((time.perf_counter() - start) * 1e3)
        return {"ms": ms, "output": output.ravel().tolist(), **js.counts.to_py()}
