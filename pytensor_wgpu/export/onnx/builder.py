"""Collects ONNX nodes. Equal ones are made once, and those that no output needs are left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import DType
from ..graphs.formulas import Formula
from ..graphs.tracing import ExportError
from . import protobuf
from .protobuf import ELEMENT_TYPES, Message

IR_VERSION = 8
OPSETS = {"": 18, "ai.onnx.ml": 2}
MAX_BYTES = 2**31 - 1  # of a Protocol Buffers message
SIZE_NAMES = ("batch", "length")

AnyType = DType | str  # a name may also be that of a type that the library lacks, such as strings


def _named(dtype: DType | str) -> str:
    return dtype if isinstance(dtype, str) else dtype.name


class OnnxNode(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    domain: str


class Builder:
    def __init__(self, size_names: Sequence[str] = SIZE_NAMES) -> None:
        self.size_names = size_names
        self.layer = ""  # new values are named after it
        self.free_sizes: list[str] = []  # each a vector of one int64
        self.makers: dict[str, OnnxNode] = {}
        self._nodes: dict[Any, OnnxNode] = {}
        self._tensors: dict[str, np.ndarray] = {}
        self._constants: dict[Any, str] = {}
        self._names: Counter[str] = Counter()
        self._inputs: list[Message] = []
        self._outputs: dict[str, Message] = {}

    def _name(self, wish: str) -> str:
        name = wish
        while self._names[name]:
            name = f"{wish}_{self._names[wish]}"
            self._names[wish] += 1
        self._names[name] += 1
        return name

    def input(self, name: str, dtype: AnyType, shape: Sequence[Any], doc: str | None = None) -> str:
        name = self._name(name)
        self._inputs.append(protobuf.value_info(name, _named(dtype), self._declared(shape), doc))
        return name

    def output(
        self, name: str, value: str, dtype: AnyType, shape: Sequence[Any], doc: str | None = None
    ) -> None:
        name = self._name(name)
        self._nodes[name] = OnnxNode("Identity", [value], [name], {}, "")
        self._outputs[name] = protobuf.value_info(name, _named(dtype), self._declared(shape), doc)

    def _declared(self, shape: Sequence[Any]) -> list[int | str]:
        return [_declared(size, self.size_names) for size in shape]

    def weight(self, name: str, array: np.ndarray) -> str:
        self._tensors[name := self._name(name)] = array
        return name

    def constant(self, values: Any, dtype: AnyType = "int64") -> str:
        with np.errstate(over="ignore"):
            array = np.array(values, _named(dtype))
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.weight("constant", array)
        return self._constants[key]

    def many(self, count: int, op: str, /, *inputs: str, domain: str = "", **attrs: Any) -> list[str]:
        key = op, inputs, repr(attrs), count
        if key not in self._nodes:
            outputs = [self._name(f"{self.layer}/{op}") for _ in range(count)]
            self._nodes[key] = self.makers[outputs[0]] = OnnxNode(op, list(inputs), outputs, attrs, domain)
        return self._nodes[key].outputs

    def __call__(self, op: str, /, *inputs: str, **attrs: Any) -> str:
        return self.many(1, op, *inputs, **attrs)[0]

    def cast(self, value: str, dtype: AnyType) -> str:
        return self("Cast", value, to=ELEMENT_TYPES[_named(dtype)])

    def sizes(self, numbers: Sequence[Any]) -> str:
        """A vector of int64, such as a shape."""
        if not any(isinstance(each, Formula) for each in numbers):
            return self.constant(numbers)
        parts = [self._sum(x, "int64") if isinstance(x, Formula) else self.constant([x]) for x in numbers]
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)

    def scalar(self, number: Any, dtype: AnyType) -> str:
        if not isinstance(number, Formula):
            return self.constant(number, dtype)
        total = self._sum(number, "float64" if _named(dtype) == "float32" else "int64")
        total = self("Div", self.constant(1, "float64"), total) if number.is_reciprocal else total
        return self.cast(self("Squeeze", total), dtype)

    def _sum(self, formula: Formula, dtype: str) -> str:
        sizes = [size if dtype == "int64" else self.cast(size, dtype) for size in self.free_sizes]
        terms = []
        for coefficient, powers in formula.terms:
            factors = [size for size, power in zip(sizes, powers, strict=True) for _ in range(power)]
            factors += [self.constant([coefficient], dtype)] * (coefficient != 1 or not factors)
            terms.append(self.folded("Mul", factors))
        return self.folded("Add", terms)

    def folded(self, op: str, values: Sequence[str]) -> str:
        total, *rest = values
        for value in rest:
            total = self(op, total, value)
        return total

    def finish(self, name: str, metadata: Mapping[str, str]) -> bytes:
        needed, nodes = set(self._outputs), []
        for node in reversed(self._nodes.values()):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(node.inputs)
        graph = protobuf.graph(
            name,
            [protobuf.node(*node) for node in reversed(nodes)],
            [protobuf.tensor(key, array) for key, array in self._tensors.items() if key in needed],
            self._inputs,
            list(self._outputs.values()),
        )
        domains = {"", *(node.domain for node in nodes)}
        opsets = {domain: version for domain, version in OPSETS.items() if domain in domains}
        model = protobuf.model(graph, IR_VERSION, opsets, metadata)
        if model.size > MAX_BYTES:
            raise ExportError(
                f"an ONNX file holds at most 2 GiB, and this model has {model.size / 2**30:.1f} GiB"
            )
        return b"".join(model.chunks)


def _declared(size: Any, names: Sequence[str]) -> int | str:
    if not isinstance(size, Formula):
        return size
    terms = []
    for coefficient, powers in size.terms:
        factors = [name for name, power in zip(names, powers, strict=False) for _ in range(power)]
        terms.append("*".join([str(coefficient)] * (coefficient != 1 or not factors) + factors))
    return " + ".join(terms)
