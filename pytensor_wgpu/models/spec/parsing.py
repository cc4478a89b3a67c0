"""Turns untrusted JSON, of any version of the format, into nodes, or says what is wrong with it."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any

from ...nn.tree import join_path
from ...typecheck import OneOf, Range, TypeCheck, shown, suggestion
from ..pretrained import Encoder
from .errors import Cause, SpecError
from .network import INITIALIZABLE_LAYERS, INITIALIZERS, PRETRAINED, Block, Layer, Ref, SpecNode
from .registry import BLOCK_TYPES, MAX_LIST, MAX_SIZE, NODE_KEYS, LayerInfo, find_layer, registered_layers

MAX_NODES = 2000  # with every repeat counted
MAX_DEPTH = 8
MAX_INPUTS = 32

NAME = re.compile(r"[a-z][A-Za-z0-9_]{0,63}")
_REF = re.compile(rf"({NAME.pattern})((?:\[\d\]){{0,3}})")
# A name is also an attribute and a variable in exported code, ours and PyTorch's. Stored specs may have any
# other name, so this list does not follow the methods that `Module` gains.
_TAKEN = {
    *keyword.kwlist, "add_module", "apply", "bfloat16", "buffers", "call_super_init", "children", "compile",
    "cpu", "cuda", "double", "dump_patches", "eval", "extra_repr", "float", "forward", "get_buffer",
    "get_parameter", "get_submodule", "h", "half", "ipu", "layer", "len", "load_state_dict", "modules",
    "mtia", "named_buffers", "named_children", "named_modules", "named_parameters", "nn", "parameters", "pw",
    "range", "register_buffer", "register_forward_hook", "register_forward_pre_hook", "register_module",
    "register_parameter", "requires_grad_", "reset_state", "self", "soft_update", "state_dict", "to", "torch",
    "train", "training", "type", "xpu", "zero_grad",
}  # fmt: skip
_OPTIONS = {
    "repeat": TypeCheck(Annotated[int, Range(1, MAX_NODES)]),
    "frozen": TypeCheck(bool),
    "lr_factor": TypeCheck(Annotated[float, Range(0, 3e38), "0 or more; 1 is the optimizer's own rate"]),
    "weight_init": TypeCheck(Annotated[str, OneOf((*INITIALIZERS, PRETRAINED))] | None),
    "with": TypeCheck(Annotated[dict, 'an object: {"attn_mask": "mask"}, say']),
}

FORMAT = 2
# A spec leaves out defaults, so an older one keeps those of its time.
_DEFAULTS_OF_FORMAT_1: dict[str, dict[str, Any]] = {
    "HyperAttentionEncoder": {"share_head_dim": False},
    "LearnedQueryDecoder": {"diversity_weight": 0.0},
    "OneTransEncoder": {"residual": False},
    "RelativeDecoder": {"diversity_weight": 0.0},
    "StackedTargetAttentionEncoder": {"residual": False},
}


def is_size_name(value: Any) -> bool:
    """Whether `value` names a size, as "$vocab" does."""
    return isinstance(value, str) and value[:1] == "$" and bool(NAME.fullmatch(value[1:]))


def expect_keys(path: str, given: Mapping[Any, Any], known: Iterable[str]) -> None:
    """Raises for a key of `given` that is not `known`."""
    known = list(known)
    for key in given:
        if key not in known:
            raise SpecError(path, f"it has no setting {shown(key)}", suggestion(key, known))


def expect_value(path: str, name: str, check: TypeCheck, value: Any) -> Any:
    """`value`, if `check` accepts it for the setting `name` of the layer at `path`."""
    if not check.accepts(value):
        raise SpecError(path, f"{name} cannot be {shown(value)}", f"Give {check}.")
    return value


def check_name(path: str, name: Any, used: Iterable[str]) -> str:
    """`name`, if a new layer or input of the block at `path` may have it; otherwise a `SpecError`."""
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        fix = "Use up to 64 letters, digits and underscores, starting with a lower-case letter."
        raise SpecError(path, f"{shown(name)} cannot be a name", fix)
    if name in _TAKEN or name in used:
        fix = f"Call it {name + '_2'!r}, say."
        raise SpecError(join_path(path, name), f"the name {name!r} is taken", fix)
    return name


def _listed(path: str, key: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not 0 < len(values) <= MAX_INPUTS:
        raise SpecError(path, f"{key!r} has {len(values)} entries", f"Give from 1 to {MAX_INPUTS}.")
    return values


def parse_ref(text: Any) -> Ref | None:
    """A reference to an input or a layer, such as "lstm1[0]"; None if `text` is not one."""
    match = _REF.fullmatch(text) if isinstance(text, str) else None
    return match and Ref(match[1], tuple(map(int, re.findall(r"\d", match[2]))))


def _ref(path: str, text: Any, known: list[str]) -> Ref:
    ref = parse_ref(text)
    if ref is None or ref.name not in known:
        problem = f"{shown(text)} is no input or earlier layer of its block"
        raise SpecError(path, problem, suggestion(text, known), Cause("link", "from", (text,)))
    return ref


def parse_block(path: str, given: Mapping[str, Any], is_residual: bool = False) -> Block:
    """The block that `given` describes. `path` is its dotted name, or "" for the whole model."""
    layers = given.get("layers")
    if not isinstance(layers, list | tuple) or not layers:
        fix = 'Give "layers" a list, such as [{"type": "Linear", ...}, "ReLU"].'
        raise SpecError(path, "it has no layers", fix)
    if path.count(".") >= MAX_DEPTH:
        raise SpecError(path, f"blocks are nested more than {MAX_DEPTH} deep", "Flatten some of them.")
    inputs: list[str] = []
    named = given.get("inputs", "x")
    for name in _listed(path, "inputs", list(named) if isinstance(named, dict) and not path else named):
        inputs.append(check_name(path, name, inputs))
    entries = [{"type": each} if isinstance(each, str) else each for each in layers]
    chosen = {
        name for each in entries if isinstance(each, dict) and isinstance(name := each.get("name"), str)
    }
    nodes: dict[str, SpecNode] = {}
    size = 0
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            fix = 'Write a type, such as "ReLU", or an object with a "type".'
            raise SpecError(path, f"entry {number} of its layers is {shown(entry)}", fix)
        used = [*inputs, *nodes]
        if "name" in entry:
            name = check_name(path, entry["name"], used)
        else:
            name = default_name(entry, {*used, *chosen})
        nodes[name] = _parse_node(join_path(path, name), name, entry, inputs, nodes)
        size += _size(nodes[name], nodes)
        if size > MAX_NODES:
            problem = f"the model has more than {MAX_NODES} layers"
            raise SpecError(join_path(path, name), problem, "Use fewer layers or repeats.")
    known = [*inputs, *nodes]
    outputs = [_ref(path, each, known) for each in _listed(path, "outputs", given.get("outputs", name))]
    if is_residual and len(outputs) > 1:
        raise SpecError(path, "a Residual has one output", 'Use a "Block" with an "Add" inside.')
    return Block(tuple(inputs), tuple(nodes.values()), tuple(outputs), is_residual)


def default_name(entry: Mapping[str, Any], used: Collection[str]) -> str:
    """The name of a layer that has none, such as `linear2` or `conv2d_1`: the first that is not `used`."""
    kind = entry.get("type", "shared" if "share" in entry else "layer")
    stem = kind.lower() if isinstance(kind, str) and NAME.fullmatch(kind.lower()) else "layer"
    stem += "_" * any(map(str.isdigit, stem))
    name = next(f"{stem}{n}" for n in range(1, len(used) + 2) if f"{stem}{n}" not in used)
    return name if NAME.fullmatch(name) else default_name({}, used)


def source_refs(entry: Mapping[str, Any], previous: str) -> list[Any]:
    """What a layer reads, unchecked: each entry of its "from", or else `previous`. See `parse_ref`."""
    given = entry.get("from", previous)
    return list(given) if isinstance(given, list | tuple) else [given]


def _size(node: SpecNode, siblings: Mapping[str, SpecNode]) -> int:
    unit = node.units[0] if node.units else None
    inner = {each.name: each for each in unit.nodes} if isinstance(unit, Block) else {}
    once = _size(siblings[node.share], siblings) if node.share else 1
    once += sum(_size(each, inner) for each in inner.values())
    return (node.repeat or 1) * once


def _parse_node(
    path: str, name: str, entry: dict[str, Any], inputs: list[str], earlier: dict[str, SpecNode]
) -> SpecNode:
    for key, check in _OPTIONS.items():
        if key in entry:
            expect_value(path, key, check, entry[key])
    repeat, weight_init = entry.get("repeat"), entry.get("weight_init")
    owners = [key for key, node in earlier.items() if node.units]
    for key in {"share", "tie"} & entry.keys():
        if entry[key] not in owners:
            problem = f"{key} names {shown(entry[key])}, which is no earlier, unshared layer of its block"
            raise SpecError(path, problem, suggestion(entry[key], owners), Cause("link", key, (entry[key],)))
    if "share" in entry:
        expect_keys(path, entry, ("name", "share", "from", "with", "repeat"))
    unit = earlier[entry["share"]].units[0] if "share" in entry else _parse_unit(path, entry)

    known = [*inputs, *earlier]
    previous = known[-1] if earlier else inputs[0]
    sources = tuple(_ref(path, each, known) for each in _listed(path, "from", source_refs(entry, previous)))
    keywords = entry.get("with", {})
    _expect_inputs(path, unit, len(sources), keywords)
    layer = unit.info.layer if isinstance(unit, Layer) else Block
    if weight_init == PRETRAINED and not issubclass(layer, Encoder):
        raise SpecError(path, "only an encoder has pretrained weights", "Leave weight_init out.")
    if weight_init in INITIALIZERS and not issubclass(layer, INITIALIZABLE_LAYERS):
        raise SpecError(path, "only Linear and the convolutions take weight_init", "Leave it out.")
    return SpecNode(
        name,
        () if "share" in entry else (unit,) * (repeat or 1),
        sources,
        {key: _ref(path, text, known) for key, text in keywords.items()},
        repeat,
        entry.get("share"),
        entry.get("tie"),
        entry.get("frozen", False),
        float(entry.get("lr_factor", 1)),
        weight_init,
    )


def _expect_inputs(path: str, unit: Layer | Block, count: int, keywords: dict[str, Any]) -> None:
    least, most = (1, unit.info.max_inputs) if isinstance(unit, Layer) else (len(unit.inputs),) * 2
    if not least <= count <= most:
        fix = 'Change "from", or merge them first with "Add" or "Concat".'
        raise SpecError(path, f"it gets {count} inputs, but takes {most}", fix, Cause("sources"))
    free = unit.info.inputs[max(count, unit.info.min_inputs) :] if isinstance(unit, Layer) else ()
    expect_keys(path, keywords, free)


def _parse_unit(path: str, entry: dict[str, Any]) -> Layer | Block:
    kind = entry.get("type")
    if kind in BLOCK_TYPES:
        expect_keys(path, entry, (*NODE_KEYS, "layers", "inputs", "outputs"))
        return parse_block(path, entry, kind == "Residual")
    info = find_layer(kind) if isinstance(kind, str) else None
    if info is None:
        problem = "it has no type" if kind is None else f"there is no layer of type {shown(kind)}"
        raise SpecError(path, problem, suggestion(kind or "", [*registered_layers(), *BLOCK_TYPES]))
    expect_keys(path, entry, (*info.arguments, *NODE_KEYS))
    return Layer(info, {**info.preset, **_parse_arguments(path, info, entry)})


def _parse_arguments(path: str, info: LayerInfo, entry: dict[str, Any]) -> dict[str, Any]:
    arguments = {}
    for name, argument in info.arguments.items():
        if name in entry:
            value = entry[name]
            is_list = isinstance(value, list | tuple) and len(value) <= MAX_LIST
            arguments[name] = value = tuple(value) if is_list else value
            if any(map(is_size_name, value if is_list else [value])):  # checked again once it is known
                value = [MAX_SIZE if is_size_name(each) else each for each in value] if is_list else MAX_SIZE
            expect_value(path, name, argument.check, value)
        elif argument.required:
            example = "..." if argument.default is None else argument.default
            example = list(example) if isinstance(example, tuple) else example
            fix = f'Add it: "{name}": {example}, say.'
            raise SpecError(path, f"{info.name} needs {name}", fix, Cause("missing", name))
    return arguments


def upgraded(spec: Any, assumed: int = FORMAT) -> Any:
    """The same model in today's format. A spec that names no format has the `assumed` one."""
    version = spec.get("format", assumed) if isinstance(spec, dict) else assumed
    if type(version) is not int or version != 1:
        return spec
    spec = _with_old_defaults(spec)
    return spec | {"format": FORMAT} if isinstance(spec, dict) else spec


def _with_old_defaults(part: Any, depth: int = 0) -> Any:
    """Of a list of layers, or of one. What is malformed or nested too deeply is left to the parser."""
    if isinstance(part, list) and depth <= MAX_DEPTH:
        return [_with_old_defaults(each, depth + 1) for each in part]
    if isinstance(part, dict) and isinstance(part.get("layers"), list):
        return part | {"layers": _with_old_defaults(part["layers"], depth)}
    node = {"type": part} if isinstance(part, str) else part
    old = _DEFAULTS_OF_FORMAT_1.get(str(node.get("type"))) if isinstance(node, dict) else None
    return node | old | node if old else part
