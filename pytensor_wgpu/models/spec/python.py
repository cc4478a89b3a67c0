"""Writes an inferred spec as the Python that a person would write, for this library or for PyTorch."""

from __future__ import annotations

import itertools
import textwrap
from collections import Counter

from ...nn import Module
from ...nn.tree import join_path
from ..pretrained import Encoder
from .errors import SpecError
from .network import INITIALIZERS, PRETRAINED, Block, Layer, Ref, SpecNode, subscripts
from .registry import named_parameters_of

_INDENT = "    "
_WIDTH = 100


def write_python(block: Block, for_pytorch: bool) -> str:
    """The source of a file that defines `block` as the class `Model`."""
    writer = _Writer(for_pytorch)
    writer.define("", block, "Model")
    imports = ["import torch"] if for_pytorch else ["import pytensor_wgpu as pw"]
    source = "\n\n\n".join(writer.classes.values())
    package = "torch" if for_pytorch else "pytensor_wgpu"
    imports = imports * (f"{writer.library}." in source) + [
        f"from {package} import nn",
        *sorted(writer.imports),
    ]
    return "\n".join(imports) + f"\n\n\n{source}\n"


def _is_inline(node: SpecNode) -> bool:
    return isinstance(node.units[0], Layer) and node.units[0].info.expression is not None


def _loop(header: str, body: list[str]) -> list[str]:
    return [header, *(_INDENT + line for line in body)]


