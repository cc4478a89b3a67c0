"""`Spec`: a model described by JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np

from ... import nn
from ...core import Tensor
from ...core.ops.checks import as_int, expect_choice
from ...files import hub
from ...ir.dtypes import DType, bool_, float32, int32, int64
from ...ir.layout import Shape
from ...nn.init import is_init_skipped
from ...nn.tree import join_path
from ...typecheck import Length, OneOf, Range, TypeCheck, shown
from ..overview import Summary
from .encoders import pretrained_layers, read_pretrained
from .errors import SpecError
from .inference import MAX_EXTENT, infer
from .network import Block, Network
from .parsing import FORMAT, NAME, expect_keys, expect_value, parse_block, upgraded
from .python import write_python
from .registry import MAX_SIZE

MAX_BYTES = 2**20
_MAX_RANK = 5  # of one example
_DTYPES = {dtype.name: dtype for dtype in (float32, int32, int64, bool_)}
_DTYPE = TypeCheck(Annotated[str, OneOf(tuple(_DTYPES))])
_SHAPE = TypeCheck(Annotated[Sequence[Annotated[int, Range(1, MAX_SIZE)]], Length(0, _MAX_RANK)])
_SIZE = TypeCheck(Annotated[int, Range(0, MAX_SIZE)])


class Spec:
    """A list of layers, or an object with "layers" and, if needed, "inputs", "outputs" and "sizes".

        spec = Spec([{"type": "Linear", "out_features": 16}, "Tanh", {"type": "Linear", "out_features": 2}])
        model = spec.with_inputs(features).build()

    A spec never changes. It can name only registered layers and plain values, and its size is bounded, so
    one from a stranger is safe to load. Every mistake is a `SpecError`.
    """

    def __init__(self, data: Any) -> None:
        data = upgraded(_as_json(data.to_dict() if isinstance(data, Spec) else data))
        data = {"layers": data} if isinstance(data, list) else data
        if not isinstance(data, dict):
            raise SpecError("", f"it is {shown(data)}", 'Give a list of layers, or an object with "layers".')
        self._data: dict[str, Any] = {"format": FORMAT} | data
        if type(self._data["format"]) is not int or self._data["format"] != FORMAT:
            problem = f"it is in format {shown(self._data['format'])}, but this version reads up to {FORMAT}"
            raise SpecError("", problem, "If it is newer, upgrade pytensor-wgpu.")
        expect_keys("", data, ("format", "layers", "inputs", "outputs", "sizes"))
        self._block = parse_block("", data)
        self._sizes = _parse_sizes(data.get("sizes", {}))
        inputs = data.get("inputs")
        self._inputs = [_parse_input(*item) for item in inputs.items()] if isinstance(inputs, dict) else None

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """A spec from JSON text of up to 1 MiB."""
        _expect_small(text)
        try:
            data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            fix = "Check the commas and brackets, and put names in double quotes."
            raise SpecError("", f"it is not JSON ({error})", fix) from None
        return cls(data)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """A spec from a JSON file of up to 1 MiB."""
        try:
            with Path(path).open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            problem = f"cannot read {os.fspath(path)!r} ({error.strerror})"
            raise SpecError("", problem, "Check the path.") from None
        return cls.from_json(text)

    def to_dict(self) -> dict[str, Any]:
        """A copy as plain data, with the format's version."""
        return _as_json(self._data)

    def with_inputs(self, *examples: Any, **sizes: int) -> Self:
        """This spec, fixed to the shapes of these batches (tensors or arrays), and with values for "$names".

        Their first dimension is the batch, and does not matter. `vocab` is the size of every token table.
        """
        names = self._block.inputs
        if len(examples) != len(names):
            problem = f"it takes the inputs ({', '.join(names)}), but got {len(examples)}"
            raise SpecError("", problem, 'Give one batch for each, or change "inputs".')
        inputs = {name: _describe_input(name, each) for name, each in zip(names, examples, strict=True)}
        sizes = {name: as_int("with_inputs", name, size) for name, size in sizes.items()}
        return type(self)(self._data | {"inputs": inputs, "sizes": self._sizes | sizes})

    def _infer(self, batch_size: int) -> tuple[Block, Summary]:
        if self._inputs is None:
            fix = 'Call with_inputs(batch), or add "inputs": {"x": {"shape": [...]}}.'
            raise SpecError("", "the shape of its input is not known", fix)
        return infer(self._block, self._inputs, self._sizes, batch_size)

    @cached_property
    def _inferred(self) -> Block:
        return self._infer(batch_size=2)[0]

    def summary(self, batch_size: int = 2) -> Summary:
        """Each layer's output shape, parameters and memory. Nothing is allocated or run."""
        if as_int("summary", "batch_size", batch_size, 1) > MAX_SIZE:
            raise SpecError("", f"a batch of {batch_size} is too large", f"Give at most {MAX_SIZE}.")
        return self._infer(batch_size)[1]

    def build(self, pretrained: hub.Source | Literal[False] | None = None) -> nn.Module:
        """A new model on the default device. Its children have the nodes' names.

        An encoder with "weight_init": "pretrained" gets the weights of `pretrained`, which is any source that
        `load_pretrained` takes. With False, or under `nn.init.skip_init`, the caller must load its weights.
        """
        read = {}
        if pretrained is not False and not (pretrained is None and is_init_skipped()):
            layers = pretrained_layers(self._inferred)
            read = {path: read_pretrained(path, layer, pretrained) for path, layer in layers}
            if pretrained is not None and not read:
                fix = 'Give an encoder "weight_init": "pretrained", or leave out `pretrained`.'
                raise SpecError("", "no layer of it takes pretrained weights", fix)
        model = Network(self._inferred)
        for path, (description, weights) in read.items():
            encoder: Any = model.get_submodule(path)
            encoder.load_state_dict(weights)
            encoder.description = description
        return model

    def lr_factors(self, model: nn.Module) -> dict[str, float]:
        """For each named parameter of a model from `build`, the product of its nodes' "lr_factor"."""
        factors = dict(_lr_factors("", self._inferred, 1.0))

        def factor_of(name: str) -> float:
            return factors[name] if name in factors else factor_of(name.rpartition(".")[0])

        return {name: factor_of(name) for name, _ in model.named_parameters()}

    def to_python(self, library: Literal["pytensor_wgpu", "pytorch"] = "pytensor_wgpu") -> str:
        """Source code that defines the same model, with the same `state_dict` keys, as the class `Model`."""
        expect_choice("to_python", "library", library, ("pytensor_wgpu", "pytorch"))
        return write_python(self._inferred, for_pytorch=library == "pytorch")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and other._data == self._data

    def __repr__(self) -> str:
        return f"Spec({self._data!r})"


