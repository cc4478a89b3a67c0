"""`torch.__version__`, `torch.version` and `torch.torch_version`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

__all__ = ["__version__", "cuda", "hip", "xpu", "debug", "git_version"]


def _release(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    found = re.match(r"\d+(\.\d+)*", text)
    numbers = [int(part) for part in found[0].split(".")] if found else []
    return (*numbers, *[0] * (3 - len(numbers)))


def _by_release(compare: Callable[[Any, Any], bool]) -> Any:
    return lambda self, other: compare(_release(self), _release(other))


class TorchVersion(str):
    """A string that compares as a version, so that "2.10" comes after "2.9"."""

    __lt__, __le__ = _by_release(operator.lt), _by_release(operator.le)
    __gt__, __ge__ = _by_release(operator.gt), _by_release(operator.ge)


# Packages choose among PyTorch's interfaces by this number.
__version__ = TorchVersion("2.9.0+wgpu")
cuda = hip = xpu = git_version = None
debug = False
