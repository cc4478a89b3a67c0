"""How modules print."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .module import Module


def _argument(module: Module, name: str, default: Any) -> Any:
    if name == "bias" and name not in vars(module):
        return getattr(module, name, None) is not None
    return getattr(module, name, default)


def unusual_arguments(module: Module) -> str:
    """For one of the library's layers, each argument that is not at its default."""
    if not type(module).__module__.startswith("pytensor_wgpu."):
        return ""
    shown = []
    for name, argument in inspect.signature(type(module)).parameters.items():
        if name in module._parameters and argument.default is True:
            value = module._parameters[name] is not None
        else:
            value = module._library_settings.get(name, argument.default)
        if value != argument.default:
            shown.append(f"{name}={value!r}")
    return ", ".join(shown)


def listed_arguments(module: Module, fields: str) -> str:
    """The arguments that PyTorch prints for a layer.

    In `fields`, "size" stands for the value alone, "size=" for the name and the value, and "size=!" for the
    name and the value's `repr`. "size=?1" is left out while the value, or each of its entries, prints as 1.
    """
    shown = []
    for field in fields.split():
        field, _, usual = field.partition("?")
        name, equals, quoted = field.partition("=")
        value = _argument(module, name, None)
        if not usual or any(str(each) != usual for each in (value if isinstance(value, tuple) else [value])):
            shown.append(f"{name}={repr(value) if quoted else value}" if equals else str(value))
    return ", ".join(shown)


def module_repr(module: Module, children: Sequence[tuple[str, str]]) -> str:
    extra = module.extra_repr()
    if not children and "\n" not in extra:
        return f"{module._get_name()}({extra})"
    lines = [*extra.splitlines(), *(f"({name}): {text}" for name, text in children)]
    body = textwrap.indent("\n".join(lines), "  ")
    return f"{module._get_name()}(\n{body}\n)"