def _lr_factors(path: str, block: Block, outer: float) -> Iterator[tuple[str, float]]:
    yield path, outer
    for node in block.nodes:
        yield join_path(path, node.name), outer * node.lr_factor
        for number, unit in enumerate(node.units):
            if isinstance(unit, Block):
                name = node.name if node.repeat is None else f"{node.name}.{number}"
                yield from _lr_factors(join_path(path, name), unit, outer * node.lr_factor)


def _expect_small(text: str | bytes) -> None:
    if len(text) > MAX_BYTES:
        raise SpecError("", f"it is longer than {MAX_BYTES:,} characters", 'Use "repeat" for equal layers.')


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"it holds a {type(value).__name__}")


def _as_json(data: Any) -> Any:
    """A deep copy that holds nothing but JSON's own types."""
    try:
        text = json.dumps(data, default=_plain, separators=(",", ":"))
        copy = json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        fix = "Use only numbers, texts, lists and objects; name a layer by its type."
        raise SpecError("", f"it cannot be written as JSON ({error})", fix) from None
    _expect_small(text)
    return copy


def _parse_sizes(sizes: Any) -> dict[str, int]:
    has_names = isinstance(sizes, dict) and all(map(NAME.fullmatch, sizes))
    if has_names and all(map(_SIZE.accepts, sizes.values())):
        return sizes
    fix = f'Give names and whole numbers up to {MAX_SIZE}: {{"vocab": 65}}, say.'
    raise SpecError("", f"sizes cannot be {shown(sizes)}", fix)


def _describe_input(name: str, batch: Any) -> dict[str, Any]:
    if not isinstance(batch, Tensor | np.ndarray) or not batch.ndim:
        fix = "Give a tensor or an array, batch first."
        raise SpecError(name, f"its example is {shown(type(batch))}", fix)
    kind = (batch.dtype.numpy if isinstance(batch, Tensor) else batch.dtype).kind
    dtype = {"f": "float32", "i": "int32", "u": "int32", "b": "bool"}.get(kind, batch.dtype.name)
    return {"shape": list(batch.shape[1:]), "dtype": dtype}


def _parse_input(name: str, given: Any) -> tuple[Shape, DType]:
    given = given if isinstance(given, dict) else {"shape": given}
    expect_keys(name, given, ("shape", "dtype"))
    shape: Any = given.get("shape")
    if not _SHAPE.accepts(shape) or max(shape[:-1], default=0) > MAX_EXTENT:
        fix = f"Give up to {_MAX_RANK} sizes from 1 to {MAX_EXTENT}, without the batch."
        raise SpecError(name, f"an input's shape cannot be {shown(shape)}", fix)
    dtype = expect_value(name, "an input's dtype", _DTYPE, given.get("dtype", "float32"))
    return tuple(shape), _DTYPES[dtype]
