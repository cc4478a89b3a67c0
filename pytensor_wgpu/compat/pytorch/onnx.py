"""`torch.onnx.export`, through the library's exporter."""

from __future__ import annotations

import enum
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, BinaryIO, ClassVar

import numpy as np

from ...core import Tensor
from ...core.modes import setting
from ...errors import ArgumentError
from ...files.atomic import StrPath
from ...files.state import expect_file, write_to

__all__ = ["export", "is_in_onnx_export", "ONNXProgram", "TrainingMode", "OperatorExportTypes"]

TrainingMode = enum.Enum("TrainingMode", ["EVAL", "PRESERVE", "TRAINING"])
OperatorExportTypes = enum.Enum(
    "OperatorExportTypes", ["ONNX", "ONNX_ATEN", "ONNX_ATEN_FALLBACK", "ONNX_FALLTHROUGH"]
)

# These steer PyTorch's own exporters, and leave what the file computes as it is.
_WITHOUT_EFFECT = {
    "do_constant_folding", "dynamo", "optimize", "external_data", "fallback", "report", "profile",
    "artifacts_dir", "autograd_inlining",
}  # fmt: skip
_is_exporting = ContextVar("is_exporting", default=False)


class Dim:
    """A free size, for `dynamic_shapes`. The exporter finds its range, whatever `min` and `max` say."""

    AUTO: ClassVar[Dim]
    DYNAMIC: ClassVar[Dim]
    STATIC = None

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        self.__name__, self.min, self.max = name, min, max


Dim.AUTO = Dim.DYNAMIC = Dim("")


class ONNXProgram:
    """An exported model."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def save(self, destination: StrPath | BinaryIO) -> None:
        expect_file("onnx.export", destination, "write")
        write_to(destination, [self._content])

    def optimize(self) -> None:
        """Repeated and unused nodes are gone already."""


def is_in_onnx_export() -> bool:
    return _is_exporting.get()


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: StrPath | BinaryIO | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    export_params: bool = True,
    training: Any = TrainingMode.EVAL,
    operator_export_type: Any = None,
    **options: Any,
) -> ONNXProgram:
    """Writes the model's forward pass, in evaluation mode, with its weights. Two sizes may be free."""
    from ...export.onnx.builder import OPSETS  # slow to import
    from ...export.onnx.named import named_onnx

    if refused := [name for name, value in options.items() if value and name not in _WITHOUT_EFFECT]:
        raise ArgumentError(f"onnx.export: pytensor-wgpu has no {refused[0]}; leave it out")
    keeps_training = training is TrainingMode.PRESERVE and getattr(model, "training", False)
    if not export_params or keeps_training or training in (TrainingMode.TRAINING, True):
        raise ArgumentError("onnx.export: the file always holds the weights, and is in evaluation mode")
    if opset_version not in (None, OPSETS[""]):
        warnings.warn(
            f"onnx.export writes opset {OPSETS['']}, not {opset_version}; onnx.version_converter changes it",
            stacklevel=2,
        )

    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if kwargs is None and args and isinstance(args[-1], dict):  # the older way to pass keywords
        args, kwargs = args[:-1], args[-1]
    arguments = dict(zip(_parameter_names(model, len(args)), args, strict=True)) | dict(kwargs or {})
    specs = _by_argument(dynamic_shapes, list(arguments))
    found = [each for name, x in arguments.items() for each in _tensors(name, x, specs.get(name))]
    names = list(input_names or [])
    if len(names) > len(found):
        raise ArgumentError(f"onnx.export: there are {len(names)} input_names for {len(found)} tensors")
    names += [name for name, _, _ in found[len(names) :]]
    if unknown := set(dynamic_axes or ()) - {*names, *(output_names or ())}:
        warnings.warn(
            f"onnx.export: dynamic_axes names no input or output in {sorted(unknown)}", stacklevel=2
        )

    free: dict[str, list[tuple[int, int]]] = {}
    for n, (name, (_, tensor, spec)) in enumerate(zip(names, found, strict=True)):
        for dim, size_name in _free_sizes(name, tensor.ndim, spec, (dynamic_axes or {}).get(name)):
            free.setdefault(size_name or f"{name}_dynamic_axes_{dim}", []).append((n, dim))
    with setting(_is_exporting, True):
        values, keywords = tuple(arguments.values()), list(kwargs or ())
        program = ONNXProgram(named_onnx(model, values, keywords, names, list(output_names or []), free))
    if f is not None:
        program.save(f)
    return program


def _parameter_names(model: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(getattr(model, "forward", model)).parameters.values())
    except (TypeError, ValueError):  # the exporter says what is wrong with the model
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [names[n] if n < len(names) else f"args_{n}" for n in range(count)]


def _by_argument(dynamic_shapes: Any, names: list[str]) -> Mapping[str, Any]:
    if isinstance(dynamic_shapes, Mapping) and dynamic_shapes.keys() <= set(names):
        return dynamic_shapes
    if isinstance(dynamic_shapes, tuple | list | None) and len(dynamic_shapes or ()) <= len(names):
        return dict(zip(names, dynamic_shapes or (), strict=False))
    raise ArgumentError(f"onnx.export: dynamic_shapes must follow the model's arguments, {names}")


def _tensors(name: str, thing: Any, spec: Any) -> Iterator[tuple[str, Any, Any]]:
    """The tensors in an argument, each with a name and its part of `dynamic_shapes`."""
    if isinstance(thing, Tensor | np.ndarray):
        yield name, thing, spec
    elif isinstance(thing, Mapping | tuple | list):
        specs = spec if isinstance(spec, Mapping) else dict(enumerate(spec or ()))
        for key, part in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
            yield from _tensors(f"{name}_{key}", part, specs.get(key))


def _free_sizes(name: str, rank: int, spec: Any, axes: Any) -> Iterator[tuple[int, str]]:
    sizes = dict(spec) if isinstance(spec, Mapping) else dict(enumerate(spec or ()))
    sizes |= axes if isinstance(axes, Mapping) else dict.fromkeys(axes or (), "")
    for dim, size in sizes.items():
        if not (isinstance(dim, int) and -rank <= dim < rank):
            raise ArgumentError(f"onnx.export: the input {name!r} has no dimension {dim!r}")
        if isinstance(size, str | Dim):
            yield dim % rank, size if isinstance(size, str) else size.__name__
