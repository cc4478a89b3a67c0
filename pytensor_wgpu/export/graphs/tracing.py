"""Records one call, at one size, as a graph of the ops that a file can hold. Nothing is run or changed."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from ...autograd import grad
from ...backends.base import Backend
from ...backends.cpu.backend import CpuBackend
from ...core import Tensor
from ...core.compile import Compiled
from ...core.dispatch import expand, operand, owns_storage, packed, wrap
from ...core.modes import no_grad, set_grad_enabled
from ...core.ops.arithmetic import where
from ...core.recording import Recording, recording_into
from ...core.storage import Storage
from ...errors import ArgumentError, CompileError, DTypeError
from ...ir.dtypes import DType, float32
from ...ir.graph import Attrs, Graph, Input, Operand, Scalar, Spec, Value
from ...ir.layout import Layout
from ...ir.ops import OPS
from ...models.snapshot import preserved
from ...nn import Collector, Module
from ...nn.compiled import CompiledModule
from ...nn.tree import join_path
from ...training.validation import carries_state
from .formulas import Mismatch
from .program import NUMBER_TYPES, ExportedProgram, Stored, flatten_nested
from .unblocked import UNBLOCKED_FORMS

Replaced = list[tuple[Tensor, Tensor | None, str]]  # the old tensor, the new one, and the module's path

Supports = Callable[[str, Sequence[Input], Attrs], bool]  # whether a file can hold an op as it is


class ExportError(ArgumentError):
    """A model does something that the export cannot hold."""


class _SnapshotRecording(Recording):
    """Takes a snapshot of each module just before its first call. Closing `snapshots` restores them."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[int, Module] = {}
        self.snapshots = ExitStack()

    def watch(self, owner: object, name: str, probe: Callable[[Any, str], object] = getattr) -> None:
        if isinstance(owner, Module) and id(owner) not in self.seen:
            self.seen[id(owner)] = owner
            self.snapshots.enter_context(preserved([owner], attributes=True))


class ExportTarget:
    """`root` is the model itself or, for a function, a module that holds those that it calls."""

    def __init__(self, model: Callable[..., Any]) -> None:
        while isinstance(model, Compiled | CompiledModule):
            model = model.__wrapped__
        if not callable(model) or isinstance(model, type):
            raise DTypeError(f"expected a module or a function to record, got {type(model).__name__}")
        self.call, self.is_module = model, isinstance(model, Module)
        self.root = model if isinstance(model, Module) else Module()

    def find_modules(self, call: Callable[[Recording], Any]) -> None:
        """Records a function once to see which modules it calls. Its tensors take their names from them."""
        recording = _SnapshotRecording()
        with recording.snapshots, recording_into(recording), suppress(Exception):
            call(recording)  # if this fails, the next recording will say why
        paths = recording.module_paths
        called = {paths[key]: module for key, module in recording.seen.items() if key in paths}
        inner = {id(child) for module in called.values() for child in module.children()}
        outer = {path: module for path, module in called.items() if id(module) not in inner}
        if len(outer) == 1:
            (self.root,) = outer.values()
        else:
            for path, module in outer.items():
                self.root.add_module(path.replace(".", "_") or type(module).__name__.lower(), module)

    def tensors(self) -> dict[Tensor, Stored]:
        """The parameters and buffers, each with all its names."""
        found: dict[Tensor, Stored] = {}
        for path, module in self.root.named_modules(remove_duplicate=False):
            for name, tensor in (module._parameters | module._buffers).items():
                if tensor is None:
                    continue
                if name in module._parameters:
                    kind = "parameter" if tensor.requires_grad else "frozen"
                else:
                    kind = "constant" if name in module._non_persistent_buffers_set else "buffer"
                known = found.get(tensor, Stored((), kind))
                found[tensor] = known._replace(names=(*known.names, join_path(path, name)))
        return found

    @property
    def carries_state(self) -> bool:
        return carries_state(self.root)

    def layer_at(self, path: str) -> str:
        """A layer in words, for a message."""
        module = dict(self.root.named_modules()).get(path)
        if not path:
            return f"the model {type(module).__name__}" if self.is_module else "the function"
        return f"the layer {path!r}" + ("" if module is None else f" ({type(module).__name__})")

    def layer_raising(self, error: BaseException) -> str:
        paths = {id(module): path for path, module in self.root.named_modules()}
        owners = [id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)]
        return self.layer_at(next((paths[each] for each in reversed(owners) if each in paths), ""))

    @contextmanager
    def temporary_state(self, training: bool | None, thaw: bool) -> Iterator[Callable[[], Replaced]]:
        """Sets the mode, and with `thaw` unfreezes. On exit, the modules are as they were.

        Gives a function that lists the tensor attributes that modules have reassigned so far.
        """
        modules = dict(self.root.named_modules())
        held = {path: _tensors_held(module) for path, module in modules.items()}
        flags = [(x, x.requires_grad) for x in self.root.parameters() if x.is_floating_point()]

        def replaced() -> Replaced:
            found = []
            for path, module in modules.items():
                now = _tensors_held(module)
                found += [
                    (x, now.get(name), path) for name, x in held[path].items() if now.get(name) is not x
                ]
            return found

        try:
            with preserved(list(modules.values()), attributes=True):
                if training is not None:
                    self.root.train(training)
                for param, was_wanted in flags:
                    param.requires_grad = was_wanted or thaw
                yield replaced
        finally:
            for param, was_wanted in flags:
                param.requires_grad = was_wanted

    @contextmanager
    def with_own_storages(self) -> Iterator[None]:
        """A parameter that is a view, or shares its memory, is recorded as a tensor of its own."""
        taken, originals = set(), []
        try:
            for tensor in self.tensors():
                if not owns_storage(tensor) or tensor._storage in taken:
                    with no_grad():
                        originals.append((tensor, tensor.detach()))
                        tensor.data = tensor.clone()
                taken.add(tensor._storage)
            yield
        finally:
            for tensor, original in originals:
                tensor.data = original


