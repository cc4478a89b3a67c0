"""Each kernel of a training step, with its time and its WGSL."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial

from pytensor_wgpu.backends.base import KernelTime
from pytensor_wgpu.inspection import Inspector
from pytensor_wgpu.profiler import missing_times

from .. import words
from ..state import Workspace
from ..ui import Child, View, charts, controls, h
from .base import ProbeView, figure_table, layer_name

PAGE = 100  # rows
ORDERS = {
    "In order": "As the device runs them: forward, backward, then the update.",
    "Slowest": "The longest first.",
}


class KernelsView(ProbeView[list[KernelTime]]):
    name, title, group = "kernels", "Kernels", "GPU"
    help = "Every program that the device runs for one training step."
    order, rows, timings = "In order", PAGE, 0

    def asked(self) -> Hashable:
        return self.timings

    def stamp(self) -> Hashable:
        return self.work.revision, self.asked()  # a table that moved could not be read

    async def read(self, inspector: Inspector) -> list[KernelTime]:
        return await inspector.kernels()

    def examples(self, inspector: Inspector, reading: list[KernelTime]) -> str:
        settings = inspector.trainer.settings
        size = settings.batch_size * settings.accumulate
        count = words.plural(
            size if inspector.encoder_path is None else len(inspector.examples), "training example"
        )
        return f"One step on {count}, on {'WebGPU' if inspector.trainer.device == 'webgpu' else 'the CPU'}"

    def show(self, inspector: Inspector, reading: list[KernelTime]) -> Child:
        total, has_sources = sum(each.ms for each in reading), any(each.source for each in reading)
        is_timed, longest = not math.isnan(total), max(each.ms for each in reading) or 1
        numbered = list(enumerate(reading, 1))
        if self.order == "Slowest" and is_timed:
            numbered.sort(key=lambda each: -each[1].ms)

        def row(number: int, kernel: KernelTime) -> Child:
            show = partial(self.work.layout.show_dialog, SourceDialog(self.work, kernel))
            name = kernel.source and h(
                "button.link.opens",
                kernel.name,
                type="button",
                on_click=show,
                key=f"kernel {number}",
                help=f"{kernel.name}. Click for its WGSL.",
            )
            return h(
                "tr",
                h("td.aside", number),
                h("th", name or h("span.link", kernel.name), scope="row"),
                h("td.aside", h("span.link", layer_name(kernel.layer) if kernel.layer else "")),
                h("td.timed", charts.bar(kernel.ms / longest)),
                h("td.figure", f"{kernel.ms:,.3f}" if kernel.ms > 0 else "–"),
            )

        heads = [
            h("th", each, scope="col") for each in ("No.", "Kernel" if has_sources else "Op", "Layer", "Time")
        ]
        heads.append(h("th.figure", "ms", scope="col"))
        more = partial(self.set, "rows", self.rows + PAGE)
        return [
            h(
                "div.choosers",
                h(
                    "strong",
                    words.plural(len(reading), "kernel" if has_sources else "op"),
                    total > 0 and f" in {words.figure(total)} ms",
                ),
                h("span.spacer"),
                controls.segments("Order", self.order, partial(self.set, "order"), ORDERS, list(ORDERS)),
                controls.button(
                    "Time again",
                    partial(self.set, "timings", self.timings + 1),
                    "Rehearses one more step. It changes nothing.",
                    icon="reset",
                    kind="small.bare",
                ),
            ),
            not has_sources
            and controls.callout(
                "info", "On the CPU these are NumPy's ops. Choose WebGPU to see kernels and their WGSL."
            ),
            any(each.is_host_timed for each in reading)
            and controls.callout("info", "Timed on the host: each time includes a round trip to the device."),
            *(controls.callout("info", reason) for reason in missing_times(reading)),
            figure_table("Kernels", (row(*each) for each in numbered[: self.rows]), heads, "kernels"),
            len(reading) > self.rows
            and controls.button("Show more", more, f"The next {PAGE}.", kind="small"),
        ]


class SourceDialog(View):
    def __init__(self, work: Workspace, kernel: KernelTime) -> None:
        super().__init__(work)
        self._kernel, self.title = kernel, kernel.name

    def render(self) -> Child:
        kernel = self._kernel
        facts = [
            kernel.layer,
            words.plural(kernel.workgroups, "workgroup"),
            f"{words.size(kernel.bytes)} of operands",
        ]
        if kernel.ms > 0:
            facts += [
                f"{kernel.ms:,.3f} ms",
                *[f"{words.figure(kernel.flops / kernel.ms / 1e6)} GFLOP/s"]
                * (kernel.flops > 1e4 * kernel.ms),
            ]
        lines = (line.partition("//") for line in kernel.source.strip().splitlines())
        source = (
            [code, h("span.aside", mark + comment) if mark else None, "\n"] for code, mark, comment in lines
        )
        copy = controls.copy_button(kernel.source, "Copy the WGSL.")
        return h(
            "div.wgsl",
            h("div.row.spread", h("span.muted", " · ".join(filter(None, facts))), copy),
            h("pre", source, tabindex=0, role="region", aria_label="WGSL"),
        )
