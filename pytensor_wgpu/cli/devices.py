"""List the devices that can train here."""

from __future__ import annotations

import argparse

from ..backends.scope import format_bytes
from ..backends.webgpu.opening import list_adapters
from . import arguments
from .terminal import aligned, show, show_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    adapters = list_adapters()
    default = "webgpu" if any(adapter.is_hardware for adapter in adapters) else "cpu"
    if args.json:
        show_json(
            {"auto": default, "adapters": [each._asdict() | {"kernels": each.family} for each in adapters]}
        )
        return
    rows = [("device", "", "adapter", "kind", "API", "kernels", "largest buffer")]
    for number, each in enumerate(adapters, 1):
        largest = format_bytes(each.limits["max-storage-buffer-binding-size"])
        rows.append(("webgpu", f"#{number}", each.name, each.kind, each.api, each.family, largest))
    show(aligned([*rows, ("cpu", "", "NumPy", "", "", "", "")]))
    if default == "webgpu":
        show(f"\nauto takes webgpu, on {adapters[0].name}. Choose another with --adapter NAME.")
    elif adapters:
        show("\nauto takes cpu, which is faster than a software adapter. --device webgpu uses one anyway.")
    else:
        show("\nNo WebGPU adapter was found, so auto takes cpu. Install your GPU's driver to use the GPU.")
