"""Writes the list of names in docs/pytorch-names.md, from the modules that `import torch` gives."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytensor_wgpu import Tensor, nn
from pytensor_wgpu.compat.alias import names_of
from pytensor_wgpu.compat.layout import MODULES

PAGE = Path(__file__).parents[1] / "docs" / "pytorch-names.md"
MARKER = "<!-- The rest of this page is written by tools/pytorch_docs.py. -->"


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names, key=lambda x: (x.lower(), x))), 120)


def _sections() -> Iterator[str]:
    seen: dict[str, dict[str, object]] = {}
    repeats, refused = [], []
    for module in sorted(MODULES):
        names = {name: each for name, each in names_of(module).items() if name[0] != "_"}
        refused += [f"{module}.{name}" for name, each in names.items() if hasattr(each, "is_unsupported")]
        above = [
            each for parent, each in seen.items() if module.startswith(f"{parent}.") and parent != "torch"
        ]
        seen[module] = names
        own = [
            name
            for name, each in names.items()
            if not hasattr(each, "is_unsupported") and not any(name in parent for parent in above)
        ]
        if own:
            yield f"## `{module}`\n\n{_listed(own)}"
        elif any(not hasattr(each, "is_unsupported") for each in names.values()):
            repeats.append(module)
    for title, kind in [("torch.Tensor", Tensor), ("torch.nn.Module", nn.Module)]:
        yield f"## Methods and attributes of `{title}`\n\n{_listed(x for x in dir(kind) if x[0] != '_')}"
    yield f"## Other modules\n\nThese hold names that a module above them holds too.\n\n{_listed(repeats)}"
    yield f"## For import only\n\nA call to one of these raises an error.\n\n{_listed(refused)}"


def page() -> str:
    introduction = PAGE.read_text("utf-8").partition(MARKER)[0]
    return "\n\n".join([introduction + MARKER, *_sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
