"""The errors for names that PyTorch has and this library lacks, with what to use instead."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any, NoReturn

from ..errors import Error

# By a name, or by the module that holds it.
ADVICE: dict[str, str] = {
    "torch.autograd.forward_ad": "There is no forward mode. torch.func.jvp gives the same products.",
    "torch.autograd.graph": "Use torch.utils.checkpoint to save memory, and Tensor.register_hook.",
    "torch.autograd.profiler": "Use pytensor_wgpu.profile().",
    "torch.sparse": "Use a dense tensor, or index_add over the list of entries.",
}


class MissingNameError(Error, AttributeError):
    """A program asks for a name that this library lacks."""


class MissingModuleError(Error, ModuleNotFoundError):
    """A program imports a module or a name that this library lacks."""


class UnsupportedError(Error):
    """A program uses a name that can only be imported."""


def message(name: str, neighbours: Iterable[str] = ()) -> str:
    parts = name.split(".")
    places = (".".join(parts[:n]) for n in range(len(parts), 0, -1))
    advice = next((ADVICE[place] for place in places if place in ADVICE), None)
    if advice is None:
        close = difflib.get_close_matches(parts[-1], [each for each in neighbours if each[0] != "_"], 1, 0.8)
        advice = f"Did you mean {close[0]}? " if close else ""
        advice += "Build it from the names that docs/pytorch-names.md lists, or use PyTorch itself."
    return f"pytensor-wgpu, which stands in for PyTorch here, has no {name}. {advice}"


def unsupported(name: str) -> Any:
    """A class for a name that packages import, annotate with or test for, but rarely call. Calls raise."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(message(name))

    return type(name.rpartition(".")[2], (), {"__new__": refuse, "is_unsupported": True})