def _tensors_held(module: Module) -> dict[str, Tensor]:
    return {name: x for name, x in (vars(module) | module._buffers).items() if isinstance(x, Tensor)}


class _Target(CpuBackend):
    """Stands where a device would, so that each op that the file lacks gives way to its composed form."""

    def __init__(self, has_op: Supports) -> None:
        super().__init__()
        self._has_op = has_op

    def supports(self, op: str, inputs: Sequence[Input], attrs: Attrs) -> bool:
        is_only_a_kernel = op == "custom" and attrs["reference"] is None
        return self._has_op(op, inputs, attrs) or not OPS[op].composed_form or is_only_a_kernel


class _LimitedRecording(Recording):
    """Gives up early on a model that loops over a large size."""

    max_nodes = math.inf

    def add(self, op: str, inputs: Sequence[Input], attrs: Attrs, results: Sequence[Spec]) -> list[Value]:
        if len(self.nodes) > self.max_nodes:
            raise Mismatch(self.path)
        return super().add(op, inputs, attrs, results)


def stored_dtype(dtype: DType) -> DType:
    """Half precision is a way to run a model, and no part of it."""
    return float32 if dtype.is_floating_point else dtype


@dataclass
class Trace:
    """A program whose state has no names yet."""

    program: ExportedProgram
    storages: dict[Value, Storage]
    node_count: int  # as recorded, before any op was expanded

    def read(self) -> list[Storage]:
        graph = self.program.graph
        values = [each.value for node in graph.nodes for each in node.operands()] + graph.results
        return [self.storages[value] for value in dict.fromkeys(values) if value in self.storages]

    def written(self) -> list[Storage]:
        return [self.storages[value] for value, _ in self.program.writes]

    def named(self, names: Mapping[Storage, str]) -> ExportedProgram:
        """A write to a tensor that has no name is dropped, since nothing reads it."""
        program = self.program
        state = {value: names[storage] for value, storage in self.storages.items() if storage in names}
        graph = replace(program.graph, state=list(state))
        writes = [(value, view) for value, view in program.writes if value in state]
        return replace(program, graph=graph, names=list(state.values()), writes=writes)


def _plain(thing: Input) -> Any:
    """With Python's own tuples and numbers, as a file gives them back."""
    if isinstance(thing, Scalar):
        return Scalar(NUMBER_TYPES[stored_dtype(thing.dtype)](thing.number), stored_dtype(thing.dtype))
    return Operand(thing.value, _plain_layout(thing.layout))


def _plain_layout(layout: Layout) -> Layout:
    return Layout(tuple(map(int, layout.shape)), tuple(map(int, layout.strides)), int(layout.offset))


def _make_plain(graph: Graph) -> None:
    for value in (*graph.arguments, *graph.state, *(each for node in graph.nodes for each in node.outputs)):
        value.shape, value.dtype = tuple(map(int, value.shape)), stored_dtype(value.dtype)
    for node in graph.nodes:
        node.inputs, kinds = tuple(map(_plain, node.inputs)), OPS[node.op].attrs
        node.attrs = {k: _plain_layout(x) if k == "layout" else kinds[k](x) for k, x in node.attrs.items()}
        if node.op == "cast" and node.inputs[0].dtype is node.outputs[0].dtype:
            node.op = "copy"


def placeholder(recording: Recording, backend: Backend, value: Value) -> Tensor:
    return wrap(recording.new_storage(backend, value))