class _Writer:
    def __init__(self, for_pytorch: bool) -> None:
        self.for_pytorch = for_pytorch
        self.library = "torch" if for_pytorch else "pw"
        self.imports: set[str] = set()
        self.classes: dict[str, str] = {}  # by name, each before its first use
        self._names: dict[str, str] = {}  # by body: equal blocks get one class

    def define(self, path: str, block: Block, preferred: str) -> str:
        setup = ["super().__init__()"]
        for node in block.nodes:
            if node.units and not _is_inline(node):
                setup += self._setup(join_path(path, node.name), node)
        methods = [
            *_loop("def __init__(self):", setup),
            "",
            *_loop(f"def forward(self, {', '.join(block.inputs)}):", self._forward(path, block)),
        ]
        body = textwrap.indent("\n".join(methods), _INDENT)
        if body not in self._names or not path:
            candidates = (preferred if n == 1 else f"{preferred}_{n}" for n in itertools.count(1))
            self._names[body] = name = next(each for each in candidates if each not in self.classes)
            self.classes[name] = f"class {name}(nn.Module):\n{body}"
        return self._names[body]

    def _setup(self, path: str, node: SpecNode) -> list[str]:
        made, target = [self._constructor(path, node, unit) for unit in node.units], _member(node.name)
        if node.repeat is None:
            lines = [f"{target} = {made[0]}"]
        elif len(set(made)) == 1:
            lines = [f"{target} = nn.ModuleList([{made[0]} for _ in range({len(made)})])"]
        else:
            lines = [*_loop(f"{target} = nn.ModuleList([", [f"{each}," for each in made]), "])"]
        if len(lines) == 1 and len(lines[0]) > _WIDTH:
            head, _, rest = lines[0].partition("(")
            lines = [*_loop(f"{head}(", [rest[:-1]]), ")"]
        if node.weight_init in INITIALIZERS and isinstance(unit := node.units[0], Layer):
            layer, has_bias = "layer" if node.repeat else target, unit.arguments.get("bias", True)
            inits = [f"nn.init.{INITIALIZERS[node.weight_init]}({layer}.weight)"]
            inits += [f"nn.init.zeros_({layer}.bias)"] * has_bias
            lines += _loop(f"for layer in {target}:", inits) if node.repeat else inits
        lines += [f"{target}.weight = {_member(node.tie)}.weight"] if node.tie else []
        if node.weight_init == PRETRAINED:
            lines.insert(0, "# Its weights are random until load_state_dict brings the pretrained ones.")
        is_encoder = isinstance(unit := node.units[0], Layer) and issubclass(unit.info.layer, Encoder)
        return lines + [f"{target}.requires_grad_(False){'.eval()' * is_encoder}"] * node.frozen

    def _constructor(self, path: str, node: SpecNode, unit: Layer | Block) -> str:
        if isinstance(unit, Block):
            name = node.name.title().replace("_", "")
            # The suffix keeps a block's class apart from `Model` and from every layer's class.
            suffix = "" if name.startswith(("Block", "Residual")) else "Block"
            return f"{self.define(path, unit, name + suffix)}()"
        settings, written = unit.settings(at_call=False), []
        for each in named_parameters_of(unit.info.layer.__init__):
            if each.default is each.empty and each.kind is not each.KEYWORD_ONLY:
                written.append(repr(settings[each.name]))
            elif settings.get(each.name, each.default) != each.default:
                written.append(f"{each.name}={settings[each.name]!r}")
        return f"{self._class_of(path, unit)}({', '.join(written)})"

    def _class_of(self, path: str, layer: Layer) -> str:
        info, home = layer.info, layer.info.layer.__module__.split(".")
        if home[:2] == ["pytensor_wgpu", "nn"]:
            return f"nn.{info.name}"
        if not self.for_pytorch:
            module = ".".join(home[:2] if home[0] == "pytensor_wgpu" else home)
            self.imports.add(f"from {module} import {info.name}")
        elif info.pytorch_source is None:
            fix = "Export it for pytensor_wgpu, or replace that layer."
            raise SpecError(path, f"PyTorch has no {info.name}", fix)
        elif isinstance(info.pytorch_source, str):
            self.classes[info.name] = info.pytorch_source.strip()
        else:
            for name, source in info.pytorch_source(info.layer).items():
                if source.startswith("import "):
                    self.imports.add(source)
                else:
                    self.classes[name] = source
        return info.name

    def _forward(self, path: str, block: Block) -> list[str]:
        readers = [[*node.sources, *node.keywords.values()] for node in block.nodes] + [list(block.outputs)]
        uses = Counter(ref.name for refs in readers for ref in refs)
        passing: set[str] = set()  # outputs that only the next line reads are all called `h`

        def text(ref: Ref) -> str:
            return "h" if ref.name in passing else str(ref)

        lines = []
        for position, node in enumerate(block.nodes):
            wanted = [ref for ref in readers[position + 1] if ref.name == node.name]
            following = block.nodes[position + 1 : position + 2]
            # A loop overwrites `h`, so there it can only be the first input.
            loops = any(each.repeat or block.node(each.share or each.name).repeat for each in following)
            is_passing = len(wanted) == uses[node.name] == 1 and not (
                loops and wanted[0] != following[0].sources[0]
            )
            inputs = list(map(text, node.sources))
            keywords = {key: text(ref) for key, ref in node.keywords.items()}
            target, indices = ("h", wanted[0].indices) if is_passing else (node.name, ())
            owner = block.node(node.share or node.name)
            where = join_path(path, node.name)
            lines += self._statement(where, node, owner, inputs, keywords, target, indices)
            passing |= {node.name} if is_passing else set()
        result = ", ".join(map(text, block.outputs))
        if result == "h" and not block.is_residual and lines[-1].startswith("h = "):
            return [*lines[:-1], f"return {lines[-1].removeprefix('h = ')}"]
        return [*lines, f"return {block.inputs[0]} + {result}" if block.is_residual else f"return {result}"]

    def _statement(
        self,
        path: str,
        node: SpecNode,
        owner: SpecNode,
        inputs: list[str],
        keywords: dict[str, str],
        target: str,
        indices: tuple[int, ...],
    ) -> list[str]:
        unit, times = owner.units[0], (node.repeat or 1) if node.share else 1
        if owner.repeat is None and times == 1:
            call = self._call(path, unit, _member(owner.name), inputs, keywords)
            return [f"{target} = {call}{subscripts(indices)}"]
        callee = _member(owner.name) if owner.repeat is None else "layer"
        call = self._call(path, unit, callee, ["h", *inputs[1:]], keywords)
        is_direct = target == "h" and indices == owner.carry
        if is_direct:
            lines = [f"h = {call}{subscripts(indices)}"]
        else:
            lines = [f"{node.name} = {call}", f"h = {node.name}{subscripts(owner.carry)}"]
        if owner.repeat is not None:
            over = f"_ in range({owner.repeat})" if _is_inline(owner) else f"layer in {_member(owner.name)}"
            lines = _loop(f"for {over}:", lines)
        lines = _loop(f"for _ in range({times}):", lines) if times > 1 else lines
        lines = [f"h = {inputs[0]}"] * (inputs[0] != "h") + lines
        return lines + [f"h = {node.name}{subscripts(indices)}"] * (target == "h" and not is_direct)

    def _call(
        self, path: str, unit: Layer | Block, callee: str, inputs: list[str], keywords: dict[str, str]
    ) -> str:
        if isinstance(unit, Block):
            return f"{callee}({', '.join(inputs)})"
        info, inputs = unit.info, unit.filled(inputs)
        if info.expression is not None:
            defaults = {name: each.default for name, each in info.arguments.items()}
            return info.expression(inputs, defaults | dict(unit.arguments), self.library)
        named = keywords | {name: repr(value) for name, value in unit.settings(at_call=True).items()}
        mask = next((name for name in ("attn_mask", "src_mask") if name in info.inputs), None)
        if self.for_pytorch and unit.arguments.get("is_causal") and mask:  # there it is only a hint
            if mask in named or info.inputs.index(mask) < len(inputs):
                raise SpecError(path, f"PyTorch cannot combine is_causal with {mask}", "Keep one of the two.")
            query, key = inputs[0], inputs[mask == "attn_mask"]
            named[mask] = f"{query}.new_ones({query}.shape[1], {key}.shape[1]).triu(1).bool()"
        return f"{callee}({', '.join([*inputs, *(f'{name}={value}' for name, value in named.items())])})"


def _member(name: str) -> str:
    """A layer may be named as a method is, which would hide it."""
    return f"self._modules[{name!r}]" if hasattr(Module, name) else f"self.{name}"
