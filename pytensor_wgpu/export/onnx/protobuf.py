"""The messages of onnx.proto."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...files.protobuf import Message

FLOAT, STRING = "float32", "object"  # the latter is NumPy's dtype for Python's strings
ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "int16": 5, "int32": 6, "int64": 7, STRING: 8, "bool": 9,
    "float64": 11,
}  # fmt: skip
# By Python type: the field of one value and its AttributeType, then the same for a list.
_ATTRIBUTES = {float: (2, 1, 7, 6), int: (3, 2, 8, 7), str: (4, 3, 9, 8)}


def tensor(name: str, array: np.ndarray) -> Message:
    fields = {1: list(array.shape), 2: ELEMENT_TYPES[array.dtype.name], 8: name}
    if array.dtype.name == STRING:
        return Message(fields | {6: array.reshape(-1).tolist()})
    raw = np.asarray(array, array.dtype.newbyteorder("<"), order="C").reshape(-1).view(np.uint8)
    return Message(fields | {9: raw.data})


def value_info(name: str, dtype: str, shape: Sequence[int | str], doc: str | None = None) -> Message:
    dims = Message({1: [Message({1 if isinstance(n, int) else 2: n}) for n in shape]})
    return Message({1: name, 2: Message({1: Message({1: ELEMENT_TYPES[dtype], 2: dims})}), 3: doc})


def _attribute(name: str, value: Any) -> Message:
    is_list = isinstance(value, list)
    field, kind = _ATTRIBUTES[type(value[0] if is_list else value)][2 * is_list :][:2]
    return Message({1: name, field: value, 20: kind})


def node(op: str, inputs: list[str], outputs: list[str], attrs: Mapping[str, Any], domain: str) -> Message:
    attributes = [_attribute(*item) for item in attrs.items()]
    return Message({1: inputs, 2: outputs, 3: outputs[0], 4: op, 5: attributes, 7: domain or None})


def graph(
    name: str, nodes: list[Message], tensors: list[Message], inputs: list[Message], outputs: list[Message]
) -> Message:
    return Message({1: nodes, 2: name, 5: tensors, 11: inputs, 12: outputs})


def model(graph: Message, ir: int, opsets: Mapping[str, int], metadata: Mapping[str, str]) -> Message:
    imports = [Message({1: domain, 2: number}) for domain, number in opsets.items()]
    properties = [Message({1: key, 2: value}) for key, value in metadata.items()]
    return Message({1: ir, 2: "pytensor-wgpu", 7: graph, 8: imports, 14: properties})