def trace(
    subject: ExportTarget,
    call: Callable[[list[Tensor]], Any],
    specs: Sequence[Spec],
    backend: Backend,
    training: bool | None,
    for_training: bool,
    supports: Supports,
    max_nodes: float = math.inf,
) -> Trace:
    """`for_training` adds the backward pass, the auxiliary losses and the writes to stored tensors."""
    recording = _LimitedRecording()
    recording.max_nodes = max_nodes
    arguments = [Value(*spec) for spec in specs]
    thaw = for_training and subject.is_module

    with subject.temporary_state(training, thaw) as replaced, recording_into(recording):
        inputs = [placeholder(recording, backend, value) for value in arguments]
        for each in inputs:
            each.requires_grad = thaw and each.is_floating_point()
        with set_grad_enabled(for_training or not subject.is_module):
            with Collector(subject.root, losses=thaw) as found:
                try:
                    returned = call(inputs)
                except CompileError as error:
                    raise ExportError(f"{subject.layer_raising(error)} cannot be recorded: {error}") from None
            results, outline = flatten_nested(returned, "the result")
            results += found.losses.values()
        with no_grad():
            outputs = [operand(packed(each)) for each in results]
            writes = _writes(subject, recording, replaced()) if for_training else {}
        seeds, gradients = [], {}
        if for_training and not recording.grads_set:  # a whole training step needs no backward pass of ours
            seeds = [n for n, each in enumerate(results) if each.requires_grad]
            arguments += [Value(tuple(results[n].shape), results[n].dtype) for n in seeds]
            arriving = [placeholder(recording, backend, value) for value in arguments[len(specs) :]]
            gradients = _gradients(subject, inputs, [results[n] for n in seeds], arriving)

    for upload in recording.before_replay:  # as of an optimizer's settings
        upload()
    outputs += [*writes.values(), *gradients.values()]
    state = list(recording.initial.values())
    graph = Graph(arguments, state, recording.nodes, [x.value for x in outputs], {})
    graph, constants = expand(graph.without_dead_nodes(), _Target(supports), UNBLOCKED_FORMS)
    for node in graph.nodes:
        if not supports(node.op, node.inputs, node.attrs):
            op = node.attrs.get("name", node.op)
            cure = "; give custom_op a `reference`" * (node.op == "custom")
            layer = subject.layer_at(node.path)
            raise ExportError(f"{layer} uses {op}, which has no form in simpler ops{cure}")
    _make_plain(graph)

    views = (Operand(value, _plain_layout(x.layout)) for value, x in zip(graph.results, outputs, strict=True))
    outer: dict[int | Storage, Value] = dict([*enumerate(arguments), *recording.initial.items()])
    program = ExportedProgram(
        graph,
        names=[],
        results=[next(views) for _ in results],
        outline=outline,
        losses=tuple(found.losses),
        writes=[(outer[storage], next(views)) for storage in writes],
        seeds=tuple(seeds),
        gradients=[(outer[leaf], next(views)) for leaf in gradients],
    )
    storages = dict(zip(graph.state, [*recording.initial, *constants], strict=True))
    return Trace(program, storages, len(recording.nodes))


def _writes(subject: ExportTarget, recording: Recording, replaced: Replaced) -> dict[Storage, Operand]:
    if any(
        home is not None and recording.grads_set.get(x, home) is not None
        for x, home in recording.grads_read.items()
    ):
        raise ExportError("the function adds to gradients from earlier calls; begin it with zero_grad()")
    for old, new, path in replaced:
        if old._storage not in recording.initial:
            continue
        if new is None or (new.shape, new.dtype) != (old.shape, old.dtype):
            raise ExportError(
                f"{subject.layer_at(path)} carries a tensor whose shape changes from call to call"
            )
        recording.overwrite(old._storage, operand(packed(new)).value)

    shapes = {tensor._storage: tuple(tensor.shape) for tensor in subject.tensors()}
    writes = {}
    for storage, before in list(recording.initial.items()):
        if recording.latest[storage] is before:
            continue
        old, new = (
            placeholder(recording, storage.backend, value).view(shapes.get(storage, before.shape))
            for value in (before, recording.latest[storage])
        )
        gate = None if storage in recording.ungated else recording.gate
        writes[storage] = operand(new if gate is None else where(gate.bool(), new, old))
    return writes


def _gradients(
    subject: ExportTarget, inputs: list[Tensor], results: list[Tensor], arriving: list[Tensor]
) -> dict[int | Storage, Operand]:
    leaves: dict[int | Storage, Tensor] = dict(enumerate(inputs))
    leaves |= {param._storage: param for param in subject.root.parameters()}
    leaves = {key: leaf for key, leaf in leaves.items() if leaf.requires_grad}
    if not (results and leaves):
        return {}
    found = grad(results, list(leaves.values()), arriving, allow_unused=True)
    for leaf in leaves.values():
        operand(leaf)  # it joins the graph's state, even if only a custom gradient uses it
    return {key: operand(each) for key, each in zip(leaves, found, strict=True) if each is not None}
